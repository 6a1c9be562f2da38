package action

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

// nodeDrain is what one run remembers of a drain from one round to the next.
type nodeDrain struct {
	// handovers and pods are what has yet to leave the node.
	handovers []handover.Subject
	pods      []corev1.Pod
	// returned names the pods that are left on the node.
	returned []string

	// chosen holds every pod that was ever to be evicted. It is nil before the first list.
	chosen map[types.UID]bool
	// lateOwners holds the controllers that have put a pod on the node since the first list.
	lateOwners map[types.UID]bool
}

func (t task) nodeDrain() *nodeDrain {
	if t.drains == nil {
		t.drains = map[string]*nodeDrain{}
	}
	if t.drains[t.target.Name] == nil {
		t.drains[t.target.Name] = &nodeDrain{}
	}
	return t.drains[t.target.Name]
}

// take sorts a list of the node's pods into those to evict and those to leave. All of the first list
// are evicted, as by kubectl drain. A later arrival is too, unless a cordon cannot keep it away.
func (d *nodeDrain) take(listed []corev1.Pod) {
	first := d.chosen == nil
	if first {
		d.chosen, d.lateOwners = map[types.UID]bool{}, map[types.UID]bool{}
	}
	d.pods, d.returned = nil, nil
	var lateOwners []types.UID
	for _, pod := range listed {
		late := !first && !d.chosen[pod.UID]
		var owner types.UID
		controller := metav1.GetControllerOf(&pod)
		if controller != nil {
			owner = controller.UID
		}
		// The scheduler can be a moment behind the cordon, but not twice: such a controller sets nodeName itself.
		if late && (toleratesCordon(&pod) || d.lateOwners[owner]) {
			d.returned = append(d.returned, pod.Namespace+"/"+pod.Name)
			continue
		}
		if late {
			lateOwners = append(lateOwners, owner)
		}
		d.chosen[pod.UID] = true
		d.pods = append(d.pods, pod)
	}
	for _, owner := range lateOwners {
		d.lateOwners[owner] = true
	}
}

func toleratesCordon(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(toleration corev1.Toleration) bool {
		effect := toleration.Effect == "" || toleration.Effect == corev1.TaintEffectNoSchedule
		everyKey := toleration.Key == "" && toleration.Operator == corev1.TolerationOpExists
		return effect && (everyKey || toleration.Key == corev1.TaintNodeUnschedulable && toleration.Value == "")
	})
}
