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
func strimzi(t *testing.T) (operated, map[string]*unstructured.Unstructured) {
	o := newOperated(t)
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

// turns takes up to ten turns, as a process of its own, and returns the last.
func (o operated) turns(subject Subject) (turn Result) {
	runner := &Runner{API: o.api, Identity: subject.Node, channel: &recorder{}}
	for i := 0; i < 10 && !turn.Ended; i++ {
		var err error
		turn, err = runner.Reconcile(o.Context(), subject)
		o.must(err)
	}
	return turn
}

func TestAGateLetsOnePodGoAtATimeAcrossWorkloads(t *testing.T) {
	o, sets := strimzi(t)
	a, b := o.subjectOn("a"), o.subjectOn("b")
	if turn := o.turns(a); turn.Phase != Return {
		t.Fatalf("the first is at %s", turn.Progress())
	}
	if turn := o.turns(b); turn.Phase != Safe || !strings.Contains(turn.Waiting, "a-0 on a comes first") {
		t.Fatalf("while the first is away, the second is %s", turn.Progress())
	}
	o.pod(sets["a"], "a-0", "c", "")
	if turn := o.turns(a); !turn.Ended || turn.Failure != "" {
		t.Fatalf("the first is %s: %s", turn.Progress(), turn.Failure)
	}
	if turn := o.turns(b); turn.Phase != Return {
		t.Fatalf("once the first is back, the second is %s", turn.Progress())
	}
}

func TestOfTwoPodsAtTheGateOnlyOneIsAsked(t *testing.T) {
	o, _ := strimzi(t)
	o.policy("slow", header+"gateOnly: true\nsafe: {command: [in-sync], expect: ready}")
	a, b := o.subjectOn("a"), o.subjectOn("b")
	a.Policy, b.Policy = "slow", "slow"
	o.turns(a)
	if turn := o.turns(b); !strings.Contains(turn.Waiting, "a-0 on a comes first") {
		t.Errorf("the second is %s", turn.Progress())
	}
}

// storeVersion1 stores a handover that has passed its gate, in the first format and with no lock of the policy.
func (o operated) storeVersion1(s Subject) {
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
	if turn := o.turns(b); turn.Phase != Safe {
		t.Fatalf("the new one is %s", turn.Progress())
	}
	o.turns(a)
	o.pod(sets["a"], "a-0", "c", "")
	if turn := o.turns(a); !turn.Ended || turn.Failure != "" {
		t.Errorf("the stored one is %s: %s", turn.Progress(), turn.Failure)
	}
}

func TestTwoStoredHandoversGoOneAfterTheOther(t *testing.T) {
	o, _ := strimzi(t)
	a, b := o.subjectOn("a"), o.subjectOn("b")
	o.storeVersion1(a)
	o.storeVersion1(b)
	if first, second := o.turns(a), o.turns(b); first.Phase != Return || second.Phase != Evict {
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
	survey := func(node string) (NodePods, error) {
		return (&Runner{API: o.api}).ListPods(t.Context(), node, kube.DrainOptions{DeleteEmptyDirData: true})
	}
	o.refuses["kafkanodepools"], o.refuses["runners"] = http.StatusForbidden, http.StatusForbidden
	if load, err := survey("a"); err == nil {
		t.Errorf("a broker whose pool may have opted in is evicted: %v", load.Rest)
	}
	if load, err := survey("r"); err != nil || len(load.Rest) != 1 {
		t.Errorf("the pod of another operator is held up: %v", err)
	}
	o.refuses["runners"] = http.StatusInternalServerError
	if _, err := survey("r"); err == nil {
		t.Error("a failed read passes for one that found no annotation")
	}
}
