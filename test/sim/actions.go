package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/test/sim/membership"
)

// task is one step with what it is taken on. It stands in for internal/action.
type task struct {
	*process
	plan.Step
	op    *plan.Operation
	scope plan.Scope
	seen  *cluster.Snapshot
	// on is nil for a step whose subject is not a host.
	on *host
}

// Do lets a fault strike before the step and after it: a lost request, or a lost reply.
func (p *process) Do(_ context.Context, op *plan.Operation, step plan.Step, s *cluster.Snapshot) error {
	t := task{process: p, Step: step, op: op, scope: op.Spec.Scope(), seen: s}
	p.confirm(op, p.oneShot)
	if step.Target != nil {
		t.on = p.hostWhere(func(h *host) bool {
			return h.name == step.Target.Name || step.Target.Backend != nil && h.address == step.Target.Backend.Address
		})
	}
	p.tally["step: "+string(step.Action)]++
	p.logf("%s", step.Key())
	err := p.hazard(withinStep)
	if err != nil {
		return err
	}
	check, checkVIP := t.watch(), t.watchVirtualIP()
	err = t.take()
	p.settle()
	check()
	checkVIP()
	if err == nil {
		p.pause = 0
	} else {
		p.logf("  %v", err)
	}
	p.spend(time.Second)
	lost := p.hazard(withinStep)
	if lost != nil {
		return lost
	}
	return err
}

func (t task) take() error {
	for _, model := range []func() (bool, error){t.maintain, t.upgradeStep, t.takeTurnStep} {
		known, err := model()
		if known {
			return err
		}
	}
	switch t.Action {
	case plan.SaveSnapshot, plan.SaveBackup, plan.PullImages:
		return nil
	case plan.MarkForDeletion, plan.UnmarkForDeletion, plan.AddPreDrainHook, plan.RemovePreDrainHook,
		plan.AddPreTerminateHook, plan.RemovePreTerminateHook:
		return t.annotate()
	case plan.SetRolloutAfter, plan.DeleteMachine, plan.Remediate, plan.CancelRemediation, plan.SkipDrain,
		plan.RestoreDrain:
		return t.replace()
	case plan.SetReplicas:
		replicas := t.Params.(plan.ReplicasParams)
		if t.plane.Replicas != replicas.From {
			return retry.Permanentf("replicas has changed")
		}
		t.plane.Replicas = replicas.To
		return nil
	case plan.AddDisabled, plan.PromoteBackend, plan.EnableBackend, plan.DrainBackend, plan.CloseConnections,
		plan.ClearDrained, plan.RemoveBackend:
		return t.changePool()
	case plan.AddLearner, plan.PromoteLearner, plan.RemoveMember, plan.MoveLeaderFrom, plan.MoveLeaderTo:
		return t.changeMembers()
	case plan.MoveVIP, plan.StopStandby, plan.ResumeVIP, plan.InstallVIP, plan.RemoveVIP, plan.RemoveVIPPeer:
		return t.changeManager()
	case plan.UpdateClients, plan.RestoreClients:
		return t.changeClients()
	case plan.DrainNode, plan.VerifyKubelets, plan.Uncordon, plan.DeleteNode, plan.RemoveRole, plan.SetKubeadmEndpoints:
		return t.changeObjects()
	}
	return t.changeHost()
}

func (t task) annotate() error {
	m := t.on.machine
	switch {
	case m == nil:
		return retry.Permanentf("no such Machine")
	case t.Action == plan.MarkForDeletion, t.Action == plan.UnmarkForDeletion:
		m.MarkedForDeletion, m.MarkedByUs = t.Action == plan.MarkForDeletion, t.Action == plan.MarkForDeletion
	case t.Action == plan.AddPreDrainHook, t.Action == plan.RemovePreDrainHook:
		m.HasPreDrainHook = t.Action == plan.AddPreDrainHook
	default:
		m.HasPreTerminateHook = t.Action == plan.AddPreTerminateHook
	}
	return nil
}

func (t task) changePool() error {
	set := func(state lb.State) func() error {
		return func() error { return t.setBackend(t.on, t.Target.Backend.Name, state) }
	}
	record := func(drained bool) func() error {
		return func() error {
			seen := t.seen.Node(t.on.name)
			if seen == nil || seen.BackendDrained == drained &&
				(drained || !t.op.Status.HasBegun(t.Target.Name, plan.DrainBackend)) {
				return nil
			}
			if !t.storeInReach() {
				return errUnreachable
			}
			t.on.editNode(func(n *node) { n.drained = drained })
			return nil
		}
	}
	// A sync believes a drain that a stale Node still shows, and so renews it.
	seen := t.seen.Node(t.on.name)
	if t.oneShot && (t.Action == plan.DrainBackend ||
		t.Action == plan.AddDisabled && seen.BackendDrained && t.on.cached != t.on.node) {
		t.edits |= editedBackends
		t.on.editNode(func(n *node) { n.drainedByUser = true })
	}
	switch t.Action {
	case plan.PromoteBackend:
		return t.inOrder(set(lb.Up), record(false))
	case plan.DrainBackend:
		return t.inOrder(record(true), set(lb.Down))
	case plan.ClearDrained:
		t.on.awaitsSync = true
		return record(false)()
	case plan.EnableBackend:
		return set(lb.Up)()
	case plan.RemoveBackend:
		return set(lb.Absent)()
	}
	return set(lb.Down)()
}

// inOrder lets a fault strike between the two halves of a step.
func (t task) inOrder(first, second func() error) error {
	err := first()
	if err != nil {
		return err
	}
	err = t.hazard(withinStep)
	if err != nil {
		return err
	}
	return second()
}

func (t task) changeMembers() error {
	var err error
	members := t.seen.Membership()
	member := t.Target.MemberIn(members)
	switch t.Action {
	case plan.AddLearner:
		var m *membership.Member
		m, err = t.etcd.AddLearner(t.on.peerURL(), t.now)
		if err == nil {
			t.consents[t.op.ID].members[m.ID] = true
		}
	case plan.PromoteLearner:
		err = t.etcd.Promote(member.ID)
	case plan.RemoveMember:
		err = t.etcd.Remove(member.ID, t.now)
		if t.oneShot && t.on != nil { // The repair tells the user to wipe the host.
			t.edits |= editedHosts
			t.on.writtenOff = true
		}
	case plan.MoveLeaderTo:
		err = t.etcd.MoveLeader(member.ID)
	default:
		transferee := plan.Transferee(t.seen, append([]plan.Target{*t.Target}, t.scope.Leaving...))
		if transferee == nil {
			return errors.New("no member that stays is healthy")
		}
		err = t.etcd.MoveLeader(transferee.ID)
	}
	if slices.Contains([]error{membership.ErrUnhealthy, membership.ErrBehind, membership.ErrTooFew}, err) {
		return retry.InProgressError(err.Error())
	}
	return err
}

func (t task) changeObjects() error {
	switch {
	case !t.apiInReach():
		return errUnreachable
	case t.Action == plan.VerifyKubelets:
		t.require(t.on.stopped || !t.on.joined, "the kubelets are verified while the apiserver on %s runs", t.on.name)
	case t.Action == plan.SetKubeadmEndpoints:
		t.kubeadmServers = t.Params.(plan.EtcdServersParams).URLs
	case t.Action == plan.DeleteNode, t.Action == plan.RemoveRole:
		t.on.node = nil
		t.on.worker = t.Action == plan.RemoveRole
		t.on.writtenOff = t.on.writtenOff || t.on.failure == off // The user is told to wipe it.
	case t.Action == plan.Uncordon:
		t.on.editNode(func(n *node) { n.cordoned = false })
	default:
		if !t.seen.Node(t.on.name).Cordoned {
			t.on.editNode(func(n *node) { n.cordoned = true })
		}
		if t.now.Before(t.drainBlocked) {
			return retry.InProgressError("a budget allows no eviction")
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
		return retry.InProgressError("an earlier command still runs on the host")
	case t.Target.MachineID != "" && t.Target.MachineID != h.machineID:
		t.require(!t.informed(), "%s is sent to a machine that was not confirmed", t.Key())
		return errors.New("it is another machine")
	}
	t.checkHostChange()
	switch t.Action {
	case plan.Join:
		return t.join()
	case plan.MoveStaleFiles:
		h.staleFiles = false
		if t.scope.OfEtcd {
			h.installed, h.runsAs = false, 0
		}
	case plan.StopAPIServer:
		h.stopped = h.joined
	case plan.StartAPIServer:
		if h.stopped {
			h.stopped, h.readyAt = false, t.now.Add(10*time.Second)
		}
	case plan.SetEtcdServers:
		if !slices.Equal(h.servers, t.Params.(plan.EtcdServersParams).URLs) {
			h.servers, h.readyAt = t.Params.(plan.EtcdServersParams).URLs, t.now.Add(10*time.Second)
		}
	case plan.Reset:
		if !t.apiInReach() {
			return errUnreachable
		}
		h.wipe()
		if !t.external {
			h.runsAs = 0
		}
		h.token = false
	default:
		return t.changeEtcdService()
	}
	return nil
}

func (t task) changeEtcdService() error {
	h := t.on
	switch t.Action {
	case plan.InstallEtcd:
		h.installed = true
	case plan.StartEtcd:
		if !h.installed {
			return errors.New("its etcd.service cannot be read")
		}
		if h.runsAs == 0 { // Old data would start as the old member.
			h.runsAs, h.created = t.Target.MemberIn(t.seen.Membership()).ID, t.now
		}
	case plan.UninstallEtcd:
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
	if h.join.operation != t.op.ID {
		h.token = true
		err := t.hazard(withinStep)
		if err != nil {
			return err
		}
		h.join = join{operation: t.op.ID, stage: 1}
		if h.joined || h.staleFiles { // kubeadm's own checks.
			h.join.stage, h.join.outcome = 0, "failed"
		}
	}
	for h.join.stage > 0 {
		t.spend(5 * time.Second)
		err := t.hazard(withinStep)
		if err != nil || !t.overSSH(h) {
			return errUnreachable
		}
	}
	h.token = h.token && !t.apiInReach()
	if h.join.outcome == "failed" {
		t.op.Status.MarkDone(plan.JoinFailed, h.name)
		return retry.Permanent(errJoinFailed)
	}
	if h.token {
		return errUnreachable
	}
	return nil
}
