package nodetemplate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const workerRole = "node-role.kubernetes.io/worker"

// NodeInput is what a new Node's labels and taints are derived from.
type NodeInput struct {
	Name string
	// Models holds the Node that it replaces, or else the Nodes of its peers.
	Models []corev1.Node
	// TopologyKeys are the labels that CSI drivers set. A driver fails to register where one has another value.
	TopologyKeys []string
	// Worker is true if the inventory says that the host runs workloads too.
	Worker bool
}

// Labels returns the labels that every model has, other than the ones that describe a machine.
func Labels(in NodeInput) map[string]string {
	var shared map[string]string
	for _, model := range in.Models {
		own := map[string]string{}
		for key, value := range model.Labels {
			if describesMachine(key, &model) || slices.Contains(in.TopologyKeys, key) {
				continue
			}
			own[key] = value
			if value == model.Name {
				own[key] = in.Name
			}
		}
		if shared == nil {
			shared = own
		}
		maps.DeleteFunc(shared, func(key, value string) bool {
			other, ok := own[key]
			return !ok || other != value
		})
	}
	labels := map[string]string{kube.ControlPlaneRole: ""}
	if in.Worker {
		labels[workerRole] = ""
	}
	maps.Copy(labels, shared)
	return labels
}

// describesMachine reports whether the kubelet, a cloud or a hardware scanner sets a label by itself.
func describesMachine(key string, node *corev1.Node) bool {
	prefixes := []string{
		corev1.LabelHostname, corev1.LabelArchStable, corev1.LabelOSStable, corev1.LabelInstanceTypeStable,
		"beta.kubernetes.io/", "feature.node.kubernetes.io/", "nvidia.com/",
	}
	if node.Spec.ProviderID != "" {
		prefixes = append(prefixes, "topology.kubernetes.io/", "failure-domain.beta.kubernetes.io/")
	}
	return hasAnyPrefix(key, prefixes)
}

// Taints returns the taints that at least half of the models have, other than the ones that describe a state.
func Taints(in NodeInput) []corev1.Taint {
	var taints []corev1.Taint
	for _, model := range in.Models {
		for _, taint := range model.Spec.Taints {
			same := func(other corev1.Taint) bool { return other.MatchTaint(&taint) }
			votes := 0
			for _, other := range in.Models {
				if slices.ContainsFunc(other.Spec.Taints, same) {
					votes++
				}
			}
			keepsWorkloadsOff := in.Worker && taint.Key == kube.ControlPlaneRole
			isCommon := 2*votes >= len(in.Models)
			if isCommon && !IsTransient(taint) && !keepsWorkloadsOff && !slices.ContainsFunc(taints, same) {
				taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
			}
		}
	}
	return taints
}

// IsTransient reports whether a controller sets a taint for as long as a node is in some state.
func IsTransient(taint corev1.Taint) bool {
	prefixes := []string{"node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node.cilium.io/"}
	isStartupTaint := strings.HasSuffix(taint.Key, "not-ready")
	return isStartupTaint || hasAnyPrefix(taint.Key, prefixes)
}

func hasAnyPrefix(key string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}
