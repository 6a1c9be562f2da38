package capi

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const namespaceAnnotation = "cluster.x-k8s.io/cluster-namespace"

// MadeByClusterAPI reports whether a Machine, in whichever cluster, stands behind the Node.
func MadeByClusterAPI(node corev1.Node) bool {
	return node.Annotations[clusterLabel] != "" && node.Spec.ProviderID != ""
}

// Self returns the Cluster that describes the management cluster itself, or nil if there is none.
func (m *Management) Self(ctx context.Context) (*Cluster, error) {
	nodes, err := read(ctx, m.API, func(ctx context.Context, conn *kube.Conn) (*corev1.NodeList, error) {
		return conn.CoreV1().Nodes().List(ctx, metav1.ListOptions{
			LabelSelector:   kube.ControlPlaneRole,
			ResourceVersion: "0",
		})
	})
	if apierrors.IsForbidden(err) { // A tenant, whose Clusters are not this one.
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list Nodes: %w", err)
	}
	at := slices.IndexFunc(nodes.Items, MadeByClusterAPI)
	if at < 0 {
		return nil, nil
	}
	node := nodes.Items[at]
	c, err := m.Cluster(ctx, node.Annotations[namespaceAnnotation], node.Annotations[clusterLabel])
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	// A management cluster can share its name with one of the clusters that it manages.
	state, err := c.Read(ctx)
	ownsNode := func(m Machine) bool { return m.ProviderID == node.Spec.ProviderID }
	if err != nil || !slices.ContainsFunc(state.Machines, ownsNode) {
		return nil, err
	}
	return c, nil
}
