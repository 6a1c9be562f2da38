package handover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const humioPort = 8080

// humioDeadline allows for terabytes of segments.
const humioDeadline = 6 * time.Hour

// Humio drives Humio, or LogScale, by its GraphQL API.
type Humio struct {
	Endpoint
	// Deadline bounds the move of the data.
	Deadline metav1.Duration
}

type humio struct {
	*Humio
	channel
}

type humioNode struct {
	ID                          int
	URI                         string
	IsAvailable, IsBeingEvicted bool
	// A pointer, so that a reply without it cannot pass for one with no reasons.
	Reasons *struct {
		IsAlive, LeadsDigest, HasUnderReplicatedData, HasDataThatExistsOnlyOnThisNode bool
	} `json:"reasonsNodeCannotBeSafelyUnregistered"`
}

type humioCluster struct {
	UnderReplicatedSegmentSize, MissingSegmentSize float64
	Nodes                                          []humioNode
}

const (
	humioReasons      = `reasonsNodeCannotBeSafelyUnregistered { isAlive leadsDigest hasUnderReplicatedData hasDataThatExistsOnlyOnThisNode }`
	humioClusterQuery = `query { cluster { underReplicatedSegmentSize missingSegmentSize nodes { id uri isAvailable isBeingEvicted ` + humioReasons + ` } } }`
	humioEvict        = `mutation($id: Int!, $evicted: Boolean!) { setIsBeingEvicted(vhost: $id, isBeingEvicted: $evicted) }`
	humioRefresh      = `mutation($id: Int!) { refreshClusterManagementStats(nodeId: $id) { ` + humioReasons + ` } }`
	humioUnregister   = `mutation($id: Int!) { clusterUnregisterNode(nodeID: $id, force: false) { __typename } }`
)

func (h humio) query(ctx context.Context, in Party, query string, variables map[string]any, into any) error {
	ctx, cancel := context.WithTimeout(ctx, identifyLimit)
	defer cancel()
	body, _ := json.Marshal(map[string]any{"query": query, "variables": variables})
	text, err := h.call(ctx, in, Call{Endpoint: h.Endpoint, Method: http.MethodPost, Path: "/graphql", Body: string(body)})
	if err != nil {
		return err
	}
	reply := struct {
		Data   any
		Errors []struct{ Message string }
	}{Data: into}
	if err := json.Unmarshal([]byte(text), &reply); err != nil {
		return fmt.Errorf("%s gave no GraphQL reply: %w", in.Name, err)
	}
	if len(reply.Errors) > 0 {
		return fmt.Errorf("%s: %s", in.Name, lastLine(reply.Errors[0].Message))
	}
	return nil
}

func (h humio) cluster(ctx context.Context, in Party) (humioCluster, error) {
	var data struct{ Cluster humioCluster }
	err := h.query(ctx, in, humioClusterQuery, nil, &data)
	if err == nil && len(data.Cluster.Nodes) == 0 {
		err = errors.New(in.Name + " lists no nodes")
	}
	return data.Cluster, err
}

// identify goes by the node's URI. A namesake that has gone may still be listed, and is not available.
func (h humio) identify(ctx context.Context, c cast) (string, error) {
	cluster, err := h.cluster(ctx, c.from)
	if err != nil {
		return "", err
	}
	nodes := slices.DeleteFunc(cluster.Nodes, func(n humioNode) bool {
		uri, err := url.Parse(n.URI)
		if err != nil || !n.IsAvailable {
			return true
		}
		label, _, _ := strings.Cut(uri.Hostname(), ".")
		return label != c.from.Name && uri.Hostname() != c.from.IP
	})
	if len(nodes) != 1 {
		return "", fmt.Errorf("%d available nodes have %s in their URI", len(nodes), c.from.Name)
	}
	return strconv.Itoa(nodes[0].ID), nil
}

func (h humio) take(ctx context.Context, phase Phase, c cast) error {
	from, err := strconv.Atoi(c.from.ID)
	if err != nil { // It never became a node.
		return nil
	}
	switch to, _ := strconv.Atoi(c.to.ID); phase {
	case Safe:
		return h.safe(ctx, c.from)
	case Transfer: // The first is for an undoing, in which the data goes back to a node that was being evicted.
		if err := h.query(ctx, c.to, humioEvict, map[string]any{"id": to, "evicted": false}, nil); err != nil {
			return err
		}
		return h.query(ctx, c.to, humioEvict, map[string]any{"id": from, "evicted": true}, nil)
	case Transferred:
		return h.transferred(ctx, c.to, from)
	}
	if len(c.peers) == 0 {
		return errors.New("no other pod is ready to be asked")
	}
	return h.unregister(ctx, c.peers[0], from)
}

func (h humio) safe(ctx context.Context, in Party) error {
	cluster, err := h.cluster(ctx, in)
	if err != nil {
		return err
	}
	for _, node := range cluster.Nodes {
		if !node.IsAvailable {
			return fmt.Errorf("node %d is not available", node.ID)
		}
	}
	if cluster.UnderReplicatedSegmentSize > 0 || cluster.MissingSegmentSize > 0 {
		return fmt.Errorf("%.0f bytes are under-replicated, and %.0f missing", cluster.UnderReplicatedSegmentSize, cluster.MissingSegmentSize)
	}
	return nil
}

func (h humio) node(ctx context.Context, in Party, id int) (*humioNode, error) {
	cluster, err := h.cluster(ctx, in)
	if at := slices.IndexFunc(cluster.Nodes, func(n humioNode) bool { return n.ID == id }); at >= 0 {
		return &cluster.Nodes[at], err
	}
	return nil, err
}

// transferred does not wait for canBeSafelyUnregistered, which a node that is alive never has.
func (h humio) transferred(ctx context.Context, in Party, id int) error {
	node, err := h.node(ctx, in, id)
	if err != nil || node == nil {
		return cmp.Or(err, fmt.Errorf("node %d is not listed", id))
	}
	// The listed reasons come from a cache. The way past it is a preview, which a server may lack.
	var fresh struct{ RefreshClusterManagementStats humioNode }
	if h.query(ctx, in, humioRefresh, map[string]any{"id": id}, &fresh) == nil {
		node.Reasons = cmp.Or(fresh.RefreshClusterManagementStats.Reasons, node.Reasons)
	}
	switch r := node.Reasons; {
	case !node.IsBeingEvicted || r == nil:
		return fmt.Errorf("node %d is not being evicted yet", id)
	case r.HasDataThatExistsOnlyOnThisNode:
		return fmt.Errorf("node %d has data that exists nowhere else", id)
	case r.HasUnderReplicatedData:
		return fmt.Errorf("node %d has under-replicated data", id)
	case r.LeadsDigest:
		return fmt.Errorf("node %d still leads digest partitions", id)
	}
	return nil
}

func (h humio) unregister(ctx context.Context, in Party, id int) error {
	switch node, err := h.node(ctx, in, id); {
	case err != nil || node == nil:
		return err
	case node.Reasons != nil && node.Reasons.IsAlive:
		return fmt.Errorf("node %d still counts as alive", id)
	}
	return h.query(ctx, in, humioUnregister, map[string]any{"id": id}, nil)
}
