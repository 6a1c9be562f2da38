package handover

import (
	"cmp"
	"context"
	"errors"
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
	humioCount       = "spec.nodeCount"
	humioPools       = "spec.nodePools"
	humioPoolLabel   = "humio.com/node-pool"
	// With its downscaling feature on, the operator deletes a pod that has this label as soon as the node that the
	// annotation names is empty. While one pod has it, the operator chooses no other.
	humioEvictionLabel   = "humio.com/marked-for-data-eviction"
	humioVhostAnnotation = "humio.com/cluster-vhost"
)

// humioCluster is what a handover must know of the operator that makes the pods.
type humioCluster struct {
	// downscales is true when the operator answers a lower count by removing a pod.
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

// findHumioPool finds the count of the subject's node pool, and narrows the view to that pool's pods.
func (w *workload) findHumioPool(cluster *unstructured.Unstructured, v *view) error {
	var fields humioClusterFields
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(cluster.Object, &fields); err != nil {
		return fmt.Errorf("read HumioCluster %s: %w", cluster.GetName(), err)
	}
	downscales := fields.Spec.FeatureFlags.EnableDownscalingFeature
	stated := w.policy.Replicas
	switch {
	case stated != nil && *stated != (Replicas{Kind: kindHumioCluster, Field: humioCount, Removes: RemovesNone}):
		return policyError{errors.New("remove replicas from the policy: the count is that of the pod's node pool")}
	case downscales && w.policy.Humio == nil:
		return policyError{errors.New("with enableDownscalingFeature, the policy needs humio in place of its steps")}
	}

	pool := cmp.Or(w.Pool, cluster.GetName())
	w.counter, w.field, v.replicas, v.removal = cluster, "", 0, RemovesNone
	if pool == cluster.GetName() {
		w.field, v.replicas = humioCount, fields.Spec.NodeCount
	}
	for i, listed := range fields.Spec.NodePools {
		if cluster.GetName()+"-"+listed.Name == pool {
			w.field, v.replicas = fmt.Sprintf("%s.%d.%s", humioPools, i, humioCount), listed.Spec.NodeCount
			path := fmt.Sprintf("/spec/nodePools/%d/name", i)
			w.countTests = []map[string]any{{"op": "test", "path": path, "value": listed.Name}}
		}
	}
	if w.field == "" {
		return policyError{fmt.Errorf("HumioCluster %s has no node pool for pod %s", cluster.GetName(), w.Pod.Name)}
	}

	w.humio = &humioCluster{downscales: downscales, emptied: fields.Status.EvictedNodeIDs}
	v.pods = slices.DeleteFunc(v.pods, func(p pod) bool {
		return p.UID != w.Pod.UID && w.pod(p.PodRef).Labels[humioPoolLabel] != pool
	})
	switch {
	case fields.Status.State != "Running":
		w.humio.busy = fmt.Sprintf("HumioCluster %s is in the state %q", cluster.GetName(), fields.Status.State)
	case len(v.pods) != v.replicas:
		w.humio.busy = fmt.Sprintf("the node pool %s has %d pods and a count of %d", pool, len(v.pods), v.replicas)
	default:
		w.humio.busy = w.unsettledHumioPod(pool)
	}
	return nil
}

// unsettledHumioPod looks at every pool, since segments are replicated across them.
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
		case !own && describe(p).unready != "":
			return "pod " + p.Name + " is not ready: " + describe(p).unready
		}
	}
	return ""
}

func markedForEviction(p *corev1.Pod) bool { return p != nil && p.Labels[humioEvictionLabel] == "true" }

// followOperator comes before each turn of a HumioCluster's handover, and deals with what the operator or a GitOps tool
// has done or is about to do. It reports whether that took the turn.
func (w *workload) followOperator(ctx context.Context, m *machine) (tookTurn bool, err error) {
	if w.humio == nil {
		return false, nil
	}
	moving := m.Phase == Transfer || m.Phase == Transferred
	switch {
	case m.Phase == Safe:
		m.changing = w.humio.busy
	case m.Phase == Raise, m.Phase == Replace && m.Direction == Out:
		return false, w.keepCountRaised(ctx, m)
	case moving && m.live(m.From) == nil && w.wentEmpty(ctx, m):
		return true, m.emptied()
	case m.Phase == Transferred && w.humio.downscales && m.live(m.From) != nil && m.live(m.To) != nil:
		return false, w.handToOperator(ctx, m)
	case m.Phase == Lower:
		return w.prepareLowering(ctx, m)
	}
	return false, nil
}

// keepCountRaised deals with a count that is back where it was and can cost no pod. The operator needs the higher count
// only until it has made the replacement.
func (w *workload) keepCountRaised(ctx context.Context, m *machine) error {
	byGitOps := !w.humio.downscales && w.gitOpsOwner() != ""
	byUs := markedForEviction(w.pod(m.From)) // The count was lowered early, and the replacement has gone since.
	harmless := byGitOps || byUs
	if m.replicas != m.Replicas || !harmless {
		return nil
	}
	if m.newcomer() == nil {
		if err := w.scale(ctx, m.Replicas, m.Replicas+1); err != nil {
			return err
		}
	}
	m.replicas = m.Replicas + 1
	return nil
}

// wentEmpty tells a pod that was deleted after its data had moved, as the operator does it, from one that was lost.
func (w *workload) wentEmpty(ctx context.Context, m *machine) bool {
	id, err := strconv.Atoi(m.From.ID)
	logScale, ok := m.app.(humio)
	if err != nil || !ok || m.live(m.To) == nil {
		return false
	}
	if slices.Contains(w.humio.emptied, id) || logScale.transferred(ctx, m.To, id) == nil {
		return true
	}
	// The operator takes a node off its list when it has unregistered it, which LogScale allows only for an empty one.
	cluster, err := logScale.cluster(ctx, m.To)
	return w.humio.downscales && err == nil && cluster.node(id) == nil && cluster.MissingSegmentSize == 0
}

// handToOperator makes the move one of the operator's own downscalings. The operator adopts any eviction, and deletes
// the pod when it is empty. If the count were still raised then, it would make another pod, and later empty one more.
func (w *workload) handToOperator(ctx context.Context, m *machine) error {
	if err := w.markForEviction(ctx, m.From); err != nil {
		return err
	}
	if err := w.unmarkForEviction(ctx, m.To); err != nil { // In an undoing, that is the pod which was to go.
		return err
	}
	if m.replicas != m.Replicas+1 {
		return nil
	}
	return w.scale(ctx, m.Replicas+1, m.Replicas)
}

// prepareLowering sees to it that the pod which goes is the one that holds nothing.
func (w *workload) prepareLowering(ctx context.Context, m *machine) (tookTurn bool, err error) {
	logScale, isLogScale := m.app.(humio)
	lostReplacement := m.Direction == Undo && m.From.UID == "" && len(m.Gone) > 0
	if isLogScale && lostReplacement && m.live(m.Pod) != nil { // The old pod stays, and its eviction had begun.
		if err := logScale.cancelEviction(ctx, m.live(m.Pod).PodRef); err != nil {
			return true, m.wait(err.Error())
		}
		if err := w.unmarkForEviction(ctx, m.Pod); err != nil {
			return false, err
		}
	}
	leaver := m.live(m.From)
	if leaver != nil && leaver.unready == "" && m.From.ID == "" {
		// A spare pod registers by itself. One that gives no answer is left as a dead node that holds nothing.
		m.From.ID, _ = m.app.identify(ctx, m.cast(leaver.PodRef))
	}
	spare := m.newcomer()
	switch {
	case leaver != nil && w.humio.downscales:
		return false, w.markForEviction(ctx, m.From)
	case leaver == nil && m.replicas == m.Replicas && spare != nil && len(m.pods) > m.Replicas:
		// The count is back already, and the operator will not remove the pod that it made meanwhile.
		m.forget()
		m.From = spare.PodRef
		return true, nil
	}
	return false, nil
}

func (w *workload) markForEviction(ctx context.Context, party PodRef) error {
	labels := map[string]string{humioEvictionLabel: "true"}
	annotations := map[string]string{}
	if party.ID != "" {
		annotations[humioVhostAnnotation] = party.ID
	}
	return Mark(ctx, w, w.pod(party), labels, annotations)
}

func (w *workload) unmarkForEviction(ctx context.Context, party PodRef) error {
	labels := map[string]string{humioEvictionLabel: ""}
	return Mark(ctx, w, w.pod(party), labels, map[string]string{humioVhostAnnotation: ""})
}
