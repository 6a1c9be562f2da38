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

// play hands the pod uid-1 over. Each turn is that of a new process, and one in six is killed before it stores its state.
func play(t *testing.T, m *model, policy *Policy, before func(turn int, s *State)) (end *State, trace string) {
	t.Helper()
	old := m.find(PodRef{UID: "uid-1"})
	state := &State{Version: StateVersion, Subject: Subject{Pod: old.PodRef, Node: old.node}, Phase: Safe, Direction: Out, From: old.PodRef, Since: m.clock}
	if m.removal == RemovesLast {
		state.Workload.Kind = kindStatefulSet
	}
	for turn := range 600 {
		before(turn, state)
		stored, _ := json.Marshal(state)
		next, err := StateOf(map[string]string{stateAnnotation: string(stored)})
		if err != nil {
			t.Fatal(err)
		}
		ended, err := (&machine{State: next, view: m.view(), policy: policy, site: m, app: m, now: func() time.Time { return m.clock }}).turn(t.Context())
		if line := fmt.Sprintf("%s %s, count %d\n", next.Direction, next.Progress(), m.replicas); !strings.HasSuffix(trace, line) {
			trace += line
		}
		if m.reconcile(); m.random.IntN(6) == 0 {
			continue
		}
		if state = next; ended && err == nil {
			for range 50 {
				m.reconcile()
			}
			return state, trace
		}
	}
	t.Fatalf("it never ends:\n%s", trace)
	return nil, ""
}

func TestNoShardIsLost(t *testing.T) {
	vanish := func(m *model, party PodRef) {
		p := m.find(party)
		p.shards, p.leaving = 0, true
	}
	for _, test := range []struct {
		name string
		// fault strikes before each turn.
		fault func(m *model, turn int, s *State)
		// stays says whether the old pod is there in the end, and failure why the handover is not whole.
		stays   bool
		failure string
	}{
		{"nothing else goes wrong", func(*model, int, *State) {}, false, ""},
		{"the controller's cache lags", func(m *model, _ int, _ *State) { m.lag = 6 }, false, ""},
		{"the replacement turns unready as the count falls", func(m *model, _ int, s *State) {
			m.afterScale = func() { m.find(s.To).unready = "its probe failed" }
		}, false, ""},
		{"a quota allows no replacement", func(m *model, _ int, _ *State) { m.overQuota = true }, true, "made no pod"},
		{"the replacement vanishes when it has everything", func(m *model, _ int, s *State) {
			if s.Direction == Out && s.Failure == "" && (s.Phase == Lower || s.Phase == Evict) {
				vanish(m, s.To)
			}
		}, false, "went with what it had taken"},
		{"no replacement can be scheduled", func(m *model, _ int, _ *State) { m.unschedulable = true }, true, "Pending"},
		{"the transfer jams halfway", func(m *model, _ int, _ *State) { m.jammed = true }, true, "still moving data"},
		{"the node vanishes in mid-transfer", func(m *model, _ int, s *State) {
			if s.Direction == Out && s.Phase == Transfer && m.find(s.To).shards > 0 {
				vanish(m, s.Pod)
			}
		}, false, "went before its data had moved"},
		{"the node vanishes before a replacement is ready", func(m *model, _ int, s *State) {
			if s.Phase == Replace {
				vanish(m, s.Pod)
			}
		}, false, "went before its data had moved"},
		{"the first replacement vanishes", func(m *model, _ int, s *State) {
			if s.Phase == Transfer && s.Failure == "" {
				vanish(m, s.To)
			}
		}, false, "went with what it had taken"},
	} {
		for _, removal := range []Removal{removesCheapest, RemovesLast, RemovesNone} {
			t.Run(test.name+"/"+string(removal), func(t *testing.T) {
				for seed := range uint64(150) {
					m := newModel(seed, removal)
					count := m.replicas
					m.loses = 10
					end, trace := play(t, m, &Policy{}, func(turn int, s *State) { test.fault(m, turn, s) })
					stays := slices.ContainsFunc(m.pods, func(p *modelPod) bool { return p.UID == "uid-1" })
					ghosts := len(m.known)
					for _, p := range m.pods {
						if m.known[p.UID] {
							ghosts--
						}
					}
					got := fmt.Sprintf("%d destroyed, count %d, %d pods, %d ghosts, budget %t, stays %t", m.destroyed, m.replicas, len(m.pods), ghosts, m.budget, stays)
					want := fmt.Sprintf("0 destroyed, count %d, %[1]d pods, 0 ghosts, budget false, stays %t", count, test.stays)
					if got != want || !strings.Contains(end.Failure, test.failure) || test.failure == "" && end.Failure != "" {
						t.Fatalf("seed %d: %s\nwant %s\nfailure %q\n%s", seed, got, want, end.Failure, trace)
					}
				}
			})
		}
	}
}

func TestAPodThatWasToStayAndHasGoneIsAFailure(t *testing.T) {
	phases := []Phase{Transfer, Transferred, Lower, Evict, Unregister, Finish}
	for _, removal := range []Removal{removesCheapest, RemovesLast, RemovesNone} {
		for _, phase := range phases {
			for _, victim := range []string{"peer", "replacement"} {
				for seed := range uint64(20) {
					m, struck := newModel(seed, removal), false
					if m.replicas == 1 {
						continue
					}
					end, trace := play(t, m, &Policy{}, func(_ int, s *State) {
						if s.Phase != phase || struck {
							return
						}
						p := m.find(PodRef{UID: "uid-2"})
						if victim == "replacement" {
							p = m.find(s.To)
						}
						p.shards, p.leaving, struck = 0, true, true
					})
					if end.Failure == "" || !end.Lost || m.destroyed > 0 {
						t.Fatalf("%s, the %s goes in %s, seed %d: %d destroyed, and the failure is %q\n%s",
							removal, victim, phase, seed, m.destroyed, end.Failure, trace)
					}
				}
			}
		}
	}
}

// An earlier release gave the old pod the lowest cost and lowered the count while that pod still ran.
func TestAVersion1StateResumesAfterItsCountFell(t *testing.T) {
	const stored = `{"version": 1, "pod": {"name": "pod-1", "uid": "uid-1"}, "node": "node1", "phase": %q, "leg": "out",
		"since": "2030-01-01T00:00:00Z", "replicas": 1, "peers": ["uid-1"], "lowered": %t,
		"from": {"name": "pod-1", "uid": "uid-1", "id": "a"}, "to": {"name": "pod-2", "uid": "uid-2", "id": "b"}}`
	for name, test := range map[string]struct {
		phase Phase
		count int
		// taken is the pod that the ReplicaSet has deleted, and left the one that must be there in the end.
		taken, left types.UID
		failure     string
	}{
		"the count has yet to fall":     {Lower, 2, "", "uid-2", ""},
		"it fell, and was not stored":   {Lower, 1, "uid-1", "uid-2", ""},
		"the ReplicaSet took the old":   {Evict, 1, "uid-1", "uid-2", ""},
		"the ReplicaSet took the wrong": {Evict, 1, "uid-2", "uid-1", "pod pod-2 went with what it had taken"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel(0, removesCheapest)
			m.pods, m.made, m.replicas = nil, 0, test.count
			old, replacement := m.create(), m.create()
			old.unready, old.cheap, replacement.unready = "", true, ""
			m.find(PodRef{UID: test.taken}).leaving = true
			text := fmt.Sprintf(stored, test.phase, test.phase == Evict)
			state, err := StateOf(map[string]string{stateAnnotation: text})
			if err != nil {
				t.Fatal(err)
			}
			end, trace := play(t, m, &Policy{}, func(turn int, s *State) {
				if turn == 0 {
					*s = *state
				}
			})
			if len(m.pods) != 1 || m.pods[0].UID != test.left || m.replicas != 1 || end.Failure != test.failure {
				t.Errorf("%d pods, the first %s, and the failure %q\n%s", len(m.pods), m.pods[0].UID, end.Failure, trace)
			}
		})
	}
}

func TestABudgetThatAllowsNothingIsNamedAndNotForced(t *testing.T) {
	for _, policy := range []*Policy{{}, {GateOnly: true}} {
		m := newModel(1, RemovesLast)
		m.blocked = true
		end, trace := play(t, m, policy, func(int, *State) {})
		if m.find(PodRef{UID: "uid-1"}).shards != 2 || m.destroyed > 0 || !strings.Contains(end.Failure, "a budget allows nothing") {
			t.Errorf("the failure is %q\n%s", end.Failure, trace)
		}
	}
}

func TestAGateStartsNoReplacement(t *testing.T) {
	m := newModel(2, RemovesLast)
	count := m.replicas
	end, trace := play(t, m, &Policy{GateOnly: true}, func(int, *State) {
		if m.replicas != count {
			t.Fatal("the count was changed")
		}
	})
	if m.find(PodRef{UID: "uid-1"}).UID != "" || end.Failure != "" || !strings.Contains(trace, "awaiting its successor") {
		t.Errorf("the failure is %q\n%s", end.Failure, trace)
	}
}

func TestAnEvictionThatWasGivenUpBeginsNothing(t *testing.T) {
	m := newModel(3, removesCheapest)
	if _, trace := play(t, m, &Policy{}, func(_ int, s *State) { s.Requested = m.clock }); m.made != m.replicas {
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
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	for text, want := range map[string]string{`{"version": 2, "phase": 7}`: "upgrade kubectl-cp", `{}`: "damaged", ``: "damaged"} {
		if _, err := StateOf(map[string]string{stateAnnotation: text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}
