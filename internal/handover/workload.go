package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const (
	appsV1          = "apps/v1"
	kindDeployment  = "Deployment"
	kindReplicaSet  = "ReplicaSet"
	kindStatefulSet = "StatefulSet"
	replicasField   = "spec.replicas"
)

// errNoWorkload ends a handover, since no pod will be created to take the data.
var errNoWorkload = errors.New("the workload has been deleted")

// policyError is an error that only a change to the policy can fix.
type policyError struct{ error }

func policyErrorf(format string, args ...any) error { return policyError{fmt.Errorf(format, args...)} }

// workload reads the subject's workload for one reconcile, and is its [workloadClient].
type workload struct {
	Subject
	conn   *kube.Conn
	policy *Policy
	drain  kube.DrainOptions

	// The remaining fields are set by observe.

	// pods are the workload's own, and the only ones that a policy's steps may reach.
	pods []corev1.Pod
	// target is not set under a gateOnly policy.
	target scaleTarget
	// humio is set when the workload is a HumioCluster, except under a gateOnly policy.
	humio *humioCluster
}

// scaleTarget is the field that holds a workload's replica count.
type scaleTarget struct {
	object   *unstructured.Unstructured
	resource schema.GroupVersionResource
	// field is a dotted path.
	field string
	// preconditions are JSON Patch tests that a list index in field still means the same item.
	preconditions []map[string]any
}

// getObject asks discovery for the resource of a custom kind, and guesses the plural if discovery does not list it.
func getObject(
	ctx context.Context, conn *kube.Conn, namespace string, ref metav1.OwnerReference,
) (*unstructured.Unstructured, schema.GroupVersionResource, error) {
	version, err := schema.ParseGroupVersion(ref.APIVersion)
	resource := version.WithResource(strings.ToLower(ref.Kind) + "s")
	var served metav1.APIResourceList
	if err == nil && !builtIn(ref.APIVersion, ref.Kind) {
		err = conn.Discovery().RESTClient().Get().AbsPath("/apis", version.Group, version.Version).Do(ctx).Into(&served)
	}
	if err != nil {
		return nil, resource, err
	}
	for _, candidate := range served.APIResources {
		isSubresource := strings.Contains(candidate.Name, "/")
		if candidate.Kind == ref.Kind && !isSubresource {
			resource.Resource = candidate.Name
			break
		}
	}
	object, err := conn.Dynamic.Resource(resource).Namespace(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	return object, resource, err
}

// observe reads the workload and its pods.
func (w *workload) observe(ctx context.Context) (*workloadView, error) {
	isBuiltIn := builtIn(w.Workload.APIVersion, w.Workload.Kind)
	var owner *unstructured.Unstructured
	var err error
	if isBuiltIn || !w.policy.GateOnly { // A gate needs no right to read a custom resource.
		owner, w.target.resource, err = getObject(ctx, w.conn, w.Namespace, w.Workload.ownerReference())
		switch {
		case apierrors.IsNotFound(err), err == nil && owner.GetUID() != w.Workload.UID:
			return nil, errNoWorkload
		case err != nil:
			return nil, err
		}
	}
	selector := ""
	if isBuiltIn {
		selector = selectorOf(owner)
	}
	activeSets, err := w.listPods(ctx, owner, selector)
	if err != nil {
		return nil, err
	}
	view := &workloadView{}
	for i := range w.pods {
		view.pods = append(view.pods, viewOf(&w.pods[i]))
	}
	if isBuiltIn {
		view.changing = unfinishedChange(owner, view, activeSets)
	}
	switch {
	case w.policy.GateOnly:
		return view, nil
	case isHumioCluster(w.Workload):
		return view, w.findHumioPool(owner, view)
	}
	return view, w.findScaleTarget(ctx, owner, view)
}

// listPods sets w.pods. For a Deployment, it returns how many of its ReplicaSets have or want pods.
func (w *workload) listPods(ctx context.Context, owner metav1.Object, selector string) (activeSets int, err error) {
	options := metav1.ListOptions{LabelSelector: selector}
	controllers := []types.UID{w.Workload.UID}
	if w.Workload.Kind == kindDeployment {
		sets, err := w.conn.AppsV1().ReplicaSets(w.Namespace).List(ctx, options)
		if err != nil {
			return 0, err
		}
		for _, set := range sets.Items {
			if metav1.IsControlledBy(&set, owner) && isActive(&set) {
				controllers = append(controllers, set.UID)
				activeSets++
			}
		}
	}
	all, err := w.conn.CoreV1().Pods(w.Namespace).List(ctx, options)
	if err != nil {
		return 0, err
	}
	w.pods = nil
	for _, p := range all.Items {
		controller := metav1.GetControllerOf(&p)
		if controller != nil && slices.Contains(controllers, controller.UID) && !finished(&p) {
			w.pods = append(w.pods, p)
		}
	}
	return activeSets, nil
}

// pod returns nil if the workload has no such pod.
func (w *workload) pod(ref PodRef) *corev1.Pod {
	i := slices.IndexFunc(w.pods, func(p corev1.Pod) bool { return p.UID == ref.UID })
	if i < 0 {
		return nil
	}
	return &w.pods[i]
}

func isActive(set *appsv1.ReplicaSet) bool { return *set.Spec.Replicas > 0 || set.Status.Replicas > 0 }

func selectorOf(o *unstructured.Unstructured) string {
	var selector metav1.LabelSelector
	fields, _, _ := unstructured.NestedMap(o.Object, "spec", "selector")
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &selector) // The API has validated it.
	return metav1.FormatLabelSelector(&selector)
}

// unfinishedChange describes the rollout or scaling that a built-in workload is in, or returns "".
func unfinishedChange(o *unstructured.Unstructured, view *workloadView, activeSets int) string {
	replicas, _, _ := unstructured.NestedInt64(o.Object, "spec", "replicas")
	current, _, _ := unstructured.NestedString(o.Object, "status", "currentRevision")
	update, _, _ := unstructured.NestedString(o.Object, "status", "updateRevision")
	strategy, _, _ := unstructured.NestedString(o.Object, "spec", "updateStrategy", "type")
	switch {
	case activeSets > 1, current != update && strategy != "OnDelete":
		return o.GetKind() + " " + o.GetName() + " is rolling out"
	case view.liveCount() != int(replicas):
		return fmt.Sprintf("%s %s has %d of its %d pods", o.GetKind(), o.GetName(), view.liveCount(), replicas)
	}
	return ""
}

func viewOf(p *corev1.Pod) podView {
	retried, _ := time.Parse(time.RFC3339, p.Annotations[RetriedAnnotation])
	return podView{
		PodRef:          PodRef{Name: p.Name, UID: p.UID, IP: p.Status.PodIP},
		node:            p.Spec.NodeName,
		notReady:        whyNotReady(p),
		terminating:     p.DeletionTimestamp != nil,
		evictionRetried: retried,
	}
}

// whyNotReady returns "" for a pod that is Ready.
func whyNotReady(p *corev1.Pod) string {
	reason := string(p.Status.Phase)
	for _, status := range p.Status.ContainerStatuses {
		if status.State.Waiting != nil {
			reason = status.State.Waiting.Reason
		}
	}
	for _, c := range p.Status.Conditions {
		switch {
		case c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue:
			return ""
		case c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse:
			reason = "it cannot be scheduled: " + strings.TrimSuffix(c.Message, ".")
		}
	}
	return reason
}

// findScaleTarget follows controller references up to the kind that the policy names. A policy can therefore scale
// only an owner of its pods.
func (w *workload) findScaleTarget(ctx context.Context, object *unstructured.Unstructured, view *workloadView) error {
	wanted := cmp.Or(w.policy.Replicas, &Replicas{Kind: w.Workload.Kind, Field: replicasField})
	isBuiltIn := builtIn(w.Workload.APIVersion, w.Workload.Kind)
	switch {
	case isBuiltIn && w.Workload.Kind == kindStatefulSet:
		view.removal = RemovesLast
	case isBuiltIn:
		view.removal = removesCheapest
	case wanted.Removes != "":
		view.removal = wanted.Removes
	default:
		return policyErrorf("the pods belong to a %s, so the policy needs replicas, with kind, field and removes",
			w.Workload.Kind)
	}
	for depth := 0; object.GetKind() != wanted.Kind; depth++ {
		owner := metav1.GetControllerOf(object)
		if owner == nil || depth >= maxOwnerDepth {
			return policyErrorf("replicas.kind: no %s owns the pods", wanted.Kind)
		}
		var err error
		object, w.target.resource, err = getObject(ctx, w.conn, w.Namespace, *owner)
		if err != nil {
			return err
		}
	}
	replicas, found, _ := unstructured.NestedInt64(object.Object, strings.Split(wanted.Field, ".")...)
	notScalable := builtIn(object.GetAPIVersion(), wanted.Kind) && wanted.Field != replicasField
	if !found || notScalable {
		return policyErrorf("replicas.field: %s %s has no replica count at %s",
			wanted.Kind, object.GetName(), wanted.Field)
	}
	w.target.object = object
	w.target.field = wanted.Field
	view.replicas = int(replicas)
	return nil
}
