package apply_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// model is the World, the Lock and the Clock of a run. Its KubeadmControlPlane controller makes
// one move in each tick, and fails the test if it ever has to choose a victim.
type model struct {
	*scenario.Cluster
	t   *testing.T
	now time.Time
	// record is the intent as the Lease holds it.
	record []byte
	locked bool
	// eager lets the controller move the moment that anything is written.
	eager, frozen bool
	taken         []string
	removed       []string
	// at is called on both sides of every call of the engine's, and fails the call with its error.
	at func(point string) error
}

func newModel(t *testing.T, request scale.Request, lines ...string) *model {
	m := &model{Cluster: scenario.Build(lines...), t: t, now: scenario.Now(), at: func(string) error { return nil }}
	decision, err := scale.Decide(m.Snapshot(), request, health.Options{})
	if err != nil {
		t.Fatal(err)
	}
	m.store(plan.ScaleMachinesIntent(m.Snapshot(), decision, request.MarkOnly))
	return m
}

func (m *model) store(intent *plan.Intent) {
	var err error
	if m.record, err = json.Marshal(intent); err != nil {
		m.t.Fatal(err)
	}
}

// killed is the panic that ends a run as SIGKILL would.
type killed struct{}

func (killed) Error() string { return "killed" }

// start is a new process, which knows only what the record holds.
func (m *model) start(ctx context.Context, how func(*apply.Engine, context.Context, *plan.Intent) error) (err error) {
	defer func() {
		if r := recover(); r == (killed{}) {
			err = killed{}
		} else if r != nil {
			panic(r)
		}
	}()
	intent := &plan.Intent{}
	if err := json.Unmarshal(m.record, intent); err != nil {
		m.t.Fatalf("no record to work from: %v", err)
	}
	m.locked = true
	return how(&apply.Engine{World: m, Lock: m, Clock: m, Plan: func(intent *plan.Intent, s *cluster.Snapshot) (plan.Planner, error) {
		return plan.For(intent, s, health.Options{})
	}}, ctx, intent)
}

func (m *model) run(ctx context.Context) error { return m.start(ctx, (*apply.Engine).Run) }

func (m *model) Now() time.Time { return m.now }

func (m *model) Sleep(_ context.Context, d time.Duration) {
	if m.now = m.now.Add(d); m.now.Sub(scenario.Now()) > time.Hour {
		m.t.Fatalf("still waiting after an hour; steps taken: %v", m.taken)
	}
	m.tick()
}

func (m *model) Observe(context.Context) *cluster.Snapshot {
	_ = m.at("observe")
	return m.Snapshot()
}

func (m *model) Hold(_ context.Context, intent *plan.Intent) error {
	if err := m.at("lock"); err != nil {
		return err
	}
	if intent != nil {
		m.store(intent)
	}
	return nil
}

func (m *model) Release(_ context.Context, finished bool) error {
	if m.locked = false; finished {
		m.record = nil
	}
	return nil
}

func (m *model) Do(_ context.Context, intent *plan.Intent, step plan.Step, _ *cluster.Snapshot) error {
	if err := m.at("before " + step.Key()); err != nil {
		return err
	}
	m.taken = append(m.taken, step.Key())
	if step.Action == plan.SetCount {
		m.ControlPlane.Replicas = intent.To
	} else if machine := m.Host(step.Subject).Machine; step.Action == plan.Mark || step.Action == plan.Unmark {
		machine.MarkedForDeletion, machine.MarkedByUs = step.Action == plan.Mark, step.Action == plan.Mark
	} else {
		machine.HasPreDrainHook = step.Action == plan.Hold
	}
	if m.eager {
		m.settle()
	}
	return m.at("after " + step.Key())
}

func (m *model) find(match func(*cluster.Machine) bool) *scenario.Host {
	// The oldest comes first, which is the worst order when the sick node is a new one.
	if i := slices.IndexFunc(m.Hosts, func(h *scenario.Host) bool { return match(h.Machine) }); i >= 0 {
		return m.Hosts[i]
	}
	return nil
}

func (m *model) tick() {
	leaving, newest := m.find(func(m *cluster.Machine) bool { return m.Deleting }), m.Hosts[len(m.Hosts)-1]
	switch {
	case m.frozen || leaving != nil && leaving.Machine.HasPreDrainHook:
	case leaving != nil:
		m.removed = append(m.removed, leaving.Name)
		if m.Leave(leaving.Name); !m.Quorum() {
			m.t.Fatalf("removing %s lost the quorum", leaving.Name)
		}
	case len(m.Hosts) > m.ControlPlane.Replicas:
		victim := m.find(func(m *cluster.Machine) bool { return m.MarkedForDeletion })
		if victim == nil {
			m.t.Fatalf("the controller chooses a victim of its own, after %v", m.taken)
		}
		victim.Machine.Deleting = true
	case newest.Learner:
		newest.Learner = false
	case len(m.Hosts) < m.ControlPlane.Replicas:
		m.Join(fmt.Sprint("cp", len(m.Hosts)+len(m.removed)+1)).Learner = true
	}
}

// settle lets the controller do all that it can.
func (m *model) settle() {
	for range 20 {
		m.tick()
	}
}

func (m *model) wantNoTraces() {
	m.t.Helper()
	if h := m.find(func(m *cluster.Machine) bool { return m.MarkedForDeletion || m.HasPreDrainHook }); h != nil {
		m.t.Errorf("%s is left as %+v, after %v", h.Name, *h.Machine, m.taken)
	}
	if m.record != nil || m.locked {
		m.t.Errorf("record left: %t, lock held: %t", m.record != nil, m.locked)
	}
}
