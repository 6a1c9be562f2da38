package handover

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// strimzi has the node pools a and b, which have opted in. Each has one pod, on a node of the pool's name.
func strimzi(t *testing.T) (fakeCluster, map[string]*unstructured.Unstructured) {
	o := newFakeCluster(t)
	o.policy("kafka", header+"gateOnly: true\nsafe: {command: [in-sync]}")
	sets := map[string]*unstructured.Unstructured{}
	for _, name := range []string{"a", "b"} {
		pool := o.create(`{apiVersion: kafka.strimzi.io/v1, kind: KafkaNodePool,
			metadata: {name: %s, annotations: {kubectl-cp/handover: kafka}}}`, name)
		sets[name] = o.create(`{apiVersion: core.strimzi.io/v1, kind: StrimziPodSet, metadata: {name: %s, %s}}`,
			name, ownedBy(pool, false))
		o.pod(sets[name], name+"-0", name, "")
	}
	return o, sets
}

// reconcile reconciles up to ten times, as a process of its own, and returns the last result.
func (o fakeCluster) reconcile(subject Subject) (result Result) {
	runner := &Runner{API: o.api, Identity: subject.Node, podClient: &recorder{}}
	for i := 0; i < 10 && !result.Ended; i++ {
		var err error
		result, err = runner.Reconcile(o.Context(), subject)
		o.must(err)
	}
	return result
}

func TestAGateLetsOnePodGoAtATimeAcrossWorkloads(t *testing.T) {
	o, sets := strimzi(t)
	a, b := o.subjectOn("a"), o.subjectOn("b")
	result := o.reconcile(a)
	if result.Phase != Return {
		t.Fatalf("the first is at %s", result.Progress())
	}
	result = o.reconcile(b)
	if result.Phase != Safe || !strings.Contains(result.Waiting, "a-0 on a comes first") {
		t.Fatalf("while the first is away, the second is %s", result.Progress())
	}
	o.pod(sets["a"], "a-0", "c", "")
	result = o.reconcile(a)
	if !result.Ended || result.Failure != "" {
		t.Fatalf("the first is %s: %s", result.Progress(), result.Failure)
	}
	result = o.reconcile(b)
	if result.Phase != Return {
		t.Fatalf("once the first is back, the second is %s", result.Progress())
	}
}

func TestOfTwoPodsAtTheGateOnlyOneIsAsked(t *testing.T) {
	o, _ := strimzi(t)
	o.policy("slow", header+"gateOnly: true\nsafe: {command: [in-sync], expect: ready}")
	a, b := o.subjectOn("a"), o.subjectOn("b")
	a.Policy, b.Policy = "slow", "slow"
	o.reconcile(a)
	result := o.reconcile(b)
	if !strings.Contains(result.Waiting, "a-0 on a comes first") {
		t.Errorf("the second is %s", result.Progress())
	}
}

// storeVersion1 stores a handover that has passed its gate, in the first format and with no lock of the policy.
func (o fakeCluster) storeVersion1(s Subject) {
	state := `{"version": 1, "namespace": "shop", "policy": "kafka", "node": "NODE", "phase": "evict", "leg": "out",
		"workload": {"apiVersion": "core.strimzi.io/v1", "kind": "StrimziPodSet", "name": "NODE", "uid": "SET"},
		"since": "2030-06-01T02:03:00Z", "peers": ["POD"],
		"pod": {"name": "NODE-0", "uid": "POD"}, "from": {"name": "NODE-0", "uid": "POD"}}`
	state = strings.NewReplacer("NODE", s.Node, "SET", string(s.Workload.UID), "POD", string(s.Pod.UID)).Replace(state)
	o.create(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: kubectl-cp-handover-%s,
		labels: {kubectl-cp/handover: "true"}, annotations: {kubectl-cp/handover-state: %q}}}`, s.Workload.UID, state)
}

func TestAStoredHandoverWithNoLockResumesAndComesFirst(t *testing.T) {
	o, sets := strimzi(t)
	a, b := o.subjectOn("a"), o.subjectOn("b")
	o.storeVersion1(a)
	result := o.reconcile(b)
	if result.Phase != Safe {
		t.Fatalf("the new one is %s", result.Progress())
	}
	o.reconcile(a)
	o.pod(sets["a"], "a-0", "c", "")
	result = o.reconcile(a)
	if !result.Ended || result.Failure != "" {
		t.Errorf("the stored one is %s: %s", result.Progress(), result.Failure)
	}
}

func TestTwoStoredHandoversGoOneAfterTheOther(t *testing.T) {
	o, _ := strimzi(t)
	a, b := o.subjectOn("a"), o.subjectOn("b")
	o.storeVersion1(a)
	o.storeVersion1(b)
	first, second := o.reconcile(a), o.reconcile(b)
	if first.Phase != Return || second.Phase != Evict {
		t.Errorf("the first is %s, and the second %s", first.Progress(), second.Progress())
	}
}

func TestAGateDoesNotExcuseAnEmptyDir(t *testing.T) {
	o, _ := strimzi(t)
	_, err := (&Runner{API: o.api}).ListPods(t.Context(), "a", kube.DrainOptions{})
	if !errors.Is(err, kube.ErrUndrainable) || !strings.Contains(err.Error(), "shop/a-0") {
		t.Errorf("got %v", err)
	}
}

func TestAnOwnerThatCannotBeRead(t *testing.T) {
	o, _ := strimzi(t)
	o.pod(o.create(`{apiVersion: other.invalid/v1, kind: Runner, metadata: {name: r}}`), "r-0", "r", "")
	list := func(node string) (NodePods, error) {
		return (&Runner{API: o.api}).ListPods(t.Context(), node, kube.DrainOptions{DeleteEmptyDirData: true})
	}
	o.refuses["kafkanodepools"], o.refuses["runners"] = http.StatusForbidden, http.StatusForbidden
	if listed, err := list("a"); err == nil {
		t.Errorf("a broker whose pool may have opted in is evicted: %v", listed.Rest)
	}
	listed, err := list("r")
	if err != nil || len(listed.Rest) != 1 {
		t.Errorf("the pod of another operator is held up: %v", err)
	}
	o.refuses["runners"] = http.StatusInternalServerError
	if _, err := list("r"); err == nil {
		t.Error("a failed read passes for one that found no annotation")
	}
}
