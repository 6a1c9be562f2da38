package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
)

// This file finds the volumes and pods that can be on a leaving node and on no other.

func (c *checker) checkPinned(ctx context.Context, nodes []corev1.Node) {
	volumes, err := kube.Read(ctx, c.Clients.API,
		func(ctx context.Context, conn *kube.Conn) (*corev1.PersistentVolumeList, error) {
			return conn.CoreV1().PersistentVolumes().List(ctx, inspect.FromCache())
		})
	if err != nil {
		c.fail("pinned", "control-plane", "Run it again.", "could not list the PersistentVolumes: %v", err)
		return
	}
	afterwards := nodesAfterwards(nodes, c.Targets)
	for _, leaver := range nodes {
		if !losesNode(c.Targets, leaver.Name) {
			continue
		}
		pods, err := kube.Read(ctx, c.Clients.API, func(ctx context.Context, conn *kube.Conn) (*corev1.PodList, error) {
			options := inspect.FromCache()
			options.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", leaver.Name).String()
			return conn.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
		})
		if err != nil {
			c.fail("pinned", leaver.Name, "Run it again.", "could not list its pods: %v", err)
			continue
		}
		c.reportPinned(leaver.Name, "the bound volumes", pinnedVolumes(volumes.Items, &leaver, afterwards))
		workloads, agents := pinnedPods(pods.Items, afterwards)
		c.reportPinned(leaver.Name, "the pods", workloads)
		if len(agents) > 0 {
			c.note("%s can run only on %s, and will be Pending once it has left.", prose.ShortList(agents), leaver.Name)
		}
	}
}

func (c *checker) reportPinned(leaver, what string, names []string) {
	fact := fmt.Sprintf("%s %s can be on no other node", what, prose.ShortList(names))
	switch {
	case len(names) == 0:
	case c.AbandonPinned:
		c.note("%s leaves, although %s.", leaver, fact)
	default:
		c.depends("pinned", leaver,
			"Move them, let another node leave with --remove, or abandon them with --abandon-pinned.", fact)
	}
}

func losesNode(targets plan.Targets, name string) bool {
	return plan.Includes(targets.Leaving, name) && !targets.Find(name).Worker
}

// nodesAfterwards returns the Nodes that the cluster will have once the operation is done.
func nodesAfterwards(nodes []corev1.Node, targets plan.Targets) []corev1.Node {
	var afterwards []corev1.Node
	platform := map[string]string{}
	for _, node := range nodes {
		if !losesNode(targets, node.Name) {
			afterwards = append(afterwards, node)
			continue
		}
		for _, key := range []string{corev1.LabelOSStable, corev1.LabelArchStable} {
			platform[key] = node.Labels[key]
		}
	}
	for _, t := range targets.Joining {
		if t.Worker {
			continue
		}
		labels := map[string]string{corev1.LabelHostname: t.Name}
		maps.Copy(labels, platform)
		maps.Copy(labels, t.Registration.Labels)
		afterwards = append(afterwards, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: t.Name, Labels: labels},
			Spec:       corev1.NodeSpec{Taints: inspect.TaintsOf(t.Registration)},
		})
	}
	return afterwards
}

func pinnedVolumes(volumes []corev1.PersistentVolume, leaver *corev1.Node, afterwards []corev1.Node) []string {
	var names []string
	for _, volume := range volumes {
		affinity, claim := volume.Spec.NodeAffinity, volume.Spec.ClaimRef
		if volume.Status.Phase != corev1.VolumeBound || claim == nil || affinity == nil || affinity.Required == nil {
			continue
		}
		fits := func(node corev1.Node) bool {
			matches, err := scheduling.MatchNodeSelectorTerms(&node, affinity.Required)
			// A new node may inherit the label that a local volume selects, but never the disk.
			isLocal := volume.Spec.Local != nil || volume.Spec.HostPath != nil
			return err == nil && matches && (node.UID != "" || !isLocal)
		}
		if fits(*leaver) && !slices.ContainsFunc(afterwards, fits) {
			names = append(names, fmt.Sprintf("%s (claim %s/%s)", volume.Name, claim.Namespace, claim.Name))
		}
	}
	return names
}

// pinnedPods returns those whose replacements no node would accept. It weighs selectors, affinity to
// nodes and taints, and leaves capacity to the scheduler and to autoscalers. A pod that tolerates a
// cordon and selects only this node is the node's agent, and goes with it.
func pinnedPods(pods []corev1.Pod, afterwards []corev1.Node) (workloads, agents []string) {
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	for _, pod := range pods {
		owner := metav1.GetControllerOf(&pod)
		ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		belongsToNode := owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node"
		if ended || belongsToNode || pod.DeletionTimestamp != nil {
			continue
		}
		affinity := nodeaffinity.GetRequiredNodeAffinity(&pod)
		accepts := func(node corev1.Node) bool {
			matches, err := affinity.Match(&node)
			_, repels := scheduling.FindMatchingUntoleratedTaint(
				klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, keepsPodsOff, true)
			return err == nil && matches && !repels
		}
		name := pod.Namespace + "/" + pod.Name
		switch {
		case slices.ContainsFunc(afterwards, accepts):
		case scheduling.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, cordon, true):
			agents = append(agents, name)
		default:
			workloads = append(workloads, name)
		}
	}
	return workloads, agents
}

func keepsPodsOff(taint *corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && !nodetemplate.IsTransient(*taint)
}
