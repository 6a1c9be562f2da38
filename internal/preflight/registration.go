package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// fromCache lists from the apiserver's cache, which spares etcd on a large cluster.
func fromCache() metav1.ListOptions { return metav1.ListOptions{ResourceVersion: "0"} }

func (c *Check) listNodes(ctx context.Context) ([]corev1.Node, error) {
	list, err := kube.Read(ctx, c.Clients.API, func(ctx context.Context, conn *kube.Conn) (*corev1.NodeList, error) {
		return conn.CoreV1().Nodes().List(ctx, fromCache())
	})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	return list.Items, nil
}

// register decides the labels and taints of each joining host, and completes the intent with them.
func (c *Check) register(ctx context.Context, nodes []corev1.Node) error {
	peers := plan.Names(c.readable(c.Intent.Staying, c.Intent.Leaving))
	if c.Like != "" && !slices.Contains(peers, c.Like) {
		return &health.Refusal{
			Reason: fmt.Sprintf("--like names %q, which is not a healthy control-plane node in the inventory", c.Like),
			Hint:   "Name one of: " + strings.Join(peers, ", "),
		}
	}
	for i := range c.Intent.Joining {
		registration, err := c.registration(ctx, c.Intent.Joining[i], nodes)
		if err != nil {
			return err
		}
		c.Intent.Joining[i].Registration = registration
	}
	return nil
}

// registration pairs the joining hosts with the leaving ones in order. The rest resemble all that stay.
func (c *Check) registration(ctx context.Context, t plan.Target, nodes []corev1.Node) (*plan.Registration, error) {
	named := func(names ...string) []corev1.Node {
		return slices.DeleteFunc(slices.Clone(nodes), func(n corev1.Node) bool { return !slices.Contains(names, n.Name) })
	}
	registration := &plan.Registration{Like: c.Like}
	input := nodetemplate.NodeInput{Name: t.Name, Models: named(plan.Names(c.Intent.Staying)...)}
	if c.Like != "" {
		input.Models = named(c.Like)
	}
	position := slices.Index(plan.Names(c.Intent.Joining), t.Name)
	if position < len(c.Intent.Leaving) {
		registration.Replaces = c.Intent.Leaving[position].Name
		if predecessor := named(registration.Replaces); len(predecessor) > 0 {
			input.Models = predecessor
		}
	}
	if host := c.Snapshot.Host(t.Name); host != nil {
		input.Worker = host.WorkerGroup
	}
	if len(input.Models) > 0 {
		var err error
		if input.TopologyKeys, err = c.topologyKeys(ctx, input.Models[0].Name); err != nil {
			return nil, err
		}
	}
	registration.Labels = nodetemplate.Labels(input)
	for _, taint := range nodetemplate.Taints(input) {
		recorded := plan.Taint{Key: taint.Key, Value: taint.Value, Effect: string(taint.Effect)}
		registration.Taints = append(registration.Taints, recorded)
	}
	return registration, nil
}

func (c *Check) topologyKeys(ctx context.Context, node string) ([]string, error) {
	csi, err := kube.Read(ctx, c.Clients.API, func(ctx context.Context, conn *kube.Conn) (*storagev1.CSINode, error) {
		csi, err := conn.StorageV1().CSINodes().Get(ctx, node, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return &storagev1.CSINode{}, nil
		}
		return csi, err
	})
	if err != nil {
		return nil, fmt.Errorf("read the CSINode %s: %w", node, err)
	}
	var keys []string
	for _, driver := range csi.Spec.Drivers {
		keys = append(keys, driver.TopologyKeys...)
	}
	return keys, nil
}

func taintsOf(registration *plan.Registration) []corev1.Taint {
	var taints []corev1.Taint
	for _, taint := range registration.Taints {
		taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	}
	return taints
}
