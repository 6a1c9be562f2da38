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
)

const (
	humioPort = 8080
	// humioDeadline allows for terabytes of segments.
	humioDeadline = 6 * time.Hour
)

// Humio drives Humio, or LogScale, by its GraphQL API.
type Humio struct {
	Endpoint
	// Deadline bounds the move of the data.
	Deadline time.Duration
}

// The GraphQL documents. The three spellings of a node's ID are the schema's.
const (
	humioReasonFields = `reasonsNodeCannotBeSafelyUnregistered ` +
		`{ isAlive leadsDigest hasUnderReplicatedData hasDataThatExistsOnlyOnThisNode }`
	humioClusterQuery = `query { cluster { underReplicatedSegmentSize missingSegmentSize ` +
		`nodes { id uri isAvailable isBeingEvicted ` + humioReasonFields + ` } } }`
	humioEvictionQuery = `query { cluster { nodes { id clusterInfoAgeSeconds ` +
		`evictionStatus { currentlyUnderReplicatedBytes bytesThatExistOnlyOnThisNode isDigester } } } }`
	humioMutationsQuery = `query { __schema { mutationType { fields(includeDeprecated: true) { name } } } }`

	humioRefreshField = "refreshClusterManagementStats"
	humioRefresh      = `mutation($id: Int!) { ` + humioRefreshField + `(nodeId: $id) { ` + humioReasonFields + ` } }`
	humioEvict        = `mutation($id: Int!, $evicted: Boolean!) ` +
		`{ setIsBeingEvicted(vhost: $id, isBeingEvicted: $evicted) }`
	humioUnregister = `mutation($id: Int!) ` +
		`{ clusterUnregisterNode(nodeID: $id, force: false) { cluster { nodes { id } } } }`
)

// humio is the [application] of a policy with a humio section.
type humio struct {
	endpoint Endpoint
	client   podClient
	// evictedFor is at most the time since the eviction began.
	evictedFor time.Duration
}

// humioReasons are the reasons why a node cannot be unregistered.
type humioReasons struct {
	IsAlive, LeadsDigest, HasUnderReplicatedData, HasDataThatExistsOnlyOnThisNode bool
}

// stillNeeded says what the cluster would lose with the node. That the node is alive does not count.
func (r *humioReasons) stillNeeded(id int) error {
	switch {
	case r == nil:
		return fmt.Errorf("the reply does not say what node %d holds", id)
	case r.HasDataThatExistsOnlyOnThisNode:
		return fmt.Errorf("node %d has data that exists nowhere else", id)
	case r.HasUnderReplicatedData:
		return fmt.Errorf("node %d has under-replicated data", id)
	case r.LeadsDigest:
		return fmt.Errorf("node %d still leads digest partitions", id)
	}
	return nil
}

// humioNode has pointers where a missing field could otherwise pass for a good answer.
type humioNode struct {
	ID                          int
	URI                         string
	IsAvailable, IsBeingEvicted bool
	Reasons                     *humioReasons `json:"reasonsNodeCannotBeSafelyUnregistered"`

	ClusterInfoAgeSeconds *float64
	EvictionStatus        *struct {
		CurrentlyUnderReplicatedBytes, BytesThatExistOnlyOnThisNode float64
		IsDigester                                                  bool
	}
}

type humioStatus struct {
	UnderReplicatedSegmentSize, MissingSegmentSize float64
	Nodes                                          []humioNode
}

func (s humioStatus) node(id int) *humioNode {
	at := slices.IndexFunc(s.Nodes, func(n humioNode) bool { return n.ID == id })
	if at < 0 {
		return nil
	}
	return &s.Nodes[at]
}

func (h humio) query(ctx context.Context, in PodRef, query string, variables map[string]any, into any) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	body, _ := json.Marshal(map[string]any{"query": query, "variables": variables})
	request := Call{Endpoint: h.endpoint, Method: http.MethodPost, Path: "/graphql", Body: string(body)}
	text, err := h.client.call(ctx, in, request)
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

func (h humio) cluster(ctx context.Context, in PodRef) (humioStatus, error) {
	var data struct{ Cluster humioStatus }
	err := h.query(ctx, in, humioClusterQuery, nil, &data)
	if err == nil && len(data.Cluster.Nodes) == 0 {
		err = errors.New(in.Name + " lists no nodes")
	}
	return data.Cluster, err
}

func (h humio) identify(ctx context.Context, pods participants) (string, error) {
	id, err := h.vhostOf(ctx, pods.from)
	if err != nil {
		return "", err
	}
	return strconv.Itoa(id), nil
}

// vhostOf goes by the node's URI. An earlier pod of the same name may still be listed, but is not available.
func (h humio) vhostOf(ctx context.Context, pod PodRef) (int, error) {
	cluster, err := h.cluster(ctx, pod)
	if err != nil {
		return 0, err
	}
	var nodes []humioNode
	for _, node := range cluster.Nodes {
		uri, err := url.Parse(node.URI)
		if err != nil || !node.IsAvailable {
			continue
		}
		label, _, _ := strings.Cut(uri.Hostname(), ".")
		if label == pod.Name || uri.Hostname() == pod.IP {
			nodes = append(nodes, node)
		}
	}
	if len(nodes) != 1 {
		return 0, fmt.Errorf("%d available nodes have %s in their URI", len(nodes), pod.Name)
	}
	return nodes[0].ID, nil
}

func (h humio) run(ctx context.Context, phase Phase, pods participants) error {
	from, err := strconv.Atoi(pods.from.ID)
	switch {
	case err != nil && phase == Unregister: // It never became a node.
		return nil
	case err != nil:
		return fmt.Errorf("the node of pod %s is not known", pods.from.Name)
	case phase == Safe:
		return h.safe(ctx, pods.from)
	case phase == Transfer:
		return h.transfer(ctx, pods.to, from)
	case phase == Transferred:
		return h.transferred(ctx, pods.to, from)
	case len(pods.peers) == 0:
		return errNoPeer
	}
	return h.unregister(ctx, pods.peers[0], from)
}

// safe overlooks a dead node that holds nothing. A pod with an ephemeral disk comes back as a new node, and the old one
// stays listed.
func (h humio) safe(ctx context.Context, in PodRef) error {
	cluster, err := h.cluster(ctx, in)
	if err != nil {
		return err
	}
	for _, node := range cluster.Nodes {
		if node.IsAvailable {
			continue
		}
		if err := node.Reasons.stillNeeded(node.ID); err != nil {
			return fmt.Errorf("%w, and is not available", err)
		}
		if node.Reasons.IsAlive {
			return fmt.Errorf("node %d is not available, and still counts as alive", node.ID)
		}
	}
	if cluster.UnderReplicatedSegmentSize > 0 || cluster.MissingSegmentSize > 0 {
		return fmt.Errorf("%.0f bytes are under-replicated, and %.0f missing",
			cluster.UnderReplicatedSegmentSize, cluster.MissingSegmentSize)
	}
	return nil
}

// transfer first ends any eviction of the node that takes the data. That node is being evicted when a handover is
// undone, and may be if it has started on the volume of one that was handed over.
func (h humio) transfer(ctx context.Context, to PodRef, from int) error {
	id, err := strconv.Atoi(to.ID)
	if err != nil {
		return fmt.Errorf("the node of pod %s is not known", to.Name)
	}
	if err := h.setEvicted(ctx, to, id, false); err != nil {
		return err
	}
	return h.setEvicted(ctx, to, from, true)
}

func (h humio) setEvicted(ctx context.Context, in PodRef, id int, evicted bool) error {
	return h.query(ctx, in, humioEvict, map[string]any{"id": id, "evicted": evicted}, nil)
}

func (h humio) cancelEviction(ctx context.Context, pod PodRef) error {
	id, err := h.vhostOf(ctx, pod)
	if err != nil {
		return err
	}
	return h.setEvicted(ctx, pod, id, false)
}

// transferred checks in the operator's order: the cached reasons, which cost little, and once those are clear a
// refresh, which must succeed. It does not wait for canBeSafelyUnregistered, which a node that is alive never has.
func (h humio) transferred(ctx context.Context, in PodRef, id int) error {
	cluster, err := h.cluster(ctx, in)
	if err != nil {
		return err
	}
	node := cluster.node(id)
	switch {
	case node == nil:
		return fmt.Errorf("node %d is not listed", id)
	case !node.IsBeingEvicted:
		return fmt.Errorf("node %d is not being evicted yet", id)
	}
	if err := node.Reasons.stillNeeded(id); err != nil {
		return err
	}
	var fresh struct{ RefreshClusterManagementStats humioNode }
	err = h.query(ctx, in, humioRefresh, map[string]any{"id": id}, &fresh)
	switch {
	case err == nil:
		return fresh.RefreshClusterManagementStats.Reasons.stillNeeded(id)
	case h.lacksRefresh(ctx, in):
		return h.emptySinceEviction(ctx, in, id)
	}
	return fmt.Errorf("node %d looks empty in the cache, which could not be refreshed: %w", id, err)
}

// lacksRefresh is true only if the server lists its mutations, and the refresh, a preview, is not among them.
func (h humio) lacksRefresh(ctx context.Context, in PodRef) bool {
	type field struct{ Name string }
	var data struct {
		Schema struct{ MutationType struct{ Fields []field } } `json:"__schema"`
	}
	err := h.query(ctx, in, humioMutationsQuery, nil, &data)
	fields := data.Schema.MutationType.Fields
	return err == nil && len(fields) > 0 && !slices.Contains(fields, field{humioRefreshField})
}

// emptySinceEviction trusts the cache only if it was filled after the eviction began.
func (h humio) emptySinceEviction(ctx context.Context, in PodRef, id int) error {
	var data struct{ Cluster humioStatus }
	if err := h.query(ctx, in, humioEvictionQuery, nil, &data); err != nil {
		return err
	}
	node := cmp.Or(data.Cluster.node(id), &humioNode{})
	status := node.EvictionStatus
	switch {
	case status == nil || node.ClusterInfoAgeSeconds == nil:
		return fmt.Errorf("the reply does not say what node %d holds", id)
	case *node.ClusterInfoAgeSeconds >= h.evictedFor.Seconds():
		return fmt.Errorf("what the cluster knows of node %d is older than its eviction", id)
	}
	reasons := &humioReasons{
		LeadsDigest:                     status.IsDigester,
		HasUnderReplicatedData:          status.CurrentlyUnderReplicatedBytes > 0,
		HasDataThatExistsOnlyOnThisNode: status.BytesThatExistOnlyOnThisNode > 0,
	}
	return reasons.stillNeeded(id)
}

func (h humio) unregister(ctx context.Context, in PodRef, id int) error {
	cluster, err := h.cluster(ctx, in)
	node := cluster.node(id)
	if err != nil || node == nil {
		return err
	}
	if node.Reasons != nil && node.Reasons.IsAlive {
		return fmt.Errorf("node %d still counts as alive", id)
	}
	var data struct{ ClusterUnregisterNode struct{ Cluster humioStatus } }
	if err := h.query(ctx, in, humioUnregister, map[string]any{"id": id}, &data); err != nil {
		return err
	}
	if data.ClusterUnregisterNode.Cluster.node(id) != nil {
		return fmt.Errorf("node %d is still registered", id)
	}
	return nil
}
