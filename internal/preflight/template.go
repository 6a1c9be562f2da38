package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// checkTemplate refuses what cannot be carried over, and puts the rest in the plan.
func (c *checker) checkTemplate(t plan.Target, node *kubeadm.NewNode, found inspect.Answers, config *kubeadm.Config) {
	template := node.Template
	for _, conflict := range template.Conflicts {
		c.fail("drift", "control-plane", "Make the nodes agree, or say which one is right with --like NODE.",
			"%s", conflict)
	}
	for _, file := range template.Required {
		if found.One("exists="+file) == "" {
			c.fail("files", t.Name, "Put it there; it cannot be copied from a peer.",
				"it lacks %s, which a control-plane node needs here", file)
		}
	}
	if found.One("socket="+node.CRISocket) == "" {
		c.fail("runtime", t.Name, "Start the container runtime that its peers use.",
			"nothing listens at %s", node.CRISocket)
	}
	quota, err := strconv.ParseInt(kube.Flag(template.Components[kube.Etcd], "quota-backend-bytes"), 10, 64)
	if err == nil && quota > 0 && node.DatabaseSize > quota-quota/10 {
		c.fail("quota", t.Name, "Raise --quota-backend-bytes on its peers, or defragment them first.",
			"etcd's database has %d bytes, and at %d the new member would stop all writes", node.DatabaseSize, quota)
	}
	for _, note := range template.Notes {
		c.note("%s", note)
	}
	c.note("%s", describe(t, node, config))
}

func describe(t plan.Target, node *kubeadm.NewNode, config *kubeadm.Config) string {
	var labels, taints []string
	for _, key := range slices.Sorted(maps.Keys(node.Labels)) {
		labels = append(labels, key+"="+node.Labels[key])
	}
	for _, taint := range node.Taints {
		taints = append(taints, taint.ToString())
	}
	parts := []string{"the labels " + strings.Join(labels, ", "), "no taint"}
	if len(taints) > 0 {
		parts[1] = "the taints " + strings.Join(taints, ", ")
	}
	parts = append(parts, node.Template.Describe(config.Cluster())...)
	addresses := node.HostsEntry.Joined
	if len(addresses) > 0 {
		parts = append(parts, fmt.Sprintf("%s as %s in /etc/hosts", config.EndpointHost(),
			strings.Join(addresses, ", ")))
	}
	if node.PKILink != "" {
		parts = append(parts, "/etc/kubernetes/pki as a link to "+node.PKILink)
	}
	return fmt.Sprintf("%s is made like its peers as they run. It gets %s.", t.Name, strings.Join(parts, "; "))
}

// register decides the labels and taints of each joining host.
func (c *checker) register(ctx context.Context, nodes []corev1.Node) error {
	peers := plan.Names(c.Readable(c.Targets.Staying, c.Targets.Leaving))
	if c.Like != "" && !slices.Contains(peers, c.Like) {
		return &health.Refusal{
			Reason: fmt.Sprintf("--like names %q, which is not a healthy control-plane node in the inventory", c.Like),
			Hint:   "Name one of: " + strings.Join(peers, ", "),
		}
	}
	for i := range c.Targets.Joining {
		registration, err := c.Registration(ctx, c.Targets.Joining[i], nodes)
		if err != nil {
			return err
		}
		c.Targets.Joining[i].Registration = registration
	}
	return nil
}
