package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/operationtest"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/workers"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// machineSet is a group of workers and its controller, as the Runner's Observer, Executor and Clock.
type machineSet struct {
	*world
	cluster.Group
	healthy *cluster.Snapshot
	stored  operationtest.Store
	stop    context.CancelCauseFunc
	// count is what it is to end at, and least the fewest that may be available.
	count, least int
	// outdated holds the UIDs of the Machines that rollout.after has the controller replace.
	outdated []string
	// stalled keeps new Machines from becoming available.
	stalled bool
}

func (m *machineSet) add(age time.Duration, available bool) {
	name := m.unique(map[bool]string{true: "old", false: "young"}[age > 24*time.Hour])
	m.Machines = append(m.Machines, cluster.Machine{
		Name: name, UID: name, Created: m.now.Add(-age), Available: available,
	})
}

func (m *machineSet) having(match func(cluster.Machine) bool) int {
	return len(slices.DeleteFunc(slices.Clone(m.Machines),
		func(machine cluster.Machine) bool { return !match(machine) }))
}

// control is a move of the controller, which counts Machines that are being deleted, and takes those first.
func (m *machineSet) control() {
	m.now, m.Obstacle = m.now.Add(2*time.Second), cluster.Obstacle{}
	m.Machines = slices.DeleteFunc(m.Machines, func(machine cluster.Machine) bool {
		return machine.Deleting && m.oneIn(3)
	})
	for i := range m.Machines {
		m.Machines[i].Available = m.Machines[i].Available || !m.stalled && m.oneIn(3)
	}
	for len(m.Machines) < m.Replicas {
		m.add(0, false)
		m.Machines[len(m.Machines)-1].Name += "-new"
	}
	if m.roll() {
		return
	}
	order := m.random.Perm(len(m.Machines))
	rank := func(i int) int {
		return slices.Index([]bool{m.Machines[i].Deleting, m.Machines[i].MarkedForDeletion, !m.Machines[i].Available,
			true}, true)
	}
	slices.SortStableFunc(order, func(a, b int) int { return rank(a) - rank(b) })
	for _, i := range order[:len(m.Machines)-m.Replicas] {
		m.delete(&m.Machines[i])
	}
}

// roll is a MachineDeployment's move under a maxSurge of 1. It reports whether a rollout is under way.
func (m *machineSet) roll() bool {
	isOutdated := func(machine cluster.Machine) bool { return slices.Contains(m.outdated, machine.UID) }
	next := slices.IndexFunc(m.Machines, isOutdated)
	if next < 0 {
		return false
	}
	m.Obstacle = cluster.Obstacle{Message: "a rollout is under way"}
	if len(m.Machines) == m.Replicas {
		m.add(0, false)
		m.Machines[len(m.Machines)-1].Name += "-new"
	}
	if m.having(func(machine cluster.Machine) bool { return machine.Available && !machine.Deleting }) > m.Replicas {
		m.delete(&m.Machines[next])
	}
	return true
}

func (m *machineSet) delete(machine *cluster.Machine) {
	machine.Deleting = true
	m.require(m.edited(editedReplicas) || strings.HasPrefix(machine.Name, "old") ||
		strings.HasSuffix(machine.Name, "-new"), "%s is deleted, and has not expired", machine.Name)
	m.require(m.edited(editedReplicas) ||
		m.having(func(other cluster.Machine) bool { return other.Available && !other.Deleting }) >= m.least,
		"deleting %s leaves too few available", machine.Name)
}

func (m *machineSet) strike() error {
	if m.oneIn(3) {
		m.control()
	}
	if m.faultsLeft == 0 || !m.oneIn(12) {
		return nil
	}
	m.faultsLeft--
	fault := pick(m.world, []string{"crash", "crash", "signal", "lost call", "stalled", "scaled"})
	m.logf("! %s", fault)
	switch fault {
	case "crash":
		panic(errKilled)
	case "signal":
		m.stop(errors.New("interrupted"))
	case "lost call":
		return errUnreachable
	case "stalled":
		m.stalled = true
	default: // To a count that cannot be taken for ours.
		if m.Field.GitOps != "" { // The old Machines would then wait for the new ones to expire.
			break
		}
		m.count = m.Replicas + 4
		m.Replicas, m.edits = m.count, editedReplicas
	}
	return nil
}

func (m *machineSet) Observe(context.Context, operation.View) *cluster.Snapshot {
	s, group := *m.healthy, m.Group
	group.Machines = slices.Clone(group.Machines)
	s.Time, s.Groups = m.now, []cluster.Group{group}
	_ = m.strike()
	return &s
}

func (m *machineSet) Do(_ context.Context, _ *plan.Operation, step plan.Step, _ *cluster.Snapshot) error {
	err := m.strike()
	if err != nil {
		return err
	}
	m.logf("%s, count %d", step.Key(), m.Replicas)
	switch step.Action {
	case plan.SetRolloutAfter:
		after := step.Params.(plan.RolloutParams).After
		if after.After(m.Rollout.NewestSet) {
			m.Rollout = &cluster.Rollout{After: after, NewestSet: m.now}
			for _, machine := range m.Machines {
				m.outdated = append(m.outdated, machine.UID)
			}
		}
	case plan.StartSurge, plan.FinishSurge, plan.CancelSurge:
		replicas := step.Params.(plan.ReplicasParams)
		m.require(m.Scaler == "", "it races for replicas")
		if m.Replicas != replicas.From {
			return retry.Permanentf("replicas has changed")
		}
		m.Replicas, m.Obstacle = replicas.To, cluster.Obstacle{
			Reason: cluster.ReconcilePending, Message: "not yet observed",
		}
	default:
		machine := m.Machine(step.Target.MachineUID)
		switch {
		case machine == nil:
			return retry.Permanentf("no such Machine")
		case step.Action == plan.DeleteMachine:
			m.delete(machine)
		default:
			machine.MarkedForDeletion, machine.MarkedByUs = step.Action == plan.MarkForDeletion,
				step.Action == plan.MarkForDeletion
		}
	}
	return m.strike()
}

func (*machineSet) HandoverTime() time.Duration { return 0 }

func (m *machineSet) Now() time.Time { return m.now }

func (m *machineSet) Sleep(context.Context, time.Duration) {
	m.control()
	if m.stalled {
		m.now = m.now.Add(20 * time.Second)
	}
}

// tick finishes or aborts the unfinished replacement, or else begins the next.
func (m *machineSet) tick(policy rollout.Policy, abort bool) {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	m.stop = stop
	decide := func(s *cluster.Snapshot) (*plan.Operation, error) {
		verdicts := rollout.Decide([]rollout.ClusterMachines{rollout.MachinesOf(s, "", health.Options{})}, policy,
			m.now)
		batch := plan.Filter(verdicts, func(v rollout.Verdict) bool { return v.Batch == 1 })
		if len(batch) == 0 {
			return nil, plan.NothingToDo("none is due")
		}
		return workers.Replace(s, batch), nil
	}
	runner := &operation.Runner{
		Observer: m,
		Executor: m,
		Prompter: operationtest.Prompter{},
		Clock:    m,
		Lease:    func() store.Exclusive { return &m.stored },
		Hints:    operationtest.Hints,
	}
	request := command{words: m.command.words, decide: decide, abort: abort}.request()
	var result operation.Result
	err := untilKilled(func() error { result = runner.Run(ctx, request); return result.Err })
	m.logf("abort %t: %v", abort, err)
	if result.Status == operation.Refused && m.stored.Text != "" && m.edited(editedReplicas) && !abort {
		m.tick(policy, true) // The record no longer fits the group, and the hint says to abort it.
	}
}

func TestWorkerSeeds(t *testing.T) {
	healthy := scenario.Build("capi 1").Snapshot()
	for seed := *first; seed < *first+*seeds/10+1 && !t.Failed(); seed++ {
		m := &machineSet{
			world: &world{random: rand.New(rand.NewPCG(seed, 1)), now: healthy.Time, tracing: true}, healthy: healthy,
		}
		func() {
			defer func() {
				r := recover()
				if r != nil {
					t.Errorf("seed %d: %v\n%s", seed, r, strings.Join(m.trace, "\n"))
				}
			}()
			m.playWorkers()
		}()
	}
}

func (m *machineSet) playWorkers() {
	m.Group = cluster.Group{Kind: cluster.KindMachineSet, UID: "set", Replicas: 1 + m.random.IntN(5)}
	for i, old := 0, 1+m.random.IntN(3); i < m.Replicas; i++ {
		m.add(map[bool]time.Duration{true: 9000 * time.Hour, false: time.Hour}[i < old], true)
	}
	policy := rollout.Policy{MaxAge: 8000 * time.Hour, MaxInFlight: 1 + m.random.IntN(2)}
	m.count, m.least, m.faultsLeft = m.Replicas, m.Replicas, m.random.IntN(5)
	if m.oneIn(4) {
		m.Scaler, m.least = "the autoscaler", max(m.Replicas-policy.MaxInFlight, 1)
		m.Kind, m.Rollout = cluster.KindMachineDeployment, &cluster.Rollout{NewestSet: m.now.Add(-9001 * time.Hour)}
		allExpired := strings.HasPrefix(m.Machines[len(m.Machines)-1].Name, "old")
		if allExpired && m.oneIn(2) {
			m.Scaler, m.Field.GitOps, m.least = "Flux", "Flux", m.Replicas
		}
	}
	m.runRounds(policy)
}

func (m *machineSet) runRounds(policy rollout.Policy) {
	for round := range 10 {
		if round == 4 {
			m.faultsLeft, m.stalled = 0, false
		}
		m.tick(policy, round < 4 && m.oneIn(5))
		for range pick(m.world, []int{1, 40}) + 40*min(round/4, 1) {
			m.control()
		}
	}
	left := fmt.Sprintf("count %d, %d expired, %d marked, record %t", m.Replicas,
		m.having(func(machine cluster.Machine) bool { return strings.HasPrefix(machine.Name, "old") }),
		m.having(func(machine cluster.Machine) bool { return machine.MarkedForDeletion }), m.stored.Text != "")
	m.require(left == fmt.Sprintf("count %d, 0 expired, 0 marked, record false", m.count),
		"it ends with %s, and replicas is to be %d", left, m.count)
}
