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
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const (
	kindPod         = "Pod"
	kindLease       = "Lease"
	kindBudget      = "PodDisruptionBudget"
	kindDeployment  = "Deployment"
	kindStatefulSet = "StatefulSet"
	kindReplicaSet  = "ReplicaSet"
	// requestedIndex holds the pods that a drainer has asked to evict.
	requestedIndex = "requested"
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
		filter := func(o *metav1.ListOptions) { o.LabelSelector = selector }
		source := cache.NewFilteredListWatchFromClient(from, strings.ToLower(kind)+"s", metav1.NamespaceAll, filter)
		indexers := cache.Indexers{requestedIndex: indexRequested, cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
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

func indexRequested(object any) ([]string, error) {
	if object.(metav1.Object).GetAnnotations()[handover.RequestedAnnotation] == "" {
		return nil, nil
	}
	return []string{requestedIndex}, nil
}

// strip keeps a few hundred bytes of each object, so that all the pods of a large cluster fit in memory.
func strip(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		p := &corev1.Pod{ObjectMeta: stripMeta(o)}
		p.Labels = o.Labels
		p.Spec.NodeName = o.Spec.NodeName
		p.Status.Phase = o.Status.Phase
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
	return byIndex[T](c, kind, cache.NamespaceIndex, namespace)
}

func byIndex[T any](c *caches, kind, index, value string) []T {
	objects, _ := c.informers[kind].GetIndexer().ByIndex(index, value) // The index exists.
	typed := make([]T, len(objects))
	for i, object := range objects {
		typed[i] = object.(T)
	}
	return typed
}

func (c *caches) start(ctx context.Context, log *slog.Logger) {
	for kind, informer := range c.informers {
		_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
			log.Warn("a watch failed", "kind", kind, "error", err)
		})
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

// customOwners reads custom resources on demand, since nobody can say beforehand which kinds own pods.
func customOwners(ctx context.Context, api *kube.API) handover.Lookup {
	owners := &handover.CustomOwners{}
	return func(kind, namespace, name string) (metav1.Object, error) {
		// A review may need two owners and a write, all within the webhook's timeout.
		ctx, cancel := context.WithTimeout(ctx, requestTimeout/2)
		defer cancel()
		return owners.Get(ctx, api, kind, namespace, name)
	}
}

// handovers returns those that are under way. It ignores a state that is not in its subject's own Lease.
func (c *caches) handovers() []*handover.State {
	var states []*handover.State
	for _, object := range c.informers[kindLease].GetStore().List() {
		lease := object.(metav1.Object)
		state, err := handover.StateOf(lease.GetAnnotations())
		if err == nil && state.Namespace == lease.GetNamespace() && state.LeaseName() == lease.GetName() {
			states = append(states, state)
		}
	}
	return states
}
