package inventory

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// DiscoverWorkers is [Connections.Discover] for the workers alone, which contacts no host. If the Nodes cannot be
// listed, there are none.
func (c *Connections) DiscoverWorkers(ctx context.Context, api *kube.API) {
	nodes, _, _ := listNodesAndAPIServers(ctx, api.Conn())
	c.addObjects(slices.DeleteFunc(nodes, func(node corev1.Node) bool {
		_, isControlPlane := node.Labels[kube.ControlPlaneRole]
		return isControlPlane
	}), nil)
}
