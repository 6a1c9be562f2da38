package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/test/sim/membership"
)

// task is one step with what it is taken on. It stands in for internal/act.
type task struct {
	*process
	plan.Step
	intent *plan.Intent
	seen   *cluster.Snapshot
	// on is nil for a step whose subject is no host.
	on *host
}

// Do lets a fault strike before the step and after it: a lost request, or a lost reply.
func (p *process) Do(_ context.Context, intent *plan.Intent, step plan.Step, s *cluster.Snapshot) error {
	t := task{process: p, Step: step, intent: intent, seen: s}
	if step.On != nil {
		t.on = p.hostWhere(func(h *host) bool {
			return h.name == step.On.Name || step.On.Backend != nil && h.address == step.On.Backend.Address
		})
	}
	p.tally["step: "+string(step.Action)]++
	p.logf("%s", step.Key())
	if err := p.hazard(withinStep); err != nil {
		return err
	}
	check := t.watch()
	err := t.take()
	p.settle()
	check()
	if err == nil {
		p.pause = 0
	} else {
		p.logf("  %v", err)
	}
	p.spend(time.Second)
	if lost := p.hazard(withinStep); lost != nil {
		return lost
	}
	return err
}

func (t task) take() error {
	switch t.Action {
	case plan.Save, plan.Pull:
		return nil
	case plan.Mark, plan.Unmark, plan.Hold, plan.Release, plan.Hook, plan.Unhook:
		return t.annotate()
	case plan.SetRollout, plan.DeleteMachine, plan.Remediate, plan.Reprieve, plan.SkipDrain, plan.KeepDrain:
		return t.replace()
	case plan.SetCount:
		if t.plane.Replicas != t.intent.Count {
			return apply.Final{Err: errors.New("the count has changed")}
		}
		t.plane.Replicas = t.intent.To
		return nil
	case plan.Admit, plan.Promote, plan.Enable, plan.Withdraw, plan.Disconnect, plan.Forget, plan.Drop:
		return t.changePool()
	case plan.AddLearner, plan.PromoteMember, plan.RemoveMember, plan.MoveLeader, plan.TakeLead:
		return t.changeMembers()
	case plan.Drain, plan.VerifyKubelets, plan.Uncordon, plan.DeleteNode, plan.RepointKubeadm:
		return t.changeObjects()
	}
	return t.changeHost()
}

func (t task) annotate() error {
	switch m := t.on.machine; {
	case m == nil:
		return apply.Final{Err: errors.New("no such Machine")}
	case t.Action == plan.Mark, t.Action == plan.Unmark:
		m.MarkedForDeletion, m.MarkedByUs = t.Action == plan.Mark, t.Action == plan.Mark
	case t.Action == plan.Hold, t.Action == plan.Release:
		m.HasPreDrainHook = t.Action == plan.Hold
	default:
		m.HasPreTerminateHook = t.Action == plan.Hook
	}
	return nil
}

func (t task) changePool() error {
	set := func(state lb.State) func() error {
		return func() error { return t.setBackend(t.on, t.On.Backend.Name, state) }
	}
	record := func(drained bool) func() error {
		return func() error {
			if seen := t.seen.Node(t.on.name); seen == nil || seen.BackendDrained == drained && (drained || !t.intent.Withdrew(*t.On)) {
				return nil
			} else if !t.storeInReach() {
				return errUnreachable
			}
			t.on.editNode(func(n *node) { n.drained = drained })
			return nil
		}
	}
	// A sync believes a drain that a stale Node still shows, and so renews it.
	if seen := t.seen.Node(t.on.name); t.errand && (t.Action == plan.Withdraw || t.Action == plan.Admit && seen.BackendDrained && t.on.cached != t.on.node) {
		t.edited = true
		t.on.editNode(func(n *node) { n.byHand = true })
	}
	switch t.Action {
	case plan.Promote:
		return t.inTurn(set(lb.Up), record(false))
	case plan.Withdraw:
		return t.inTurn(record(true), set(lb.Down))
	case plan.Forget:
		t.on.awaitsSync = true
		return record(false)()
	case plan.Enable:
		return set(lb.Up)()
	case plan.Drop:
		return set(lb.Absent)()
	}
	return set(lb.Down)()
}

// inTurn lets a fault strike between the two halves of a step.
func (t task) inTurn(first, second func() error) error {
	if err := first(); err != nil {
		return err
	}
	if err := t.hazard(withinStep); err != nil {
		return err
	}
	return second()
}

func (t task) changeMembers() error {
	var err error
	members := t.seen.Membership()
	switch seat := t.On.Seat(members); t.Action {
	case plan.AddLearner:
		var m *membership.Member
		if m, err = t.etcd.AddLearner(t.on.peerURL(), t.now); err == nil {
			t.consents[t.intent.ID].members[m.ID] = true
		}
	case plan.PromoteMember:
		err = t.etcd.Promote(seat.ID)
	case plan.RemoveMember:
		err = t.etcd.Remove(seat.ID, t.now)
		if t.errand && t.on != nil { // The repair tells the operator to wipe the host.
			t.edited, t.on.writtenOff = true, true
		}
	case plan.TakeLead:
		err = t.etcd.MoveLeader(seat.ID)
	default:
		heir := plan.Heir(t.seen, members, func(other cluster.MemberStatus) bool {
			return other.ID != seat.ID && !slices.Contains(plan.Names(t.intent.Leaving), other.Host)
		})
		if heir == nil {
			return errors.New("no member that stays is live")
		}
		err = t.etcd.MoveLeader(heir.ID)
	}
	if slices.Contains([]error{membership.ErrUnhealthy, membership.ErrBehind, membership.ErrTooFew}, err) {
		return apply.Pending(err.Error())
	}
	return err
}

func (t task) changeObjects() error {
	switch {
	case !t.apiInReach():
		return errUnreachable
	case t.Action == plan.VerifyKubelets:
		t.require(t.on.stopped || !t.on.joined, "the kubelets are verified while the apiserver on %s runs", t.on.name)
	case t.Action == plan.RepointKubeadm:
		t.kubeadmServers = t.intent.EtcdServers
	case t.Action == plan.DeleteNode:
		t.on.node = nil
		t.on.writtenOff = t.on.writtenOff || t.on.ailment == off // The operator is told to wipe it.
	case t.Action == plan.Uncordon:
		t.on.editNode(func(n *node) { n.cordoned = false })
	default:
		if !t.seen.Node(t.on.name).Cordoned {
			t.on.editNode(func(n *node) { n.cordoned = true })
		}
		if t.now.Before(t.drainBlocked) {
			return apply.Pending("a budget allows no eviction")
		}
	}
	return nil
}

func (t task) changeHost() error {
	h := t.on
	switch {
	case !t.overSSH(h):
		return errUnreachable
	case h.join.stage > 0:
		return apply.Pending("an earlier command still runs on the host")
	case t.On.MachineID != "" && t.On.MachineID != h.machineID:
		t.require(!t.informed(), "%s is sent to a machine that was not confirmed", t.Key())
		return errors.New("it is another machine")
	}
	t.checkHostChange()
	switch t.Action {
	case plan.Join:
		return t.join()
	case plan.SetAside:
		h.leftovers = false
		if t.intent.Kind == plan.ScaleEtcd {
			h.installed, h.runsAs = false, 0
		}
	case plan.StopAPIServer:
		h.stopped = h.joined
	case plan.StartAPIServer:
		if h.stopped {
			h.stopped, h.readyAt = false, t.now.Add(10*time.Second)
		}
	case plan.Repoint:
		if !slices.Equal(h.servers, t.intent.EtcdServers) {
			h.servers, h.readyAt = t.intent.EtcdServers, t.now.Add(10*time.Second)
		}
	case plan.Reset:
		if !t.apiInReach() {
			return errUnreachable
		}
		if h.wipe(); !t.external {
			h.runsAs = 0
		}
		h.token = false
	case plan.InstallEtcd:
		h.installed = true
	case plan.StartEtcd:
		if !h.installed {
			return errors.New("its etcd.service cannot be read")
		}
		if h.runsAs == 0 { // Old data would start as the old member.
			h.runsAs, h.born = t.On.Seat(t.seen.Membership()).ID, t.now
		}
	case plan.RetireEtcd:
		h.installed, h.runsAs = false, 0
	default:
		panic(violation("the model lacks the action " + t.Action))
	}
	return nil
}

func (t task) join() error {
	h := t.on
	if !t.apiInReach() {
		return errUnreachable
	}
	if h.join.operation != t.intent.ID {
		h.token = true
		if err := t.hazard(withinStep); err != nil {
			return err
		}
		h.join = join{operation: t.intent.ID, stage: 1}
		if h.joined || h.leftovers { // kubeadm's own checks.
			h.join.stage, h.join.outcome = 0, "failed"
		}
	}
	for h.join.stage > 0 {
		t.spend(5 * time.Second)
		if err := t.hazard(withinStep); err != nil || !t.overSSH(h) {
			return errUnreachable
		}
	}
	h.token = h.token && !t.apiInReach()
	if h.join.outcome == "failed" {
		t.intent.MarkDone(plan.Step{Action: plan.JoinFailed, Subject: h.name})
		return apply.Final{Err: errJoinFailed}
	} else if h.token {
		return errUnreachable
	}
	return nil
}
