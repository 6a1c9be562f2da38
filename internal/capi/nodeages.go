package capi

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// longestMove bounds the time in which clusterctl move, or a restore, recreates a Cluster and its Machines.
const longestMove = 24 * time.Hour

// mayHaveMoved is false for a Machine that was made long after its Cluster. Its own age is right, whereas its Node
// may be an earlier host's that had the same name.
func (c *Cluster) mayHaveMoved(m cluster.Machine) bool {
	return m.Node != "" && m.Created.Sub(c.created) < longestMove
}

// ReadNodeAges sets NodeCreated in the Machines that are younger than their Nodes: in these groups, and in all that
// [Cluster.Groups] returns later. It contacts the workload cluster only if a Machine may have been moved.
func (c *Cluster) ReadNodeAges(ctx context.Context, groups []cluster.Group) error {
	needed := slices.ContainsFunc(groups, func(g cluster.Group) bool {
		return slices.ContainsFunc(g.Machines, c.mayHaveMoved)
	})
	if !needed || !c.hasEndpoint {
		return nil
	}
	config, err := c.Kubeconfig(ctx)
	if err != nil {
		return err
	}
	api, err := kube.New(config)
	if err != nil {
		return err
	}
	defer api.Close()
	nodes, err := read(ctx, api, listNodeMetadata)
	if err != nil {
		return fmt.Errorf("list Nodes: %w", err)
	}
	c.nodesCreated = map[string]time.Time{}
	for _, node := range nodes.Items {
		c.nodesCreated[node.Name] = node.CreationTimestamp.Time
	}
	c.applyNodeAges(groups)
	return nil
}

func listNodeMetadata(ctx context.Context, conn *kube.Conn) (*metav1.PartialObjectMetadataList, error) {
	body, err := conn.CoreV1().RESTClient().Get().Resource("nodes").Param("resourceVersion", "0").
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	nodes := &metav1.PartialObjectMetadataList{}
	return nodes, json.Unmarshal(body, nodes)
}

func (c *Cluster) applyNodeAges(groups []cluster.Group) {
	for _, group := range groups {
		for i, machine := range group.Machines {
			created := c.nodesCreated[machine.Node]
			if c.mayHaveMoved(machine) && !created.IsZero() && created.Before(machine.Created) {
				group.Machines[i].NodeCreated = created
			}
		}
	}
}
