package guard

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

// shop is a namespace with a StatefulSet, a Deployment, an operator's pods and a Job, none of which has opted in.
type shop struct {
	*testing.T
	client  *fake.Clientset
	owners  map[string]metav1.Object
	pods    map[string]*corev1.Pod
	failing bool
}

func optIn() map[string]string { return map[string]string{handover.OptInAnnotation: "valkey"} }

func ownedBy(apiVersion, kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{
		{APIVersion: apiVersion, Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)},
	}
}

func newShop(t *testing.T) *shop {
	webhook := &admissionregistrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "guard"}}
	s := &shop{T: t, client: fake.NewSimpleClientset(webhook)}
	s.owners = map[string]metav1.Object{}
	s.pods = map[string]*corev1.Pod{}
	kinds := map[string]string{"store": kindStatefulSet, "cache": kindDeployment, "cache-1": kindReplicaSet}
	for name, kind := range kinds {
		app, _, _ := strings.Cut(name, "-")
		meta := metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)}
		selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
		s.owners[name] = newWorkload(kind, meta, selector, &corev1.PodTemplateSpec{})
	}
	s.owners["cache-1"].SetOwnerReferences(ownedBy("apps/v1", kindDeployment, "cache"))
	s.owners["ants"] = &metav1.ObjectMeta{Name: "ants", UID: "ants"}
	for _, name := range []string{"store-0", "store-1", "cache-a", "cache-b", "ants-a", "ants-b", "backup-a"} {
		s.pods[name] = s.pod(name)
	}
	return s
}

// pod is one as its controller makes it.
func (s *shop) pod(name string) *corev1.Pod {
	app, _, _ := strings.Cut(name, "-")
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	p.Labels = map[string]string{"app": app}
	switch app {
	case "store":
		p.OwnerReferences = ownedBy("apps/v1", kindStatefulSet, app)
		p.Labels[appsv1.StatefulSetPodNameLabel] = name
	case "cache":
		p.OwnerReferences = ownedBy("apps/v1", kindReplicaSet, "cache-1")
		p.Labels["pod-template-hash"] = "1"
	case "ants":
		p.OwnerReferences = ownedBy("lab.invalid/v1", "Colony", app)
		p.Labels["pod"] = name
	case "backup": // It borrows the labels of what it backs up.
		p.OwnerReferences = ownedBy("batch/v1", "Job", app)
		p.Labels["app"] = "store"
	}
	return p
}

func (s *shop) budgets() []*policyv1.PodDisruptionBudget {
	list, err := s.client.PolicyV1().PodDisruptionBudgets("shop").List(s.Context(), metav1.ListOptions{})
	if err != nil {
		s.Fatal(err)
	}
	var budgets []*policyv1.PodDisruptionBudget
	for i := range list.Items {
		budgets = append(budgets, &list.Items[i])
	}
	return budgets
}

// sync is one pass of the guard. It returns the number of its writes.
func (s *shop) sync() (writes int) {
	api := s.client.CoreV1().Pods("shop")
	for name, p := range s.pods {
		_ = api.Delete(s.Context(), name, metav1.DeleteOptions{})
		if _, err := api.Create(s.Context(), p, metav1.CreateOptions{}); err != nil {
			s.Fatal(err)
		}
	}
	var workloads []*workload
	for _, owner := range s.owners {
		if w, ok := owner.(*workload); ok {
			workloads = append(workloads, w)
		}
	}
	find := func(kind, _, name string) (metav1.Object, error) {
		if s.failing && !slices.Contains(workloadKinds(), kind) {
			return nil, errors.New("forbidden")
		}
		return s.owners[name], nil
	}
	wanted, err := cover(workloads, slices.Collect(maps.Values(s.pods)), find)
	if (err != nil) != s.failing {
		s.Fatalf("the error is %v", err)
	}
	existing := s.budgets()
	s.client.ClearActions()
	writer := budgetWriter{client: s.client, namespace: "shop", webhook: "guard"}
	if err := writer.apply(s.Context(), wanted, existing); err != nil {
		s.Fatal(err)
	}
	writes = len(s.client.Actions())
	for name := range s.pods {
		if s.pods[name], err = api.Get(s.Context(), name, metav1.GetOptions{}); err != nil {
			s.Fatal(err)
		}
	}
	return writes
}

// covered names a pod once for each budget that selects it. Those that end in "new" were made after the guard died.
func (s *shop) covered() string {
	pods := slices.Collect(maps.Values(s.pods))
	pods = append(pods, s.pod("store-new"), s.pod("cache-new"), s.pod("ants-new"), s.pod("backup-new"))
	var names []string
	for _, budget := range s.budgets() {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			s.Fatal(err)
		}
		for _, p := range pods {
			if selector.Matches(labels.Set(p.Labels)) {
				names = append(names, p.Name)
			}
		}
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestStandingBudgetsCoverThePodsThatOptedInAndNoOthers(t *testing.T) {
	optInCache := func(s *shop) { s.owners["cache"].SetAnnotations(optIn()) }
	optInAnts := func(s *shop) { s.owners["ants"].SetAnnotations(optIn()) }
	for name, test := range map[string]struct {
		change func(*shop)
		want   string
	}{
		"nothing opted in":  {func(*shop) {}, ""},
		"a Deployment":      {optInCache, "cache-a cache-b cache-new"},
		"a custom resource": {optInAnts, "ants-a ants-b ants-new"},
		"a StatefulSet": {func(s *shop) {
			s.owners["store"].SetAnnotations(optIn())
		}, "store-0 store-1 store-new"},
		"a ReplicaSet's stale copy": {func(s *shop) { s.owners["cache-1"].SetAnnotations(optIn()) }, ""},
		"one pod":                   {func(s *shop) { s.pods["cache-a"].Annotations = optIn() }, "cache-a"},
		"one of an operator's pods": {func(s *shop) { s.pods["ants-a"].Annotations = optIn() }, "ants-a"},
		"all of an operator's pods": {func(s *shop) {
			s.pods["ants-a"].Annotations, s.pods["ants-b"].Annotations = optIn(), optIn()
		}, "ants-a ants-b ants-new"},
		"a template that is rolling out": {func(s *shop) {
			s.owners["store"].(*workload).policy = "valkey"
			s.pods["store-1"].Annotations = optIn()
		}, "store-1 store-new"},
		"a workload with no pod yet": {func(s *shop) {
			optInCache(s)
			delete(s.pods, "cache-a")
			delete(s.pods, "cache-b")
		}, "cache-new"},
		"a stranger with the same labels": {func(s *shop) {
			optInCache(s)
			s.pods["backup-a"].Labels = s.pod("cache-c").Labels
		}, "cache-a cache-b cache-new"},
		"a pod that the cache shows before its ReplicaSet": {func(s *shop) {
			optInCache(s)
			delete(s.owners, "cache-1")
		}, "cache-a cache-b cache-new"},
		"a pod in a handover": {func(s *shop) {
			optInCache(s)
			s.pods["cache-a"].Labels[handover.HeldLabel] = "released"
		}, "cache-b cache-new"},
		"opting out": {func(s *shop) {
			optInCache(s)
			s.sync()
			s.owners["cache"].SetAnnotations(nil)
		}, ""},
		"an exempt pod that opts in": {func(s *shop) {
			s.owners["store"].(*workload).policy = "valkey"
			s.sync()
			s.pods["store-0"].Annotations = optIn()
		}, "store-0 store-new"},
		"an owner that can no longer be read": {func(s *shop) {
			optInAnts(s)
			s.sync()
			s.failing = true
		}, "ants-a ants-b ants-new"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			test.change(s)
			s.sync()
			got := s.covered()
			if got != test.want {
				t.Errorf("covered: %q, want %q", got, test.want)
			}
			writes := s.sync()
			if writes > 0 {
				t.Errorf("a second pass made %d requests", writes)
			}
		})
	}
}
