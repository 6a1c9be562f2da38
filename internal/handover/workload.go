package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
)

const (
	apps            = "apps/v1"
	kindDeployment  = "Deployment"
	kindReplicaSet  = "ReplicaSet"
	kindStatefulSet = "StatefulSet"
)

// errNoWorkload ends a handover, since nothing is left to hand over to.
var errNoWorkload = errors.New("the workload has been deleted")

// policyError is a fault that only a change to the policy can mend.
type policyError struct{ error }

// workload is the real [site], as it was read for one turn.
type workload struct {
	*kube.Conn
	Subject
	policy *Policy
	// pods are its own, and the only ones that a policy's steps may reach.
	pods []corev1.Pod
	// counter holds the count, in field.
	counter  *unstructured.Unstructured
	resource schema.GroupVersionResource
	field    string
	// countTests are JSON Patch tests that field still is the count that was read.
	countTests []map[string]any
	// humio is set when the workload is a HumioCluster, unless the policy is only a gate.
	humio *humioCluster
}

func (w *workload) read(ctx context.Context, apiVersion, kind, name string) (*unstructured.Unstructured, schema.GroupVersionResource, error) {
	version, err := schema.ParseGroupVersion(apiVersion)
	resource := version.WithResource(strings.ToLower(kind) + "s")
	if err == nil && !builtIn(apiVersion, kind) {
		var served metav1.APIResourceList
		err = w.Discovery().RESTClient().Get().AbsPath("/apis", version.Group, version.Version).Do(ctx).Into(&served)
		if at := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind && !strings.Contains(r.Name, "/") }); at >= 0 {
			resource.Resource = served.APIResources[at].Name
		}
	}
	if err != nil {
		return nil, resource, err
	}
	object, err := w.Dynamic.Resource(resource).Namespace(w.Namespace).Get(ctx, name, metav1.GetOptions{})
	return object, resource, err
}

// look reads the workload and its pods.
func (w *workload) look(ctx context.Context) (*view, error) {
	v, selector, owners := &view{}, "", []types.UID{w.Workload.UID}
	var top *unstructured.Unstructured
	if own := builtIn(w.Workload.APIVersion, w.Workload.Kind); own || !w.policy.GateOnly {
		var err error
		top, w.resource, err = w.read(ctx, w.Workload.APIVersion, w.Workload.Kind, w.Workload.Name)
		if apierrors.IsNotFound(err) || err == nil && top.GetUID() != w.Workload.UID {
			return nil, errNoWorkload
		} else if err != nil {
			return nil, err
		}
		if own {
			selector = selectorOf(top)
		}
	}
	if w.Workload.Kind == kindDeployment {
		sets, err := w.AppsV1().ReplicaSets(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return nil, err
		}
		for _, set := range sets.Items {
			if metav1.IsControlledBy(&set, top) && (*set.Spec.Replicas > 0 || set.Status.Replicas > 0) {
				owners = append(owners, set.UID)
			}
		}
	}
	all, err := w.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	w.pods = slices.DeleteFunc(all.Items, func(p corev1.Pod) bool {
		owner := metav1.GetControllerOf(&p)
		return owner == nil || !slices.Contains(owners, owner.UID) || ended(&p)
	})
	for i := range w.pods {
		v.pods = append(v.pods, describe(&w.pods[i]))
	}
	if selector != "" {
		v.changing = changing(top, v, len(owners) > 2)
	}
	if w.policy.GateOnly {
		return v, nil
	}
	if isHumioCluster(w.Workload) {
		return v, w.findHumioPool(top, v)
	}
	return v, w.findCount(ctx, top, v)
}

func selectorOf(o *unstructured.Unstructured) string {
	var selector metav1.LabelSelector
	fields, _, _ := unstructured.NestedMap(o.Object, "spec", "selector")
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &selector) // The API has validated it.
	return metav1.FormatLabelSelector(&selector)
}

func changing(o *unstructured.Unstructured, v *view, severalSets bool) string {
	replicas, _, _ := unstructured.NestedInt64(o.Object, "spec", "replicas")
	current, _, _ := unstructured.NestedString(o.Object, "status", "currentRevision")
	update, _, _ := unstructured.NestedString(o.Object, "status", "updateRevision")
	strategy, _, _ := unstructured.NestedString(o.Object, "spec", "updateStrategy", "type")
	switch live := len(slices.DeleteFunc(slices.Clone(v.pods), func(p pod) bool { return p.leaving })); {
	case severalSets, current != update && strategy != "OnDelete":
		return o.GetKind() + " " + o.GetName() + " is rolling out"
	case int64(live) != replicas:
		return fmt.Sprintf("%s %s has %d of its %d pods", o.GetKind(), o.GetName(), live, replicas)
	}
	return ""
}

func describe(p *corev1.Pod) pod {
	described := pod{PodRef: PodRef{Name: p.Name, UID: p.UID, IP: p.Status.PodIP}, node: p.Spec.NodeName, leaving: p.DeletionTimestamp != nil, unready: string(p.Status.Phase)}
	described.retried, _ = time.Parse(time.RFC3339, p.Annotations[Retried])
	for _, status := range p.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil {
			described.unready = waiting.Reason
		}
	}
	for _, c := range p.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			described.unready = "it cannot be scheduled: " + strings.TrimSuffix(c.Message, ".")
		}
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			described.unready = ""
			break
		}
	}
	return described
}

// findCount climbs to the owner that the policy names. Only an owner of the pods can be reached this way.
func (w *workload) findCount(ctx context.Context, top *unstructured.Unstructured, v *view) (err error) {
	stated := cmp.Or(w.policy.Replicas, &Replicas{Kind: w.Workload.Kind, Field: "spec.replicas"})
	w.counter, w.field, v.removal = top, stated.Field, stated.Removes
	if builtIn(w.Workload.APIVersion, w.Workload.Kind) {
		if v.removal = removesCheapest; w.Workload.Kind == kindStatefulSet {
			v.removal = RemovesLast
		}
	} else if v.removal == "" {
		return policyError{fmt.Errorf("the pods belong to a %s, so the policy needs replicas, with kind, field and removes", w.Workload.Kind)}
	}
	for depth := 0; w.counter.GetKind() != stated.Kind; depth++ {
		owner := metav1.GetControllerOf(w.counter)
		if owner == nil || depth >= maxOwners {
			return policyError{fmt.Errorf("replicas.kind: no %s owns the pods", stated.Kind)}
		}
		if w.counter, w.resource, err = w.read(ctx, owner.APIVersion, owner.Kind, owner.Name); err != nil {
			return err
		}
	}
	count, found, _ := unstructured.NestedInt64(w.counter.Object, strings.Split(w.field, ".")...)
	if !found || builtIn(w.counter.GetAPIVersion(), stated.Kind) && w.field != "spec.replicas" {
		return policyError{fmt.Errorf("replicas.field: %s %s has no count at %s", stated.Kind, w.counter.GetName(), w.field)}
	}
	v.replicas = int(count)
	return nil
}

// gitOpsRival names the tool that would put the count back, where that could cost a pod.
func (w *workload) gitOpsRival() string {
	if w.humio != nil && !w.humio.downscales {
		return "" // The operator then removes no pod when the count falls.
	}
	return w.gitOpsOwner()
}

// gitOpsOwner names the tool that keeps the count at what Git holds. Helm does so only when someone runs it.
func (w *workload) gitOpsOwner() string {
	field := w.field
	if strings.HasPrefix(field, humioPools) {
		field = humioPools // The list is atomic, so managedFields names none of its items.
	}
	tool := gitops.Owner(w.counter, gitops.Path(field))
	if tool == gitops.Helm {
		return ""
	}
	return tool
}
