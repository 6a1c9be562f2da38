package guard

import (
	"context"
	"log/slog"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

const (
	kindPod   = "Pod"
	kindLease = "Lease"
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
		c.informers[kind] = cache.NewSharedIndexInformer(source, example, 0, cache.Indexers{marked: func(object any) ([]string, error) {
			if object.(metav1.Object).GetAnnotations()[handover.Requested] == "" {
				return nil, nil
			}
			return []string{marked}, nil
		}})
		_ = c.informers[kind].SetTransform(strip) // It fails only once the informer runs.
	}
	watch(kindPod, client.CoreV1().RESTClient(), &corev1.Pod{}, "")
	watch("ReplicaSet", client.AppsV1().RESTClient(), &appsv1.ReplicaSet{}, "")
	watch("Deployment", client.AppsV1().RESTClient(), &appsv1.Deployment{}, "")
	watch("StatefulSet", client.AppsV1().RESTClient(), &appsv1.StatefulSet{}, "")
	watch(kindLease, client.CoordinationV1().RESTClient(), &coordinationv1.Lease{}, handover.LeaseLabel)
	return c
}

// strip keeps some hundred bytes of each object, so that a cluster's every pod fits.
func strip(object any) (any, error) {
	o, ok := object.(metav1.Object)
	if !ok {
		return object, nil
	}
	meta := metav1.ObjectMeta{
		Name: o.GetName(), Namespace: o.GetNamespace(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion(), Annotations: maps.Clone(o.GetAnnotations()),
		CreationTimestamp: o.GetCreationTimestamp(), DeletionTimestamp: o.GetDeletionTimestamp(), OwnerReferences: o.GetOwnerReferences(),
	}
	maps.DeleteFunc(meta.Annotations, func(key, _ string) bool { return !strings.HasPrefix(key, "kubectl-cp/") })
	if p, ok := object.(*corev1.Pod); ok {
		return &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: p.Spec.NodeName}, Status: corev1.PodStatus{Phase: p.Status.Phase}}, nil
	}
	return &metav1.PartialObjectMetadata{ObjectMeta: meta}, nil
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
