package guard

import (
	"context"
	"log/slog"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

const (
	kindPod         = "Pod"
	kindLease       = "Lease"
	kindBudget      = "PodDisruptionBudget"
	kindDeployment  = "Deployment"
	kindStatefulSet = "StatefulSet"
	kindReplicaSet  = "ReplicaSet"
	// marked indexes the pods whose eviction has been asked for.
	marked = "marked"
)

// caches hold what the webhook answers from, by kind.
type caches struct {
	informers map[string]cache.SharedIndexInformer
	// custom finds the kinds that have no informer.
	custom handover.Lookup
}

func newCaches(client kubernetes.Interface) *caches {
	c := &caches{informers: map[string]cache.SharedIndexInformer{}}
	watch := func(kind string, from cache.Getter, example runtime.Object, selector string) {
		source := cache.NewFilteredListWatchFromClient(from, strings.ToLower(kind)+"s", metav1.NamespaceAll, func(o *metav1.ListOptions) { o.LabelSelector = selector })
		indexers := cache.Indexers{marked: indexMarked, cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
		c.informers[kind] = cache.NewSharedIndexInformer(source, example, 0, indexers)
		_ = c.informers[kind].SetTransform(strip) // It fails only once the informer runs.
	}
	watch(kindPod, client.CoreV1().RESTClient(), &corev1.Pod{}, "")
	watch(kindReplicaSet, client.AppsV1().RESTClient(), &appsv1.ReplicaSet{}, "")
	watch(kindDeployment, client.AppsV1().RESTClient(), &appsv1.Deployment{}, "")
	watch(kindStatefulSet, client.AppsV1().RESTClient(), &appsv1.StatefulSet{}, "")
	watch(kindLease, client.CoordinationV1().RESTClient(), &coordinationv1.Lease{}, handover.LeaseLabel)
	watch(kindBudget, client.PolicyV1().RESTClient(), &policyv1.PodDisruptionBudget{}, budgetLabel)
	return c
}

func indexMarked(object any) ([]string, error) {
	if object.(metav1.Object).GetAnnotations()[handover.Requested] == "" {
		return nil, nil
	}
	return []string{marked}, nil
}

// strip keeps some hundred bytes of each object, so that a cluster's every pod fits.
func strip(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		p := &corev1.Pod{ObjectMeta: stripMeta(o)}
		p.Labels, p.Spec.NodeName, p.Status.Phase = o.Labels, o.Spec.NodeName, o.Status.Phase
		return p, nil
	case *appsv1.Deployment:
		return newWorkload(kindDeployment, stripMeta(o), o.Spec.Selector, &o.Spec.Template), nil
	case *appsv1.StatefulSet:
		return newWorkload(kindStatefulSet, stripMeta(o), o.Spec.Selector, &o.Spec.Template), nil
	case *appsv1.ReplicaSet:
		return newWorkload(kindReplicaSet, stripMeta(o), o.Spec.Selector, &o.Spec.Template), nil
	case *coordinationv1.Lease:
		return &metav1.PartialObjectMetadata{ObjectMeta: stripMeta(o)}, nil
	}
	return object, nil
}

func stripMeta(o metav1.Object) metav1.ObjectMeta {
	annotations := maps.Clone(o.GetAnnotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, "kubectl-cp/") })
	return metav1.ObjectMeta{
		Name:              o.GetName(),
		Namespace:         o.GetNamespace(),
		UID:               o.GetUID(),
		ResourceVersion:   o.GetResourceVersion(),
		Annotations:       annotations,
		CreationTimestamp: o.GetCreationTimestamp(),
		DeletionTimestamp: o.GetDeletionTimestamp(),
		OwnerReferences:   o.GetOwnerReferences(),
	}
}

// onChange reports the namespace of each pod, workload and budget that there is, and of each later change to one.
func (c *caches) onChange(changed func(namespace string)) (stop func()) {
	report := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil {
			changed(name.Namespace)
		}
	}
	handler := cache.ResourceEventHandlerFuncs{
		AddFunc:    report,
		UpdateFunc: func(_, object any) { report(object) },
		DeleteFunc: report,
	}
	registrations := map[string]cache.ResourceEventHandlerRegistration{}
	for _, kind := range append(workloadKinds(), kindPod, kindBudget) {
		// It fails only once the informer has stopped.
		if registration, err := c.informers[kind].AddEventHandler(handler); err == nil {
			registrations[kind] = registration
		}
	}
	return func() {
		for kind, registration := range registrations {
			_ = c.informers[kind].RemoveEventHandler(registration)
		}
	}
}

func inNamespace[T any](c *caches, kind, namespace string) []T {
	objects, _ := c.informers[kind].GetIndexer().ByIndex(cache.NamespaceIndex, namespace) // The index exists.
	typed := make([]T, len(objects))
	for i, object := range objects {
		typed[i] = object.(T)
	}
	return typed
}

func (c *caches) start(ctx context.Context, log *slog.Logger) {
	for kind, informer := range c.informers {
		_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { log.Warn("a watch failed", "kind", kind, "error", err) })
		go informer.RunWithContext(ctx)
	}
}

func (c *caches) synced() bool {
	for _, informer := range c.informers {
		if !informer.HasSynced() {
			return false
		}
	}
	return true
}

// find is a [handover.Lookup].
func (c *caches) find(kind, namespace, name string) (metav1.Object, error) {
	if c.informers[kind] == nil {
		return c.custom(kind, namespace, name)
	}
	object, _, err := c.informers[kind].GetStore().GetByKey(namespace + "/" + name)
	found, _ := object.(metav1.Object)
	return found, err
}

func (c *caches) markedPods() []*corev1.Pod {
	objects, _ := c.informers[kindPod].GetIndexer().ByIndex(marked, marked)
	pods := make([]*corev1.Pod, len(objects))
	for i, object := range objects {
		pods[i] = object.(*corev1.Pod)
	}
	return pods
}

// handovers returns those that are under way. A state that lies in another place than its subject's is not believed.
func (c *caches) handovers() []*handover.State {
	var states []*handover.State
	for _, object := range c.informers[kindLease].GetStore().List() {
		lease := object.(metav1.Object)
		if state, err := handover.StateOf(lease.GetAnnotations()); err == nil && state.Namespace == lease.GetNamespace() && state.LeaseName() == lease.GetName() {
			states = append(states, state)
		}
	}
	return states
}
