package handover

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// The changes that a handover makes to a workload.

func (w *workload) rival(ctx context.Context) (string, error) {
	if tool := w.gitOpsRival(); tool != "" {
		return tool, nil
	}
	if owner := metav1.GetControllerOf(w.counter); owner != nil && w.policy.Replicas == nil {
		return "its owner, " + owner.Kind + " " + owner.Name + ", which the policy's replicas could name,", nil
	}
	scalers, err := w.AutoscalingV2().HorizontalPodAutoscalers(w.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	for _, scaler := range scalers.Items {
		if target := scaler.Spec.ScaleTargetRef; target.Kind == w.counter.GetKind() && target.Name == w.counter.GetName() {
			return "HorizontalPodAutoscaler " + scaler.Name, nil
		}
	}
	return "", nil
}

func (w *workload) scale(ctx context.Context, from, to int) error {
	path, subresource := "/"+strings.ReplaceAll(w.field, ".", "/"), []string(nil)
	if builtIn(w.counter.GetAPIVersion(), w.counter.GetKind()) { // The right to patch the object itself would be the right to run anything.
		subresource = []string{"scale"}
	}
	patch, _ := json.Marshal(slices.Concat(w.countTests, []map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": w.counter.GetUID()},
		{"op": "test", "path": path, "value": from},
		{"op": "replace", "path": path, "value": to},
	}))
	_, err := w.Dynamic.Resource(w.resource).Namespace(w.Namespace).Patch(ctx, w.counter.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}, subresource...)
	return err
}

// Mark sets labels and annotations on a pod, or with an empty value removes them. It writes only
// what differs, and a pod that has gone is no error.
func Mark(ctx context.Context, client kubernetes.Interface, p *corev1.Pod, labels, annotations map[string]string) error {
	differing := func(have, want map[string]string) map[string]any {
		changes := map[string]any{}
		for key, value := range want {
			if have[key] != value && value == "" {
				changes[key] = nil
			} else if have[key] != value {
				changes[key] = value
			}
		}
		return changes
	}
	newLabels, newAnnotations := differing(p.Labels, labels), differing(p.Annotations, annotations)
	if len(newLabels)+len(newAnnotations) == 0 {
		return nil
	}
	// A UID cannot change, so naming it makes the patch fail on a namesake.
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"uid": p.UID, "labels": newLabels, "annotations": newAnnotations}})
	_, err := client.CoreV1().Pods(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (w *workload) pod(party PodRef) *corev1.Pod {
	if i := slices.IndexFunc(w.pods, func(p corev1.Pod) bool { return p.UID == party.UID }); i >= 0 {
		return &w.pods[i]
	}
	return nil
}

func (w *workload) annotate(ctx context.Context, party PodRef, key, value string) error {
	if p := w.pod(party); p != nil {
		return Mark(ctx, w, p, nil, map[string]string{key: value})
	}
	return nil
}

// hold also covers the pods that wait for their turn: the extra pod leaves the workload's own budget one to spare.
func (w *workload) hold(ctx context.Context, parties ...PodRef) error {
	budgets, selector := w.PolicyV1().PodDisruptionBudgets(w.Namespace), map[string]string{HeldLabel: string(w.Workload.UID)}
	_, err := budgets.Get(ctx, w.LeaseName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = budgets.Create(ctx, &policyv1.PodDisruptionBudget{
			ObjectMeta: w.objectMeta(),
			Spec:       AllowNone(&metav1.LabelSelector{MatchLabels: selector}),
		}, metav1.CreateOptions{FieldManager: kube.FieldManager})
	}
	for i := range w.pods {
		p := &w.pods[i]
		named := slices.ContainsFunc(parties, func(party PodRef) bool { return party.UID == p.UID })
		if err == nil && (named || p.Annotations[Requested] != "" && p.Annotations[Released] == "") {
			err = Mark(ctx, w, p, selector, map[string]string{Released: ""})
		}
	}
	return err
}

// AllowNone is a disruption budget that allows no eviction. A share or a maxUnavailable would need a controller
// that has a scale, and would allow one whenever there is a pod more than its count.
func AllowNone(selector *metav1.LabelSelector) policyv1.PodDisruptionBudgetSpec {
	return policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(9999)), Selector: selector}
}

// objectMeta is that of the Lease and the budget, which go with the workload.
func (s Subject) objectMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: s.LeaseName(), Namespace: s.Namespace, Labels: map[string]string{LeaseLabel: "true"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: s.Workload.APIVersion, Kind: s.Workload.Kind, Name: s.Workload.Name, UID: s.Workload.UID}},
	}
}

// drainedWorkload is the real [site]: a workload, and the way in which the drain removes pods.
type drainedWorkload struct {
	*workload
	options kube.DrainOptions
}

func (w drainedWorkload) evict(ctx context.Context, party PodRef) (string, error) {
	p := w.pod(party)
	labels, annotations := map[string]string{HeldLabel: "released"}, map[string]string{Released: "true"}
	if err := Mark(ctx, w, p, labels, annotations); err != nil {
		return "", err
	}
	waiting, err := w.Evict(ctx, []corev1.Pod{*p}, w.options)
	return strings.Join(waiting, ""), err
}

func (w drainedWorkload) remove(ctx context.Context, party PodRef) (string, error) {
	err := w.CoreV1().Pods(w.Namespace).Delete(ctx, party.Name, w.options.DeleteOptions(party.UID))
	switch {
	case apierrors.IsForbidden(err): // Whoever may drain a node may at least evict.
		blocker, err := w.evict(ctx, party)
		if err != nil {
			return "", err
		}
		now, err := w.look(ctx)
		if err != nil || now.live(party) == nil {
			return "", err
		}
		return blocker, nil
	case apierrors.IsNotFound(err), apierrors.IsConflict(err):
		return "", nil
	}
	return "", err
}

func (w *workload) markCheapest(ctx context.Context, party PodRef) (bool, error) {
	metadata := map[string]any{"uid": party.UID, "annotations": map[string]string{deletionCost: lowestCost}}
	patch, _ := json.Marshal(map[string]any{"metadata": metadata})
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	p, err := w.CoreV1().Pods(w.Namespace).Patch(ctx, party.Name, types.MergePatchType, patch, options)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && p.Status.Phase == corev1.PodPending && p.DeletionTimestamp == nil, err
}

func (w *workload) replicaSetStatus(ctx context.Context) (replicaSetStatus, error) {
	var status replicaSetStatus
	top, _, err := w.read(ctx, w.Workload.APIVersion, w.Workload.Kind, w.Workload.Name)
	if err != nil {
		return status, err
	}
	options := metav1.ListOptions{LabelSelector: selectorOf(top)}
	if w.Workload.Kind == kindReplicaSet { // Its own labels need not be those of its pods.
		options = metav1.ListOptions{FieldSelector: "metadata.name=" + w.Workload.Name}
	}
	sets, err := w.AppsV1().ReplicaSets(w.Namespace).List(ctx, options)
	if err != nil {
		return status, err
	}
	active := 0
	for _, set := range sets.Items {
		own := set.UID == w.Workload.UID || metav1.IsControlledBy(&set, top)
		if !own || *set.Spec.Replicas == 0 && set.Status.Replicas == 0 {
			continue
		}
		active++
		status.wanted += int(*set.Spec.Replicas)
		status.counted += int(set.Status.Replicas)
		status.cannotCreate = slices.ContainsFunc(set.Status.Conditions, func(c appsv1.ReplicaSetCondition) bool {
			return c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue
		})
	}
	status.rollingOut = active > 1
	return status, nil
}

func (w *workload) lookAgain(ctx context.Context) (*view, error) {
	clock.Sleep(ctx, 50*time.Millisecond)
	return w.look(ctx)
}

func (w *workload) tidy(ctx context.Context) error {
	for i := range w.pods {
		p, annotations := &w.pods[i], map[string]string{Released: ""}
		if p.Annotations[deletionCost] == lowestCost {
			annotations[deletionCost] = ""
		}
		if err := Mark(ctx, w, p, map[string]string{HeldLabel: ""}, annotations); err != nil {
			return err
		}
	}
	if err := w.PolicyV1().PodDisruptionBudgets(w.Namespace).Delete(ctx, w.LeaseName(), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
