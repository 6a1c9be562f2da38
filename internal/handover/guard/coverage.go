package guard

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

const (
	// coverLabel is on a pod that its workload's labels would put on the wrong side of a standing budget.
	// Its value is the UID of the workload whose budget is to cover it, or exempt.
	coverLabel = "kubectl-cp/standing-budget"
	exempt     = "none"
)

// coverage is the standing budgets that a namespace needs, so that they cover the pods that opted in and no others.
type coverage struct {
	selectors map[handover.Workload]*metav1.LabelSelector
	// labels has the value of coverLabel that each pod needs. It lacks the pods that are to be left as they are.
	labels map[*corev1.Pod]string
	// unknown holds the UIDs of the workloads whose owners could not be read. Their budgets stay.
	unknown map[types.UID]bool
}

// cover prefers the workload's own labels, since those also select the pods that are made while no guard runs.
// The error tells of workloads that could not be read, and the coverage is right for all others.
func cover(workloads []*workload, pods []*corev1.Pod, find handover.Lookup) (coverage, error) {
	c := coverage{
		selectors: map[handover.Workload]*metav1.LabelSelector{},
		labels:    map[*corev1.Pod]string{},
		unknown:   map[types.UID]bool{},
	}
	var failure error
	subjectOf := func(p *corev1.Pod) (subject *handover.Subject, known bool) {
		// The cache can show a pod before its ReplicaSet, and that pod must not pass for one that did not opt in.
		ownerMissing := false
		subject, err := scheduledSubject(p, func(kind, namespace, name string) (metav1.Object, error) {
			owner, err := find(kind, namespace, name)
			ownerMissing = ownerMissing || owner == nil && slices.Contains(workloadKinds(), kind)
			return owner, err
		})
		if err != nil {
			failure = cmp.Or(failure, err)
			c.unknown[metav1.GetControllerOf(p).UID] = true
		}
		return subject, err == nil && !ownerMissing
	}
	for _, w := range workloads {
		subject, _ := subjectOf(w.nextPod())
		if subject != nil && subject.Workload.UID == w.UID {
			c.selectors[subject.Workload] = w.podSelector()
		}
	}

	optedIn := map[handover.Workload][]*corev1.Pod{}
	var notOptedIn []*corev1.Pod
	for _, p := range pods {
		if ignoresBudgets(p) {
			continue
		}
		subject, known := subjectOf(p)
		if subject != nil {
			optedIn[subject.Workload] = append(optedIn[subject.Workload], p)
		} else if known {
			notOptedIn = append(notOptedIn, p)
		}
	}
	for owner, own := range optedIn {
		c.coverPods(owner, own, pods)
	}
	for _, selector := range c.selectors {
		selector.MatchExpressions = append(selector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: handover.HeldLabel, Operator: metav1.LabelSelectorOpDoesNotExist})
	}
	return c, errors.Join(failure, c.exempt(notOptedIn))
}

// coverPods covers pods that opted in, but whose workload may not have as a whole.
func (c coverage) coverPods(owner handover.Workload, own, all []*corev1.Pod) {
	value := ""
	if c.selectors[owner] == nil {
		shared := sharedLabels(own)
		selectsOthers := slices.ContainsFunc(all, func(p *corev1.Pod) bool {
			return labels.SelectorFromValidatedSet(shared).Matches(labels.Set(p.Labels)) &&
				!ignoresBudgets(p) && !slices.Contains(own, p)
		})
		// The template of a built-in workload has told us that its next pod will not opt in.
		builtIn := owner.APIVersion == appsv1.SchemeGroupVersion.String()
		if builtIn || len(shared) == 0 || selectsOthers {
			value = string(owner.UID)
			shared = map[string]string{coverLabel: value}
		}
		c.selectors[owner] = &metav1.LabelSelector{MatchLabels: shared}
	}
	for _, p := range own {
		c.labels[p] = value
	}
}

// exempt takes out the pods that did not opt in, where a selector would catch them.
func (c coverage) exempt(notOptedIn []*corev1.Pod) error {
	var selectors []labels.Selector
	for _, selector := range c.selectors {
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		if err != nil {
			return err
		}
		if selector.MatchLabels[coverLabel] == "" {
			selectors = append(selectors, parsed)
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{
				Key: coverLabel, Operator: metav1.LabelSelectorOpNotIn, Values: []string{exempt},
			})
		}
	}
	for _, p := range notOptedIn {
		c.labels[p] = ""
		if slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(labels.Set(p.Labels)) }) {
			c.labels[p] = exempt
		}
	}
	return nil
}

// sharedLabels guesses which labels an operator will give its next pod too.
func sharedLabels(pods []*corev1.Pod) map[string]string {
	shared := maps.Clone(pods[0].Labels)
	maps.DeleteFunc(shared, func(key, value string) bool {
		changes := slices.ContainsFunc([]string{"kubectl-cp/", "hash", "revision", "version", "index"},
			func(word string) bool { return strings.Contains(key, word) })
		differs := slices.ContainsFunc(pods, func(p *corev1.Pod) bool {
			other, found := p.Labels[key]
			return !found || other != value || value == p.Name
		})
		return changes || differs
	})
	return shared
}

// ignoresBudgets is true for a pod that the API evicts without asking any budget, and always will.
func ignoresBudgets(p *corev1.Pod) bool {
	return p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

// scheduledSubject is [handover.SubjectOf] as it will be once the pod has a node.
func scheduledSubject(p *corev1.Pod, find handover.Lookup) (*handover.Subject, error) {
	scheduled := *p
	scheduled.Spec.NodeName = cmp.Or(p.Spec.NodeName, "none")
	return handover.SubjectOf(&scheduled, find)
}

func workloadKinds() []string { return []string{kindDeployment, kindStatefulSet, kindReplicaSet} }

// workload is what the cache keeps of a Deployment, a StatefulSet or a ReplicaSet.
type workload struct {
	metav1.PartialObjectMetadata
	selector *metav1.LabelSelector
	// policy is the opt-in of its pod template.
	policy string
}

func newWorkload(
	kind string, meta metav1.ObjectMeta, selector *metav1.LabelSelector, template *corev1.PodTemplateSpec,
) *workload {
	w := &workload{selector: selector, policy: template.Annotations[handover.OptInAnnotation]}
	w.ObjectMeta = meta
	w.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind(kind))
	return w
}

// nextPod stands for the pods that the workload will make.
func (w *workload) nextPod() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace:       w.Namespace,
		Annotations:     map[string]string{handover.OptInAnnotation: w.policy},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(w, w.GroupVersionKind())},
	}}
}

// podSelector adds the label that the controller gives each pod, which keeps out a Job's pods of the same labels.
func (w *workload) podSelector() *metav1.LabelSelector {
	selector := w.selector.DeepCopy()
	key := map[string]string{
		kindDeployment:  appsv1.DefaultDeploymentUniqueLabelKey,
		kindStatefulSet: appsv1.StatefulSetPodNameLabel,
	}[w.Kind]
	if key != "" {
		selector.MatchExpressions = append(selector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpExists})
	}
	return selector
}
