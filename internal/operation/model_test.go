package operation_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/operationtest"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// model is the Observer, the Executor, the Store and the Clock of a run. Its KubeadmControlPlane controller makes
// one move in each tick, and fails the test if it ever has to choose a victim.
type model struct {
	*scenario.Cluster
	t   *testing.T
	now time.Time
	operationtest.Store
	request scale.Request
	locked  bool
	// eager lets the controller move the moment that anything is written.
	eager, frozen bool
	taken         []string
	removed       []string
	// at is called on both sides of every call of the engine's, and fails the call with its error.
	at func(point string) error
}

func newModel(t *testing.T, request scale.Request, lines ...string) *model {
	return &model{Cluster: scenario.Build(lines...), t: t, request: request, now: scenario.Now(),
		at: func(string) error {
			return nil
		}}
}

func (m *model) decide(_ context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
	decision, err := scale.Decide(s, m.request, health.Options{})
	if err != nil {
		return nil, err
	}
	return machines.Scale(s, decision, false)
}

func (m *model) runner() *operation.Runner {
	return &operation.Runner{
		Observer: m, Executor: m, Clock: m, Prompter: operationtest.Prompter{}, Hints: operationtest.Hints,
		Lease: func() store.Exclusive { return m },
	}
}

// killed is the panic that ends a run as SIGKILL would.
type killed struct{}

func (killed) Error() string { return "killed" }

// start is a new process, which knows only what the record holds.
func (m *model) start(ctx context.Context, request operation.Request) (result operation.Result) {
	defer func() {
		value := recover()
		if value == (killed{}) {
			result.Err, m.locked = killed{}, false
		} else if value != nil {
			panic(value)
		}
	}()
	request.Decide = m.decide
	return m.runner().Run(ctx, request)
}

func (m *model) run(ctx context.Context) error { return m.start(ctx, operation.Request{}).Err }

func (*model) HandoverTime() time.Duration { return 0 }

func (m *model) Now() time.Time { return m.now }

func (m *model) Sleep(_ context.Context, d time.Duration) {
	m.now = m.now.Add(d)
	if m.now.Sub(scenario.Now()) > time.Hour {
		m.t.Fatalf("still waiting after an hour; steps taken: %v", m.taken)
	}
	m.tick()
}

func (m *model) Observe(context.Context, operation.View) *cluster.Snapshot {
	if m.locked {
		_ = m.at("observe")
	}
	return m.Snapshot()
}

func (m *model) Acquire(ctx context.Context, seen store.State, record *store.Record) (store.Lock, error) {
	_, err := m.Store.Acquire(ctx, seen, record)
	m.locked = err == nil
	return m, err
}

func (m *model) Save(ctx context.Context, op *plan.Operation) error {
	err := m.at("lock")
	if err != nil {
		return err
	}
	return m.Store.Save(ctx, op)
}

func (m *model) Release(ctx context.Context, finished bool) error {
	m.locked = false
	return m.Store.Release(ctx, finished)
}

func (m *model) Do(_ context.Context, _ *plan.Operation, step plan.Step, _ *cluster.Snapshot) error {
	err := m.at("before " + step.Key())
	if err != nil {
		return err
	}
	m.taken = append(m.taken, step.Key())
	switch step.Action {
	case plan.SetReplicas:
		m.ControlPlane.Replicas = step.Params.(plan.ReplicasParams).To
	case plan.MarkForDeletion, plan.UnmarkForDeletion:
		machine := m.Host(step.Subject).Machine
		machine.MarkedForDeletion = step.Action == plan.MarkForDeletion
		machine.MarkedByUs = machine.MarkedForDeletion
	default:
		m.Host(step.Subject).Machine.HasPreDrainHook = step.Action == plan.AddPreDrainHook
	}
	if m.eager {
		m.settle()
	}
	return m.at("after " + step.Key())
}

func (m *model) find(match func(*cluster.Machine) bool) *scenario.Host {
	// The oldest comes first, which is the worst order when the unhealthy node is a new one.
	i := slices.IndexFunc(m.Hosts, func(h *scenario.Host) bool { return match(h.Machine) })
	if i >= 0 {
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
		m.Leave(leaving.Name)
		if !m.Quorum() {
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
	h := m.find(func(m *cluster.Machine) bool { return m.MarkedForDeletion || m.HasPreDrainHook })
	if h != nil {
		m.t.Errorf("%s is left as %+v, after %v", h.Name, *h.Machine, m.taken)
	}
	if m.Text != "" || m.locked {
		m.t.Errorf("record left: %t, lock held: %t", m.Text != "", m.locked)
	}
}
