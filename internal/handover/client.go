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
	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
)

// This file implements [workloadClient], whose comments say what each method does.

func (w *workload) competingScaler(ctx context.Context) (string, error) {
	// Without its downscaling feature, the Humio operator removes no pod when Git reverts the replica count.
	revertIsHarmless := w.humio != nil && !w.humio.downscales
	tool := w.gitOpsOwner()
	if tool != "" && !revertIsHarmless {
		return tool, nil
	}
	owner := metav1.GetControllerOf(w.target.object)
	if owner != nil && w.policy.Replicas == nil {
		return "its owner, " + owner.Kind + " " + owner.Name + ", which the policy's replicas could name,", nil
	}
	scalers, err := w.conn.AutoscalingV2().HorizontalPodAutoscalers(w.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	for _, scaler := range scalers.Items {
		scaled := scaler.Spec.ScaleTargetRef
		if scaled.Kind == w.target.object.GetKind() && scaled.Name == w.target.object.GetName() {
			return "HorizontalPodAutoscaler " + scaler.Name, nil
		}
	}
	return "", nil
}

// gitOpsOwner names the tool that keeps the replica count at what Git holds. Helm does so only when someone runs it.
func (w *workload) gitOpsOwner() string {
	field := w.target.field
	if strings.HasPrefix(field, humioPoolsField) {
		field = humioPoolsField // The list is atomic, so managedFields names none of its items.
	}
	tool := gitops.Owner(w.target.object, gitops.Path(field))
	if tool == gitops.Helm {
		return ""
	}
	return tool
}

func (w *workload) scale(ctx context.Context, from, to int) error {
	object := w.target.object
	var subresource []string
	if builtIn(object.GetAPIVersion(), object.GetKind()) {
		subresource = []string{"scale"} // The right to patch the object itself would be the right to run anything.
	}
	path := "/" + strings.ReplaceAll(w.target.field, ".", "/")
	patch, _ := json.Marshal(slices.Concat(w.target.preconditions, []map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": object.GetUID()},
		{"op": "test", "path": path, "value": from},
		{"op": "replace", "path": path, "value": to},
	}))
	client := w.conn.Dynamic.Resource(w.target.resource).Namespace(w.Namespace)
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	_, err := client.Patch(ctx, object.GetName(), types.JSONPatchType, patch, options, subresource...)
	return err
}

// PatchPod sets labels and annotations on a pod, and removes those whose value is empty. It writes only what differs.
// A pod that is nil or gone is not an error.
func PatchPod(
	ctx context.Context, client kubernetes.Interface, p *corev1.Pod, labels, annotations map[string]string,
) error {
	if p == nil {
		return nil
	}
	newLabels := mergePatch(p.Labels, labels)
	newAnnotations := mergePatch(p.Annotations, annotations)
	if len(newLabels)+len(newAnnotations) == 0 {
		return nil
	}
	// A UID is immutable, so including it makes the patch fail on another pod of the same name.
	metadata := map[string]any{"uid": p.UID, "labels": newLabels, "annotations": newAnnotations}
	_, err := patchMetadata(ctx, client, p.Namespace, p.Name, metadata)
	return ignoreNotFound(err)
}

func mergePatch(have, want map[string]string) map[string]any {
	patch := map[string]any{}
	for key, value := range want {
		switch value {
		case have[key]:
		case "":
			patch[key] = nil
		default:
			patch[key] = value
		}
	}
	return patch
}

func patchMetadata(
	ctx context.Context, client kubernetes.Interface, namespace, name string, metadata map[string]any,
) (*corev1.Pod, error) {
	patch, _ := json.Marshal(map[string]any{"metadata": metadata})
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	return client.CoreV1().Pods(namespace).Patch(ctx, name, types.MergePatchType, patch, options)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (w *workload) annotate(ctx context.Context, pod PodRef, key, value string) error {
	return PatchPod(ctx, w.conn, w.pod(pod), nil, map[string]string{key: value})
}

// protect also covers the pods that wait for their own handover, because the extra pod makes the workload's own budget
// allow one more eviction.
func (w *workload) protect(ctx context.Context, pods ...PodRef) error {
	budgets := w.conn.PolicyV1().PodDisruptionBudgets(w.Namespace)
	held := map[string]string{HeldLabel: string(w.Workload.UID)}
	_, err := budgets.Get(ctx, w.LeaseName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = budgets.Create(ctx, &policyv1.PodDisruptionBudget{
			ObjectMeta: w.objectMeta(),
			Spec:       NoEvictions(&metav1.LabelSelector{MatchLabels: held}),
		}, metav1.CreateOptions{FieldManager: kube.FieldManager})
	}
	for i := range w.pods {
		p := &w.pods[i]
		named := slices.ContainsFunc(pods, func(ref PodRef) bool { return ref.UID == p.UID })
		waiting := p.Annotations[RequestedAnnotation] != "" && p.Annotations[ReleasedAnnotation] == ""
		if err == nil && (named || waiting) {
			err = PatchPod(ctx, w.conn, p, held, map[string]string{ReleasedAnnotation: ""})
		}
	}
	return err
}

// NoEvictions is a PodDisruptionBudget that allows no eviction. A percentage or maxUnavailable would need an owner
// with a scale subresource, and would allow an eviction whenever there is one pod more than its replica count.
func NoEvictions(selector *metav1.LabelSelector) policyv1.PodDisruptionBudgetSpec {
	return policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(9999)), Selector: selector}
}

func (w *workload) evict(ctx context.Context, pod PodRef) (string, error) {
	p := w.pod(pod)
	labels := map[string]string{HeldLabel: "released"}
	if err := PatchPod(ctx, w.conn, p, labels, map[string]string{ReleasedAnnotation: "true"}); err != nil {
		return "", err
	}
	waiting, err := w.conn.Evict(ctx, []corev1.Pod{*p}, w.drain)
	return strings.Join(waiting, ""), err
}

func (w *workload) remove(ctx context.Context, pod PodRef) (string, error) {
	err := w.conn.CoreV1().Pods(w.Namespace).Delete(ctx, pod.Name, w.drain.DeleteOptions(pod.UID))
	if apierrors.IsConflict(err) { // The name belongs to another pod by now.
		return "", nil
	}
	if !apierrors.IsForbidden(err) {
		return "", ignoreNotFound(err)
	}
	// Whoever may drain a node may at least evict.
	blocker, err := w.evict(ctx, pod)
	if err != nil {
		return "", err
	}
	view, err := w.observe(ctx)
	if err != nil || view.live(pod) == nil {
		return "", err
	}
	return blocker, nil
}

func (w *workload) markCheapest(ctx context.Context, pod PodRef) (bool, error) {
	metadata := map[string]any{"uid": pod.UID, "annotations": map[string]string{corev1.PodDeletionCost: lowestCost}}
	p, err := patchMetadata(ctx, w.conn, w.Namespace, pod.Name, metadata)
	if err != nil {
		return false, ignoreNotFound(err)
	}
	return p.Status.Phase == corev1.PodPending && p.DeletionTimestamp == nil, nil
}

func (w *workload) replicaSetStatus(ctx context.Context) (replicaSetStatus, error) {
	var status replicaSetStatus
	owner, _, err := getObject(ctx, w.conn, w.Namespace, w.Workload.ownerReference())
	if err != nil {
		return status, err
	}
	options := metav1.ListOptions{LabelSelector: selectorOf(owner)}
	if w.Workload.Kind == kindReplicaSet { // Its own labels need not be those of its pods.
		options = metav1.ListOptions{FieldSelector: "metadata.name=" + w.Workload.Name}
	}
	sets, err := w.conn.AppsV1().ReplicaSets(w.Namespace).List(ctx, options)
	if err != nil {
		return status, err
	}
	active := 0
	for _, set := range sets.Items {
		own := set.UID == w.Workload.UID || metav1.IsControlledBy(&set, owner)
		if !own || !isActive(&set) {
			continue
		}
		active++
		status.desired += int(*set.Spec.Replicas)
		status.current += int(set.Status.Replicas)
		status.cannotCreate = slices.ContainsFunc(set.Status.Conditions, func(c appsv1.ReplicaSetCondition) bool {
			return c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue
		})
	}
	status.rollingOut = active > 1
	return status, nil
}

func (w *workload) refresh(ctx context.Context) (*workloadView, error) {
	clock.Sleep(ctx, 50*time.Millisecond)
	return w.observe(ctx)
}

func (w *workload) cleanUp(ctx context.Context) error {
	for i := range w.pods {
		p := &w.pods[i]
		annotations := map[string]string{ReleasedAnnotation: ""}
		if p.Annotations[corev1.PodDeletionCost] == lowestCost {
			annotations[corev1.PodDeletionCost] = ""
		}
		if err := PatchPod(ctx, w.conn, p, map[string]string{HeldLabel: ""}, annotations); err != nil {
			return err
		}
	}
	budgets := w.conn.PolicyV1().PodDisruptionBudgets(w.Namespace)
	return ignoreNotFound(budgets.Delete(ctx, w.LeaseName(), metav1.DeleteOptions{}))
}
