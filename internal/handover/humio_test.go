package handover

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
)

// logScale is a fake, since the real one cannot run here. It takes each call only under the
// argument names of the published schema, and lists its reasons from a cache that never refreshes.
type logScale struct {
	nodes           map[int]*logScaleNode
	underReplicated float64
	dial            func(context.Context) (net.Conn, error)
}

type logScaleNode struct {
	pod            string
	alive, evicted bool
	segments       int
}

func (n *logScaleNode) reasons(segments int) map[string]bool {
	return map[string]bool{"isAlive": n.alive, "leadsDigest": !n.evicted, "hasUnderReplicatedData": false, "hasDataThatExistsOnlyOnThisNode": segments > 0}
}

func (l *logScale) serve(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Query     string
		Variables struct {
			ID      int
			Evicted bool
		}
	}
	if json.NewDecoder(r.Body).Decode(&request) != nil || r.URL.Path != "/graphql" || r.Header.Get("Authorization") != "Bearer sesame" {
		http.Error(w, "no", http.StatusUnauthorized)
		return
	}
	const reasons = "reasonsNodeCannotBeSafelyUnregistered"
	data, node := map[string]any{}, l.nodes[request.Variables.ID]
	switch has := func(text string) bool { return strings.Contains(request.Query, text) }; {
	case has("query { cluster {"):
		var nodes []any
		for id, n := range l.nodes {
			nodes = append(nodes, map[string]any{"id": id, "uri": "https://" + n.pod + ".logs.svc:8080", "isAvailable": n.alive, "isBeingEvicted": n.evicted, reasons: n.reasons(1)})
		}
		data["cluster"] = map[string]any{"underReplicatedSegmentSize": l.underReplicated, "missingSegmentSize": 0, "nodes": nodes}
	case has("setIsBeingEvicted(vhost: $id, isBeingEvicted: $evicted)"):
		node.evicted, data["setIsBeingEvicted"] = request.Variables.Evicted, true
	case has("refreshClusterManagementStats(nodeId: $id)"):
		if node.evicted {
			node.segments = max(node.segments-1, 0)
		}
		data["refreshClusterManagementStats"] = map[string]any{reasons: node.reasons(node.segments)}
	case has("clusterUnregisterNode(nodeID: $id, force: false)") && !node.alive && node.segments == 0:
		delete(l.nodes, request.Variables.ID)
	default:
		_, _ = fmt.Fprint(w, `{"data": null, "errors": [{"message": "refused"}]}`)
		return
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"data": data})
}

func (*logScale) exec(context.Context, Party, string, []string) (string, error) {
	panic("it needs no command")
}

func (l *logScale) call(ctx context.Context, _ Party, request Call) (string, error) {
	return send(ctx, l.dial, request, "sesame")
}

func TestHumio(t *testing.T) {
	policy, err := ParsePolicy(header + "humio: {token: {secret: s, key: k}}")
	if err != nil {
		t.Fatal(err)
	}
	l := &logScale{underReplicated: 5, nodes: map[int]*logScaleNode{1: {pod: "pod-a", alive: true, segments: 2}, 2: {pod: "pod-b", alive: true, evicted: true}, 7: {pod: "pod-a"}}}
	l.dial = dialerOf(t, l.serve)
	app := applicationOf(policy, l)
	expect := func(phase Phase, want string) {
		t.Helper()
		if err := app.take(t.Context(), phase, threePods()); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Fatalf("%s: %v, want %q", phase, err, want)
		}
	}
	if id, err := app.identify(t.Context(), threePods()); id != "1" {
		t.Fatalf("the ID is %q, %v", id, err)
	}
	expect(Safe, "node 7 is not available")
	delete(l.nodes, 7)
	expect(Safe, "5 bytes are under-replicated")
	l.underReplicated = 0
	expect(Safe, "")
	expect(Transferred, "not being evicted")
	if expect(Transfer, ""); l.nodes[2].evicted {
		t.Error("the node that takes the data is still being evicted")
	}
	expect(Transferred, "exists nowhere else")
	expect(Transferred, "")
	expect(Unregister, "still counts as alive")
	l.nodes[1].alive = false
	expect(Unregister, "")
	if expect(Unregister, ""); l.nodes[1] != nil {
		t.Error("it is still registered")
	}
}
