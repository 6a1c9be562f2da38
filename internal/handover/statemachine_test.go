package handover

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
)

// simulate hands the pod uid-1 over, and calls before ahead of each reconcile. Each reconcile is that of a new process,
// and one in six is killed before it stores its state.
func simulate(t *testing.T, m *model, policy *Policy, before func(round int, s *State)) (end *State, trace string) {
	t.Helper()
	old := m.find(PodRef{UID: "uid-1"})
	subject := Subject{Pod: old.PodRef, Node: old.node}
	if m.removal == RemovesLast {
		subject.Workload.Kind = kindStatefulSet
	}
	state := &State{Subject: subject, Phase: Safe, Direction: Out, From: old.PodRef, Since: m.clock}
	now := func() time.Time { return m.clock }
	for round := range 600 {
		before(round, state)
		next, err := StateOf(state.annotations())
		if err != nil {
			t.Fatal(err)
		}
		machine := &stateMachine{State: next, view: m.view(), policy: policy, client: m, app: m, now: now}
		ended, err := machine.reconcile(t.Context())
		line := fmt.Sprintf("%s %s, %d replicas\n", next.Direction, next.Progress(), m.replicas)
		trace = strings.TrimSuffix(trace, line) + line
		m.reconcile()
		if m.random.IntN(6) == 0 {
			continue
		}
		state = next
		if ended && err == nil {
			for range 50 {
				m.reconcile()
			}
			return state, trace
		}
	}
	t.Fatalf("it never ends:\n%s", trace)
	return nil, ""
}

// modelFault is something that goes wrong in a handover, and how the handover must then end.
type modelFault struct {
	name string
	// inject runs before each reconcile.
	inject func(m *model, s *State)
	// stays says whether the old pod is there in the end, and failure is part of the handover's failure.
	stays   bool
	failure string
}

func (f modelFault) check(t *testing.T, seed uint64, removal Removal) {
	m := newModel(seed, removal)
	replicas := m.replicas
	m.loses = 10
	end, trace := simulate(t, m, &Policy{}, func(_ int, s *State) { f.inject(m, s) })
	stays := slices.ContainsFunc(m.pods, func(p *modelPod) bool { return p.UID == "uid-1" })
	for _, p := range m.pods {
		delete(m.known, p.UID)
	}
	const summary = "%d destroyed, %d replicas, %d pods, %d gone but registered, budget %t, stays %t, failed %t"
	got := fmt.Sprintf(summary, m.destroyed, m.replicas, len(m.pods), len(m.known), m.budget, stays, end.Failure != "")
	want := fmt.Sprintf(summary, 0, replicas, replicas, 0, false, f.stays, f.failure != "")
	if got != want || !strings.Contains(end.Failure, f.failure) {
		t.Fatalf("seed %d: %s\nwant %s\nfailure %q\n%s", seed, got, want, end.Failure, trace)
	}
}

func TestNoShardIsLost(t *testing.T) {
	for _, test := range []modelFault{
		{"nothing else goes wrong", func(*model, *State) {}, false, ""},
		{"the controller's cache lags", func(m *model, _ *State) { m.lag = 6 }, false, ""},
		{"the replacement becomes unready during the scale-down", func(m *model, s *State) {
			m.afterScale = func() { m.find(s.To).notReady = "its probe failed" }
		}, false, ""},
		{"a quota allows no replacement", func(m *model, _ *State) { m.overQuota = true }, true, "made no pod"},
		{"the replacement vanishes when it has everything", func(m *model, s *State) {
			if s.Direction == Out && s.Failure == "" && (s.Phase == Lower || s.Phase == Evict) {
				m.find(s.To).vanish()
			}
		}, false, "was lost with the data that it had received"},
		{"no replacement can be scheduled", func(m *model, _ *State) { m.unschedulable = true }, true, "Pending"},
		{"the transfer jams halfway", func(m *model, _ *State) { m.jammed = true }, true, "still moving data"},
		{"the node vanishes in mid-transfer", func(m *model, s *State) {
			if s.Direction == Out && s.Phase == Transfer && m.find(s.To).shards > 0 {
				m.find(s.Pod).vanish()
			}
		}, false, "was lost before its data had moved"},
		{"the node vanishes before a replacement is ready", func(m *model, s *State) {
			if s.Phase == Replace {
				m.find(s.Pod).vanish()
			}
		}, false, "was lost before its data had moved"},
		{"the first replacement vanishes", func(m *model, s *State) {
			if s.Phase == Transfer && s.Failure == "" {
				m.find(s.To).vanish()
			}
		}, false, "was lost with the data that it had received"},
	} {
		for _, removal := range []Removal{removesCheapest, RemovesLast, RemovesNone} {
			t.Run(test.name+"/"+string(removal), func(t *testing.T) {
				for seed := range uint64(150) {
					test.check(t, seed, removal)
				}
			})
		}
	}
}

func TestAPodThatWasToStayAndHasGoneIsAFailure(t *testing.T) {
	for _, removal := range []Removal{removesCheapest, RemovesLast, RemovesNone} {
		for _, phase := range []Phase{Transfer, Transferred, Lower, Evict, Unregister, Finish} {
			for seed := range uint64(20) {
				checkLossIsReported(t, seed, removal, phase, func(*State) PodRef { return PodRef{UID: "uid-2"} })
				checkLossIsReported(t, seed, removal, phase, func(s *State) PodRef { return s.To })
			}
		}
	}
}

func checkLossIsReported(t *testing.T, seed uint64, removal Removal, phase Phase, victim func(*State) PodRef) {
	t.Helper()
	m := newModel(seed, removal)
	if m.replicas == 1 {
		return
	}
	injected := false
	end, trace := simulate(t, m, &Policy{}, func(_ int, s *State) {
		if s.Phase == phase && !injected {
			injected = true
			m.find(victim(s)).vanish()
		}
	})
	if end.Failure == "" || !end.Lost || m.destroyed > 0 {
		t.Fatalf("%s, a loss in %s, seed %d: %d destroyed, and the failure is %q\n%s",
			removal, phase, seed, m.destroyed, end.Failure, trace)
	}
}

// An earlier release gave the old pod the lowest cost and scaled down while that pod still ran.
func TestAVersion1StateResumesAroundItsScaleDown(t *testing.T) {
	const stored = `{"version": 1, "pod": {"name": "pod-1", "uid": "uid-1"}, "node": "node1", "phase": %q, "leg": "out",
		"since": "2030-01-01T00:00:00Z", "replicas": 1, "peers": ["uid-1"], "lowered": %t,
		"from": {"name": "pod-1", "uid": "uid-1", "id": "a"}, "to": {"name": "pod-2", "uid": "uid-2", "id": "b"}}`
	for name, test := range map[string]struct {
		phase    Phase
		replicas int
		// taken is the pod that the ReplicaSet has deleted, and left the one that must be there in the end.
		taken, left types.UID
		failure     string
	}{
		"before the scale-down":         {Lower, 2, "", "uid-2", ""},
		"the scale-down was not stored": {Lower, 1, "uid-1", "uid-2", ""},
		"the ReplicaSet took the old":   {Evict, 1, "uid-1", "uid-2", ""},
		"the ReplicaSet took the wrong": {Evict, 1, "uid-2", "uid-1",
			"pod pod-2 was lost with the data that it had received"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel(0, removesCheapest)
			m.pods = nil
			m.made = 0
			m.replicas = test.replicas
			old, replacement := m.create(), m.create()
			old.notReady = ""
			old.cheap = true
			replacement.notReady = ""
			m.find(PodRef{UID: test.taken}).terminating = true
			text := fmt.Sprintf(stored, test.phase, test.phase == Evict)
			state, err := StateOf(map[string]string{stateAnnotation: text})
			if err != nil {
				t.Fatal(err)
			}
			end, trace := simulate(t, m, &Policy{}, func(round int, s *State) {
				if round == 0 {
					*s = *state
				}
			})
			if len(m.pods) != 1 || m.pods[0].UID != test.left || m.replicas != 1 || end.Failure != test.failure {
				t.Errorf("%d pods, the first %s, and the failure %q\n%s",
					len(m.pods), m.pods[0].UID, end.Failure, trace)
			}
		})
	}
}

func TestABudgetThatAllowsNothingIsNamedAndNotForced(t *testing.T) {
	for _, policy := range []*Policy{{}, {GateOnly: true}} {
		m := newModel(1, RemovesLast)
		m.blocked = true
		end, trace := simulate(t, m, policy, func(int, *State) {})
		intact := m.find(PodRef{UID: "uid-1"}).shards == 2 && m.destroyed == 0
		if !intact || !strings.Contains(end.Failure, "a budget allows nothing") {
			t.Errorf("the failure is %q\n%s", end.Failure, trace)
		}
	}
}

func TestAGateStartsNoReplacement(t *testing.T) {
	m := newModel(2, RemovesLast)
	replicas := m.replicas
	end, trace := simulate(t, m, &Policy{GateOnly: true}, func(int, *State) {
		if m.replicas != replicas {
			t.Fatal("the workload was scaled")
		}
	})
	oldStays := m.find(PodRef{UID: "uid-1"}).UID != ""
	if oldStays || end.Failure != "" || !strings.Contains(trace, "awaiting its successor") {
		t.Errorf("the failure is %q\n%s", end.Failure, trace)
	}
}

func TestAnEvictionThatIsNoLongerRetriedBeginsNothing(t *testing.T) {
	m := newModel(3, removesCheapest)
	_, trace := simulate(t, m, &Policy{}, func(_ int, s *State) { s.Requested = m.clock })
	if m.made != m.replicas {
		t.Error(trace)
	}
}

// Clusters hold states like this one, so the file must never be changed to suit the code.
func TestAVersion1StateDecodesWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1.json")
	if err != nil {
		t.Fatal(err)
	}
	state, err := StateOf(map[string]string{stateAnnotation: string(stored)})
	if err != nil {
		t.Fatal(err)
	}
	again, _ := json.Marshal(state)
	var want, got any
	_, _ = json.Unmarshal(stored, &want), json.Unmarshal(again, &got)
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Error(diff)
	}
	for text, want := range map[string]string{
		`{"version": 2, "phase": 7}`: "upgrade kubectl-cp",
		`{}`:                         "damaged",
		``:                           "damaged",
	} {
		_, err := StateOf(map[string]string{stateAnnotation: text})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}
