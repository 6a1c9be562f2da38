package scalenodes

import (
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// Rollback removes the hosts whose joins did not finish, and keeps those that have joined. A leaving node is put back
// in service, unless it is past the point of no return: its removal is then finished.
func (p planner) Rollback() []plan.Step {
	why := p.HostsUnknown(p.unfinished)
	if why != "" {
		return plan.WaitForState(why)
	}
	joining := plan.Filter(p.StillConfirmed(p.spec.Joining), p.sameNode)
	leaving := plan.Filter(p.StillConfirmed(p.spec.Leaving), p.sameNode)
	steps := slices.Concat(plan.ForEach(joining, p.rollBackJoin), plan.ForEach(leaving, p.rollBackRemoval))
	return p.UntilBalancerKnown(append(steps, p.restoreClients(leaving, steps)...))
}

func (p planner) rollBackJoin(t plan.Target) []plan.Step {
	joined := p.Done(plan.Join, t.Name)
	failed := p.Done(plan.JoinFailed, t.Name) || p.rollingBackJoin(t)
	switch {
	case p.inCluster(t) && !p.Begun(t, plan.Join): // Someone else has joined it.
		return nil
	case !joined && !failed && p.joinProblem(t) == "": // The join outlived a killed run, and succeeded.
		return []plan.Step{plan.Do(plan.Join, t, "Clean up after the join of %s")}
	case joined && p.Ready(t):
		return plan.WithoutWaits(p.AfterReady(t, false))
	case joined:
		return nil
	case p.halfJoined(t):
		return p.ifSafe(p.teardown(t))
	case t.InPool && (!t.Backend.Enabled || !p.Begun(t, plan.AddDisabled, plan.DrainBackend)):
		return nil // Its backend is as it was.
	}
	return p.GateRollback(p.AfterRemoval(t, t.InPool))
}

func (p planner) rollBackRemoval(t plan.Target) []plan.Step {
	if p.pastReturn(t) {
		return p.ifSafe(slices.Concat(p.teardown(t), p.AfterRemoval(t, false)))
	}
	return p.restore(t)
}

// ifSafe is [plan.State.GateRollback] with the exemption that the steps would have on their way forward.
func (p planner) ifSafe(steps []plan.Step) []plan.Step {
	if len(steps) > 0 && p.leavesEtcdAlone(steps[0]) {
		return steps
	}
	return p.GateRollback(steps)
}

// restore undoes what this operation has done to a leaving node that is not past the point of no return.
func (p planner) restore(t plan.Target) []plan.Step {
	var steps []plan.Step
	if p.Reachable(t) && p.StoppedByUs(t) {
		steps = append(steps, plan.Do(plan.StartAPIServer, t, "Start the apiserver on %s again"))
	}
	cordonedByUs := !t.Cordoned && p.Begun(t, plan.DrainNode, plan.Uncordon) && !p.Done(plan.Uncordon, t.Name)
	if p.node(t) != nil && cordonedByUs {
		steps = append(steps, plan.Do(plan.Uncordon, t, "Uncordon %s"))
	}
	return append(steps, p.BackInService(t, len(steps) > 0)...)
}

// halfJoined is true while a join of ours may have left anything, if only its token.
func (p planner) halfJoined(t plan.Target) bool {
	return p.Begun(t, plan.Join) && (p.inCluster(t) || p.awaitsReset(t))
}

// rollingBackJoin is true once the rollback of a join has begun. It must end before the next attempt.
func (p planner) rollingBackJoin(t plan.Target) bool {
	return p.Begun(t, plan.StopAPIServer, plan.RemoveMember, plan.Reset, plan.DeleteNode, plan.RemoveRole)
}

// pastReturn is true once a leaving node is past the point of no return. That is the removal of its member or, if it
// has no stacked member, the start of its reset.
func (p planner) pastReturn(t plan.Target) bool {
	if t.MemberID != 0 {
		return p.member(t) == nil
	}
	return p.node(t) == nil || p.Begun(t, plan.Reset)
}

// Incomplete lists the hosts that are not as they were before the operation, including those that are done.
func (p planner) Incomplete() string {
	why := p.unknown()
	if why != "" {
		return "too little is known to say what is half done: " + why
	}
	if p.EtcdRestored() { // The record describes another etcd cluster, so no run could finish it.
		return ""
	}
	var facts []string
	for _, t := range p.spec.Joining {
		if p.Done(plan.Join, t.Name) {
			facts = append(facts, t.Name+" has joined"+p.missingStandby(t))
		} else if p.halfJoined(t) {
			facts = append(facts, t.Name+" has half joined")
		}
	}
	for _, t := range p.spec.Leaving {
		switch {
		case !p.inCluster(t):
			facts = append(facts, t.Name+" has left")
		case p.pastReturn(t), p.StoppedByUs(t), len(p.restore(t)) > 0:
			facts = append(facts, t.Name+" has half left")
		case p.missingFromClients(t):
			facts = append(facts, t.Name+" is missing from the nodes' lists of apiservers")
		}
	}
	return strings.Join(facts, "; ")
}
