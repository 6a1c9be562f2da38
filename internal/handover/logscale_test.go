package handover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// logScale is a fake, since the real one cannot run here. It takes each call only under the names of the published
// schema, and lists what its nodes hold from a cache, as the real one does.
type logScale struct {
	nodes           map[int]*logScaleNode
	underReplicated float64
	cacheAge        float64
	// refreshTimesOut is a busy server, and noRefresh one that predates the mutation.
	refreshTimesOut, noRefresh bool
	refreshes                  int
}

type logScaleNode struct {
	pod            string
	alive, evicted bool
	// segments exist only on this node, and cached is what the cache says of them.
	segments, cached int
}

func (n *logScaleNode) reasons(segments int) map[string]bool {
	return map[string]bool{
		"isAlive":                         n.alive,
		"leadsDigest":                     false,
		"hasUnderReplicatedData":          false,
		"hasDataThatExistsOnlyOnThisNode": segments > 0,
	}
}

const reasonsField = "reasonsNodeCannotBeSafelyUnregistered"

func (l *logScale) cluster() map[string]any {
	var nodes []any
	for id, n := range l.nodes {
		nodes = append(nodes, map[string]any{
			"id":                    id,
			"uri":                   "https://" + n.pod + ".logs-headless.shop:8080",
			"isAvailable":           n.alive,
			"isBeingEvicted":        n.evicted,
			reasonsField:            n.reasons(n.cached),
			"clusterInfoAgeSeconds": l.cacheAge,
			"evictionStatus": map[string]any{
				"currentlyUnderReplicatedBytes": 0,
				"bytesThatExistOnlyOnThisNode":  n.segments,
				"isDigester":                    false,
			},
		})
	}
	return map[string]any{"underReplicatedSegmentSize": l.underReplicated, "missingSegmentSize": 0, "nodes": nodes}
}

func (*logScale) exec(context.Context, PodRef, string, []string) (string, error) {
	return "", errors.New("it needs no command")
}

func (l *logScale) call(_ context.Context, _ PodRef, call Call) (string, error) {
	var request struct {
		Query     string
		Variables struct {
			ID      int
			Evicted bool
		}
	}
	if json.Unmarshal([]byte(call.Body), &request) != nil || call.Path != "/graphql" || call.Token == nil {
		return "", errors.New("401 Unauthorized")
	}
	has := func(text string) bool { return strings.Contains(request.Query, text) }
	data, node := map[string]any{}, l.nodes[request.Variables.ID]
	switch {
	case has("query { cluster {"):
		data["cluster"] = l.cluster()
	case has("__schema { mutationType { fields"):
		fields := []map[string]string{{"name": "setIsBeingEvicted"}}
		if !l.noRefresh {
			fields = append(fields, map[string]string{"name": "refreshClusterManagementStats"})
		}
		data["__schema"] = map[string]any{"mutationType": map[string]any{"fields": fields}}
	case node == nil:
		return `{"data": null, "errors": [{"message": "no such node"}]}`, nil
	case has("setIsBeingEvicted(vhost: $id, isBeingEvicted: $evicted)"):
		node.evicted, data["setIsBeingEvicted"] = request.Variables.Evicted, true
	case has("refreshClusterManagementStats(nodeId: $id)") && !l.noRefresh:
		l.refreshes++
		if l.refreshTimesOut {
			return "", context.DeadlineExceeded
		}
		node.cached = node.segments
		data["refreshClusterManagementStats"] = map[string]any{reasonsField: node.reasons(node.segments)}
	case has("clusterUnregisterNode(nodeID: $id, force: false)"):
		if !node.alive && node.segments == 0 {
			delete(l.nodes, request.Variables.ID)
		}
		data["clusterUnregisterNode"] = map[string]any{"cluster": l.cluster()}
	default:
		return "", fmt.Errorf("400 Bad Request: %s", request.Query)
	}
	reply, err := json.Marshal(map[string]any{"data": data})
	return string(reply), err
}
