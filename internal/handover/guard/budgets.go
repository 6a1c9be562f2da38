package guard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// The API server cannot tell from an eviction whether the pod opted in, so a webhook that does not answer either lets
// every eviction pass or fails them all. A PodDisruptionBudget needs no guard, selects pods, and is answered with the
// 429 that drainers retry. The leader therefore keeps one that allows nothing over each workload that opted in.

const (
	// budgetLabel is on each standing budget, with its workload's UID.
	budgetLabel = "kubectl-cp/standing-budget-of"
	// debounceDelay lets a burst of changes in a namespace cost one pass.
	debounceDelay = 200 * time.Millisecond
	// recheckEvery finds an opt-in on a custom resource, which no watch shows.
	recheckEvery  = 30 * time.Second
	budgetWorkers = 4
)

// keepBudgets runs until ctx ends.
func (g *guard) keepBudgets(ctx context.Context) {
	if !cache.WaitForCacheSync(ctx.Done(), g.caches.synced) {
		return
	}
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](debounceDelay, recheckEvery)
	namespaces := workqueue.NewTypedRateLimitingQueue(backoff)
	var workers sync.WaitGroup
	defer g.metrics.uncovered.Reset()
	defer workers.Wait()
	defer namespaces.ShutDown()
	defer g.caches.onChange(func(namespace string) { namespaces.AddAfter(namespace, debounceDelay) })()
	for range budgetWorkers {
		workers.Go(func() {
			for g.syncNext(ctx, namespaces) {
			}
		})
	}
	for clock.Sleep(ctx, recheckEvery) {
		for _, namespace := range g.caches.informers[kindPod].GetIndexer().ListIndexFuncValues(cache.NamespaceIndex) {
			namespaces.Add(namespace)
		}
	}
}

func (g *guard) syncNext(ctx context.Context, namespaces workqueue.TypedRateLimitingInterface[string]) bool {
	namespace, stopped := namespaces.Get()
	if stopped || ctx.Err() != nil {
		return false
	}
	defer namespaces.Done(namespace)
	err := g.syncBudgets(ctx, namespace)
	if err == nil {
		g.metrics.uncovered.DeleteLabelValues(namespace)
		namespaces.Forget(namespace)
		return true
	}
	// The first failures are mostly those of a cache that has yet to show our last write.
	if namespaces.NumRequeues(namespace) > 1 {
		g.metrics.uncovered.WithLabelValues(namespace).Set(1)
		g.Log.Warn("the standing budgets could not be brought up to date", "namespace", namespace, "error", err)
	}
	namespaces.AddRateLimited(namespace)
	return true
}

func (g *guard) syncBudgets(ctx context.Context, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, recheckEvery)
	defer cancel()
	var workloads []*workload
	for _, kind := range workloadKinds() {
		workloads = append(workloads, inNamespace[*workload](g.caches, kind, namespace)...)
	}
	pods := inNamespace[*corev1.Pod](g.caches, kindPod, namespace)
	wanted := coverage{labels: map[*corev1.Pod]string{}}
	var readErr error
	if g.StandingBudgets && namespace != g.Namespace {
		wanted, readErr = cover(workloads, pods, g.caches.find)
	} else {
		for _, p := range pods {
			wanted.labels[p] = ""
		}
	}
	writer := budgetWriter{client: g.api.Conn(), namespace: namespace, webhook: g.Name}
	existing := inNamespace[*policyv1.PodDisruptionBudget](g.caches, kindBudget, namespace)
	return errors.Join(readErr, writer.apply(ctx, wanted, existing))
}

// budgetWriter writes the standing budgets of one namespace.
type budgetWriter struct {
	client    kubernetes.Interface
	namespace string
	// webhook names the webhook configuration. It owns the budgets, so that they go when the guard is uninstalled.
	webhook string
}

// apply writes in an order that leaves no pod uncovered in between.
func (w budgetWriter) apply(ctx context.Context, wanted coverage, existing []*policyv1.PodDisruptionBudget) error {
	stale := map[types.UID]*policyv1.PodDisruptionBudget{}
	for _, budget := range existing {
		stale[types.UID(budget.Labels[budgetLabel])] = budget
	}
	var failures []error
	label := func(p *corev1.Pod, value string) {
		failures = append(failures, handover.PatchPod(ctx, w.client, p, map[string]string{coverLabel: value}, nil))
	}
	for p, value := range wanted.labels {
		if value != "" {
			label(p, value)
		}
	}
	for owner, selector := range wanted.selectors {
		if !wanted.unknown[owner.UID] || stale[owner.UID] == nil {
			failures = append(failures, w.write(ctx, owner, selector, stale[owner.UID]))
		}
		delete(stale, owner.UID)
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	for p, value := range wanted.labels {
		if value == "" && p.Labels[coverLabel] != "" {
			label(p, "")
		}
	}
	for uid, budget := range stale {
		if wanted.unknown[uid] {
			continue
		}
		err := w.client.PolicyV1().PodDisruptionBudgets(w.namespace).Delete(ctx, budget.Name, metav1.DeleteOptions{})
		if !apierrors.IsNotFound(err) {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

func (w budgetWriter) write(
	ctx context.Context, owner handover.Workload, selector *metav1.LabelSelector, old *policyv1.PodDisruptionBudget,
) error {
	budgets := w.client.PolicyV1().PodDisruptionBudgets(w.namespace)
	spec := handover.NoEvictions(selector)
	if old != nil {
		if equality.Semantic.DeepEqual(old.Spec, spec) {
			return nil
		}
		budget := old.DeepCopy()
		budget.Spec = spec
		_, err := budgets.Update(ctx, budget, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		return err
	}
	configurations := w.client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	webhook, err := configurations.Get(ctx, w.webhook, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read the owner of the standing budgets: %w", err)
	}
	_, err = budgets.Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{
			Name:        "kubectl-cp-guard-" + string(owner.UID),
			Labels:      map[string]string{budgetLabel: string(owner.UID)},
			Annotations: map[string]string{"kubectl-cp/workload": owner.Kind + "/" + owner.Name},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: "admissionregistration.k8s.io/v1",
				Kind:       "ValidatingWebhookConfiguration",
				Name:       webhook.Name,
				UID:        webhook.UID,
			}},
		},
		Spec: spec,
	}, metav1.CreateOptions{FieldManager: kube.FieldManager})
	return err
}
