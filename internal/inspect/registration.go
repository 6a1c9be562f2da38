package inspect

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// FromCache lists from the apiserver's cache, which spares etcd on a large cluster.
func FromCache() metav1.ListOptions { return metav1.ListOptions{ResourceVersion: "0"} }

// ListNodes lists every Node.
func (in Inspector) ListNodes(ctx context.Context) ([]corev1.Node, error) {
	list, err := kube.Read(ctx, in.Clients.API, func(ctx context.Context, conn *kube.Conn) (*corev1.NodeList, error) {
		return conn.CoreV1().Nodes().List(ctx, FromCache())
	})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	return list.Items, nil
}

// Registration decides how a new Node is to look. It pairs the joining hosts with the leaving ones in order. The rest
// resemble all that stay.
func (in Inspector) Registration(ctx context.Context, t plan.Target, nodes []corev1.Node) (*plan.Registration, error) {
	named := func(names ...string) []corev1.Node {
		return slices.DeleteFunc(slices.Clone(nodes), func(n corev1.Node) bool {
			return !slices.Contains(names, n.Name)
		})
	}
	registration := &plan.Registration{Like: in.Like}
	if t.Worker {
		registration.Labels = promotionLabels(named(t.Name))
		return registration, nil
	}
	input := nodetemplate.NodeInput{Name: t.Name, Models: named(plan.Names(in.Targets.Staying)...)}
	if in.Like != "" {
		input.Models = named(in.Like)
	}
	position := slices.Index(plan.Names(in.Targets.Joining), t.Name)
	if position < len(in.Targets.Leaving) {
		registration.Replaces = in.Targets.Leaving[position].Name
		predecessor := named(registration.Replaces)
		if len(predecessor) > 0 {
			input.Models = predecessor
		}
	}
	host := in.Snapshot.Host(t.Name)
	if host != nil {
		input.Worker = host.WorkerGroup
	}
	if len(input.Models) > 0 {
		var err error
		input.TopologyKeys, err = in.topologyKeys(ctx, input.Models[0].Name)
		if err != nil {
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

// promotionLabels add the role to a worker's Node, which keeps its own labels and taints.
func promotionLabels(own []corev1.Node) map[string]string {
	labels := map[string]string{kube.ControlPlaneRole: ""}
	for _, node := range own {
		// A join takes this label off unless it is asked for.
		value, has := node.Labels[corev1.LabelNodeExcludeBalancers]
		if has {
			labels[corev1.LabelNodeExcludeBalancers] = value
		}
	}
	return labels
}

func (in Inspector) topologyKeys(ctx context.Context, node string) ([]string, error) {
	csi, err := kube.Read(ctx, in.Clients.API, func(ctx context.Context, conn *kube.Conn) (*storagev1.CSINode, error) {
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

// TaintsOf returns the taints of a registration in the form of the API.
func TaintsOf(registration *plan.Registration) []corev1.Taint {
	var taints []corev1.Taint
	for _, taint := range registration.Taints {
		taints = append(taints, corev1.Taint{
			Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect),
		})
	}
	return taints
}

// IsReady reports whether the Node has the condition Ready.
func IsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
	})
}
