package handover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// The Humio operator's names.
const (
	humioGroup       = "core.humio.com"
	kindHumioCluster = "HumioCluster"
	humioCountField  = "spec.nodeCount"
	humioPoolsField  = "spec.nodePools"
	humioPoolLabel   = "humio.com/node-pool"
	// With its downscaling feature on, the operator deletes a pod that has this label as soon as the node that the
	// annotation names is empty. While one pod has it, the operator chooses no other.
	humioEvictionLabel   = "humio.com/marked-for-data-eviction"
	humioVhostAnnotation = "humio.com/cluster-vhost"
)

// humioCluster is what a handover must know of the operator that makes the pods.
type humioCluster struct {
	// downscales is true when the operator removes a pod when nodeCount is lowered.
	downscales bool
	// emptied are the nodes whose pods the operator has deleted for being empty, until it has unregistered them.
	emptied []int
	// busy says why no handover should begin now.
	busy string
}

type humioClusterFields struct {
	Spec struct {
		FeatureFlags struct {
			EnableDownscalingFeature bool `json:"enableDownscalingFeature"`
		} `json:"featureFlags"`
		NodeCount int `json:"nodeCount"`
		NodePools []struct {
			Name string `json:"name"`
			Spec struct {
				NodeCount int `json:"nodeCount"`
			} `json:"spec"`
		} `json:"nodePools"`
	} `json:"spec"`
	Status struct {
		State          string `json:"state"`
		EvictedNodeIDs []int  `json:"evictedNodeIds"`
	} `json:"status"`
}

func isHumioCluster(w Workload) bool {
	return w.Kind == kindHumioCluster && strings.HasPrefix(w.APIVersion, humioGroup+"/")
}

// humioPoolOf reads a pod's name, which is POOL-core-SUFFIX. POOL is CLUSTER-NAME, or CLUSTER for the pods of
// spec.nodeCount.
func humioPoolOf(pod string) string { return pod[:max(strings.LastIndex(pod, "-core-"), 0)] }

// findHumioPool makes the subject's node pool the scale target, and narrows the view to that pool's pods.
func (w *workload) findHumioPool(cluster *unstructured.Unstructured, view *workloadView) error {
	var fields humioClusterFields
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(cluster.Object, &fields); err != nil {
		return fmt.Errorf("read HumioCluster %s: %w", cluster.GetName(), err)
	}
	downscales := fields.Spec.FeatureFlags.EnableDownscalingFeature
	stated := w.policy.Replicas
	switch {
	case stated != nil && *stated != (Replicas{Kind: kindHumioCluster, Field: humioCountField, Removes: RemovesNone}):
		return policyErrorf("remove replicas from the policy: the nodeCount of the pod's node pool is scaled")
	case downscales && w.policy.Humio == nil:
		return policyErrorf("with enableDownscalingFeature, the policy needs humio in place of its steps")
	}

	pool := cmp.Or(w.Pool, cluster.GetName())
	target := scaleTarget{object: cluster, resource: w.target.resource}
	if pool == cluster.GetName() {
		target.field = humioCountField
		view.replicas = fields.Spec.NodeCount
	}
	for i, listed := range fields.Spec.NodePools {
		if cluster.GetName()+"-"+listed.Name == pool {
			target.field = fmt.Sprintf("%s.%d.%s", humioPoolsField, i, humioCountField)
			path := fmt.Sprintf("/spec/nodePools/%d/name", i)
			target.preconditions = []map[string]any{{"op": "test", "path": path, "value": listed.Name}}
			view.replicas = listed.Spec.NodeCount
		}
	}
	if target.field == "" {
		return policyErrorf("HumioCluster %s has no node pool for pod %s", cluster.GetName(), w.Pod.Name)
	}

	w.target = target
	w.humio = &humioCluster{downscales: downscales, emptied: fields.Status.EvictedNodeIDs}
	view.removal = RemovesNone
	view.pods = slices.DeleteFunc(view.pods, func(p podView) bool {
		return p.UID != w.Pod.UID && w.pod(p.PodRef).Labels[humioPoolLabel] != pool
	})
	switch {
	case fields.Status.State != "Running":
		w.humio.busy = fmt.Sprintf("HumioCluster %s is in the state %q", cluster.GetName(), fields.Status.State)
	case len(view.pods) != view.replicas:
		w.humio.busy = fmt.Sprintf("the node pool %s has %d pods and a nodeCount of %d",
			pool, len(view.pods), view.replicas)
	default:
		w.humio.busy = w.unsettledHumioPod(pool)
	}
	return nil
}

// unsettledHumioPod describes a pod that a handover must wait for. It checks every pool, since segments are
// replicated across them.
func (w *workload) unsettledHumioPod(pool string) string {
	for i := range w.pods {
		p := &w.pods[i]
		own := p.UID == w.Pod.UID
		switch {
		case own && p.Labels[humioPoolLabel] != pool:
			return fmt.Sprintf("pod %s lacks the label %s=%s", p.Name, humioPoolLabel, pool)
		case w.humio.downscales && markedForEviction(p):
			return "the operator is downscaling, and removes pod " + p.Name
		case !own && p.DeletionTimestamp != nil:
			return "pod " + p.Name + " is terminating"
		case !own && whyNotReady(p) != "":
			return viewOf(p).notReadyMessage()
		}
	}
	return ""
}

func markedForEviction(p *corev1.Pod) bool { return p != nil && p.Labels[humioEvictionLabel] == "true" }

// followOperator runs before each reconcile of a HumioCluster's handover, and deals with what the operator or a GitOps
// tool has done or is about to do. If it has changed the state, it returns true, and the state machine must not run
// until that state is stored.
func (w *workload) followOperator(ctx context.Context, m *stateMachine) (handled bool, err error) {
	if w.humio == nil {
		return false, nil
	}
	moving := m.Phase == Transfer || m.Phase == Transferred
	switch {
	case m.Phase == Safe:
		m.view.changing = w.humio.busy
	case m.Phase == Raise, m.Phase == Replace && m.Direction == Out:
		return false, w.keepScaledUp(ctx, m)
	case moving && m.gone(m.From) && w.deletedWhenEmpty(ctx, m):
		return true, m.endTransfer()
	case m.Phase == Transferred && w.humio.downscales && !m.gone(m.From) && !m.gone(m.To):
		return false, w.handToOperator(ctx, m)
	case m.Phase == Lower:
		return w.prepareLowering(ctx, m)
	}
	return false, nil
}

// keepScaledUp deals with a nodeCount that is back at its original value, where that cannot cost a pod. The operator
// needs the higher value only until it has created the replacement.
func (w *workload) keepScaledUp(ctx context.Context, m *stateMachine) error {
	byGitOps := !w.humio.downscales && w.gitOpsOwner() != ""
	byUs := markedForEviction(w.pod(m.From)) // handToOperator scaled down, and the replacement has gone since.
	harmless := byGitOps || byUs
	if !m.atOriginalScale() || !harmless {
		return nil
	}
	if m.newPod() == nil {
		if err := m.scaleUp(ctx); err != nil {
			return err
		}
	}
	m.view.replicas = m.OriginalReplicas + 1
	return nil
}

// deletedWhenEmpty tells a pod that the operator deleted after its data had moved from one that was lost.
func (w *workload) deletedWhenEmpty(ctx context.Context, m *stateMachine) bool {
	id, err := strconv.Atoi(m.From.ID)
	logScale, ok := m.app.(humio)
	if err != nil || !ok || m.gone(m.To) {
		return false
	}
	if slices.Contains(w.humio.emptied, id) || logScale.transferred(ctx, m.To, id) == nil {
		return true
	}
	// The operator takes a node off its list when it has unregistered it, which LogScale allows only for an empty one.
	cluster, err := logScale.cluster(ctx, m.To)
	return w.humio.downscales && err == nil && cluster.node(id) == nil && cluster.MissingSegmentSize == 0
}

// handToOperator turns the move into one of the operator's own downscalings. The operator adopts any eviction, and
// deletes the pod when it is empty. If the pool were still scaled up then, the operator would create another pod, and
// later empty one more.
func (w *workload) handToOperator(ctx context.Context, m *stateMachine) error {
	if err := w.markForEviction(ctx, m.From); err != nil {
		return err
	}
	if err := w.unmarkForEviction(ctx, m.To); err != nil { // When a handover is undone, To is the old pod.
		return err
	}
	if !m.scaledUp() {
		return nil
	}
	return m.scaleDown(ctx)
}

// prepareLowering makes sure that the pod which is removed is the one that holds nothing.
func (w *workload) prepareLowering(ctx context.Context, m *stateMachine) (handled bool, err error) {
	logScale, isLogScale := m.app.(humio)
	lostReplacement := m.Direction == Undo && m.From.UID == "" && len(m.Gone) > 0
	old := m.view.live(m.Pod)
	if isLogScale && lostReplacement && old != nil { // The old pod stays, and its eviction had begun.
		if err := logScale.cancelEviction(ctx, old.PodRef); err != nil {
			return true, m.wait(err.Error())
		}
		if err := w.unmarkForEviction(ctx, m.Pod); err != nil {
			return false, err
		}
	}
	from := m.view.live(m.From)
	if from != nil && from.notReady == "" && m.From.ID == "" {
		// A spare pod registers by itself. One that does not answer is left as a dead node that holds nothing.
		m.From.ID, _ = m.app.identify(ctx, m.participants(from.PodRef))
	}
	spare := m.newPod()
	switch {
	case from != nil && w.humio.downscales:
		return false, w.markForEviction(ctx, m.From)
	case from == nil && m.atOriginalScale() && spare != nil && len(m.view.pods) > m.OriginalReplicas:
		// The pool is scaled down already, and the operator will not remove the pod that it created meanwhile.
		m.removeInstead(spare)
		return true, nil
	}
	return false, nil
}

func (w *workload) markForEviction(ctx context.Context, ref PodRef) error {
	labels := map[string]string{humioEvictionLabel: "true"}
	annotations := map[string]string{}
	if ref.ID != "" {
		annotations[humioVhostAnnotation] = ref.ID
	}
	return PatchPod(ctx, w.conn, w.pod(ref), labels, annotations)
}

func (w *workload) unmarkForEviction(ctx context.Context, ref PodRef) error {
	labels := map[string]string{humioEvictionLabel: ""}
	return PatchPod(ctx, w.conn, w.pod(ref), labels, map[string]string{humioVhostAnnotation: ""})
}
