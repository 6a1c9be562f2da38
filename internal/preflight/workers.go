package preflight

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// checkWorkers checks the workers that join the control plane, and decides which leaving nodes can stay as workers.
func (c *checker) checkWorkers(ctx context.Context, nodes []corev1.Node) error {
	var err error
	c.workerProxy, err = c.WorkerProxy(ctx)
	if err != nil {
		return err
	}
	for _, t := range c.Targets.Joining {
		if t.Worker {
			c.checkWorkerNode(t, nodes)
		}
	}
	for i := range c.Targets.Leaving {
		if c.Targets.Leaving[i].Worker && err == nil {
			err = c.checkDemotion(ctx, &c.Targets.Leaving[i])
		}
	}
	return err
}

func (c *checker) checkWorkerNode(t plan.Target, nodes []corev1.Node) {
	const hint = "Fix that, or drain it and run kubeadm reset there."
	i := slices.IndexFunc(nodes, func(n corev1.Node) bool { return n.Name == t.Name })
	switch {
	case i < 0 || nodes[i].Status.NodeInfo.MachineID != t.MachineID:
		c.fail("worker", t.Name, hint, "it has a kubelet of this cluster, but no Node of that name is on this machine")
	case !inspect.IsReady(&nodes[i]):
		c.fail("worker", t.Name, hint, "its Node is not Ready")
	}
}

func (c *checker) checkDemotion(ctx context.Context, t *plan.Target) error {
	change, err := c.ClientChange(ctx, nil, nil)
	if err != nil {
		return err
	}
	manifests := slices.Collect(maps.Keys(c.Clients.Facts(t.Name).Manifests))
	needsProxy := c.workerProxy != "" || inspect.IsLoopback(change.KubeProxyHost)
	if needsProxy || slices.ContainsFunc(manifests, nodetemplate.IsLocalProxy) {
		t.Worker = false
		c.note("%s stops being a worker too, since its proxy would have to be set up or taken down.", t.Name)
	} else {
		c.note("%[1]s stays a worker, as it was before, and its pods run on. "+
			"To remove it altogether, first run: kubectl annotate node %[1]s %[2]s-", t.Name, scale.WasWorkerAnnotation)
	}
	return nil
}

// checkPromotion takes the place of the checks for stale files and for the kubelet's port. Moving stale files away
// would reset the node.
func (c *checker) checkPromotion(t plan.Target, node *kubeadm.NewNode, found inspect.Answers, stale []string) {
	stale = plan.Filter(stale, func(path string) bool {
		return found.One("holds="+path) != "" && !strings.HasSuffix(path, "/ca.crt")
	})
	if len(stale) > 0 {
		c.fail("leftovers", t.Name, "Move them away.", "this worker holds stale files: %s", strings.Join(stale, ", "))
	}
	if slices.Contains(found["ports"], strconv.Itoa(node.APIPort)) {
		c.fail("ports", t.Name, "If its proxy has that port, drain the node and run kubeadm reset there first.",
			"port %d is in use", node.APIPort)
	}
	c.checkPorts(t, found, "10257", "10259")
	c.note("%s is a worker. It keeps its Node, its kubelet and its pods.", t.Name)
}
