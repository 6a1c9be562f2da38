package scaleetcd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	// maxLearnerLag is how many entries a learner may seem to trail by, since members respond at different moments.
	maxLearnerLag = 1000
	// catchUpTimeout allows for a learner that has to fetch a large database.
	catchUpTimeout = 3 * plan.HealthTimeout
)

type planner struct {
	*plan.State
	spec *Spec
}

// Remaining restarts each apiserver once: after the new members vote, and before healthy ones leave.
// Even an unhealthy host's member leaves after the restarts if it votes, since the apiservers may depend on it.
func (p planner) Remaining() ([]plan.Step, error) {
	why := p.unknown()
	if why != "" {
		return plan.WaitForState(why), nil
	}
	err := cmp.Or(p.CheckSameHosts(), p.GateSameMembers(), p.CheckSameBalancer())
	if err != nil {
		return nil, err
	}
	down, voting := p.SplitLeaving()
	steps := slices.Concat(
		p.SnapshotFirst(p.spec.SaveSnapshot),
		plan.ForEach(down, p.leave),
		plan.ForEach(p.spec.Joining, p.join),
		p.updateClients(),
		plan.ForEach(voting, p.leave),
		plan.ForEach(p.spec.Leaving, p.awaitLostHost),
	)
	problem := cmp.Or(plan.Problem(p.blockers(plan.Step{})), p.LapsedLease())
	return plan.ThenVerify(steps, "Verify that the members and apiservers are healthy", problem), nil
}

func (p planner) join(t plan.Target) []plan.Step {
	member := p.MemberOf(t)
	if member != nil && !member.Learner {
		return nil
	}
	steps := p.ClearStaleFiles(t)
	// The data of a learner that has been removed would never start as another member.
	hasStaleData := member == nil && p.Begun(t, plan.StartEtcd, plan.UninstallEtcd)
	mayBeInstalled := !p.Done(plan.UninstallEtcd, t.Name) && (!p.Reachable(t) || p.HostOf(t).EtcdService != nil)
	if hasStaleData && mayBeInstalled {
		steps = append(steps, p.uninstall(t))
	}
	if hasStaleData || !p.Done(plan.InstallEtcd, t.Name) {
		steps = append(steps, plan.Do(plan.InstallEtcd, t, "Set etcd up on %s, like its peers"))
	}
	if member == nil {
		steps = append(steps, plan.Do(plan.AddLearner, t, "Add %s as a learner").Within(plan.ReconfigureTimeout))
	}
	if hasStaleData || !p.Done(plan.StartEtcd, t.Name) {
		steps = append(steps, plan.Do(plan.StartEtcd, t, "Start etcd on %s"))
	}
	promote := plan.Do(plan.PromoteLearner, t, "Promote %s to a voter, once it has caught up").Within(catchUpTimeout)
	return slices.Concat(steps, p.awaitCatchUp(t), []plan.Step{promote})
}

// awaitCatchUp is needed because etcd promotes a learner that has nine tenths of the log,
// even one that was partitioned long ago.
func (p planner) awaitCatchUp(t plan.Target) []plan.Step {
	learner, leader := p.MemberOf(t), p.Members.Leader()
	if leader == nil || learner == nil || !learner.Responded() {
		return nil
	}
	if learner.Endpoint.CommitIndex+maxLearnerLag >= leader.Endpoint.CommitIndex {
		return nil
	}
	lag := fmt.Sprintf("it is %d updates behind the leader", leader.Endpoint.CommitIndex-learner.Endpoint.CommitIndex)
	return []plan.Step{plan.WaitOn("synced", t, "Wait until %s has caught up", lag).Within(catchUpTimeout)}
}

// updateClients gives the new list of members to each apiserver in turn, and then to kubeadm.
func (p planner) updateClients() []plan.Step {
	params := plan.EtcdServersParams{URLs: p.spec.EtcdServers}
	hasBegun := func(t plan.Target) bool {
		return p.Begun(t, plan.DivertClients, plan.DrainBackend, plan.MoveVIP, plan.SetEtcdServers)
	}
	var steps []plan.Step
	for i, t := range p.spec.Restarting {
		node := p.Node(t.Name)
		restarted := p.Done(plan.SetEtcdServers, t.Name) && (node == nil || sameSet(node.EtcdServers, params.URLs))
		if restarted && slices.ContainsFunc(p.spec.Restarting[i+1:], hasBegun) {
			continue // A new fault on this node is for the gates of the later steps to judge.
		}
		restart := plan.Maintenance{
			Target:   t,
			Pending:  !restarted,
			Recovery: plan.WaitOn("healthy", t, "Wait until %s is healthy", p.ProblemOf(t.Name)),
		}
		if !restarted {
			const title = "Restart the apiserver on %s with the new --etcd-servers"
			restart.Work = []plan.Step{plan.Do(plan.SetEtcdServers, t, title).With(params)}
		}
		steps = append(steps, p.Interrupt(restart)...)
	}
	if !p.Done(plan.SetKubeadmEndpoints, "") {
		const title = "List the members in kubeadm's configuration"
		steps = append(steps, plan.Step{Action: plan.SetKubeadmEndpoints, Title: title, Params: params})
	}
	return steps
}

func (p planner) leave(t plan.Target) []plan.Step {
	steps := p.MemberRemoval(t, t.MemberID != 0)
	if p.Reachable(t) && p.HostOf(t).EtcdService != nil {
		steps = append(steps, p.uninstall(t))
	}
	return steps
}

// uninstall comes after the member has left a list that a quorum has confirmed. A learner that is rolled back never
// keeps its data. A leaving member keeps it while a member that stays is down, since it may yet be needed.
func (p planner) uninstall(t plan.Target) plan.Step {
	isDown := func(staying plan.Target) bool {
		member := p.MemberOf(staying)
		return member == nil || !member.IsHealthyVoter()
	}
	keepData := t.MemberID != 0 && (!p.spec.DeleteData || slices.ContainsFunc(p.spec.Staying, isDown))
	title := "Stop etcd on %s, and delete its data and keys"
	if keepData {
		title = "Stop etcd on %s, and delete its keys but not its data"
	}
	return plan.Do(plan.UninstallEtcd, t, title).With(plan.WipeParams{KeepData: keepData})
}

// awaitLostHost waits for a leaving host that the plan promised to clean up, and that has since stopped responding.
func (p planner) awaitLostHost(t plan.Target) []plan.Step {
	if !wasReachable(t) || p.Reachable(t) || p.Done(plan.UninstallEtcd, t.Name) {
		return nil
	}
	const why = "it does not answer over SSH, and still holds etcd's data and keys"
	return []plan.Step{plan.WaitOn("returned", t, "Wait until %s answers again", why).Within(plan.ReconfigureTimeout)}
}

// wasReachable reports whether the host could be read when the operation was confirmed.
func wasReachable(t plan.Target) bool { return t.MachineID != "" }

func (p planner) NextSteps() []string {
	var warnings []string
	for _, t := range p.spec.Leaving {
		if !wasReachable(t) && !p.Done(plan.UninstallEtcd, t.Name) {
			warnings = append(warnings, t.Name+" did not answer, and still holds etcd's data and keys. "+
				"If it returns, run systemctl disable --now etcd there, and delete them.")
		}
	}
	return append(warnings, p.Op.NextSteps...)
}

func (p planner) Gate(step plan.Step) error {
	why := p.unknown()
	if why != "" {
		return p.RefuseUnknown(why)
	}
	err := plan.GateHealth(p.blockers(step))
	// Every other apiserver is healthy by now, or on a dead host whose member is leaving. In that case the last
	// ready one has to restart all the same, and the plan has warned of the outage.
	if err != nil || step.Has(plan.RestartsAPIServer) {
		return err
	}
	return p.CheckEffects(step)
}

// blockers leaves out the faults that the step is there to fix. A host's member and its apiserver are
// separate roles, so being a target in one excuses no fault of the other.
func (p planner) blockers(step plan.Step) []health.Finding {
	stepIsOnNode := step.Action == plan.Wait || step.Has(plan.RestartsAPIServer|plan.ChangesBackend|plan.MovesVIP)
	return slices.DeleteFunc(p.Report.Blockers(), func(f health.Finding) bool {
		ofMember := f.Component() == health.ComponentEtcd
		ofStep := step.Target != nil && step.Target.Name == f.Subject && ofMember != stepIsOnNode
		ofLeaving := slices.ContainsFunc(p.spec.Leaving, func(t plan.Target) bool {
			return t.Name == f.Subject && (t.Unhealthy || ofMember || p.Node(t.Name) == nil)
		})
		return f.Check == health.CheckEtcdServers || ofStep || ofLeaving
	})
}

// Rollback removes our learners, puts the nodes back in service, and cleans the hosts whose members are gone.
func (p planner) Rollback() []plan.Step {
	why := p.HostsUnknown(p.unfinished)
	if why != "" {
		return plan.WaitForState(why)
	}
	var steps []plan.Step
	for _, t := range p.StillConfirmed(p.spec.Joining) {
		member := p.MemberOf(t)
		onlyInstalled := member == nil && p.Begun(t, plan.InstallEtcd, plan.UninstallEtcd)
		ourLearner := member != nil && member.Learner && p.Begun(t, plan.AddLearner)
		if onlyInstalled || ourLearner {
			steps = append(steps, p.GateRollback(p.leave(t))...)
		}
	}
	for _, t := range p.StillConfirmed(p.spec.Restarting) {
		steps = append(steps, p.EndInterruption(t, false)...)
	}
	for _, t := range p.StillConfirmed(p.spec.Leaving) {
		if p.MemberOf(t) == nil {
			steps = append(steps, p.leave(t)...)
		}
	}
	return p.UntilBalancerKnown(steps)
}

func (p planner) Incomplete() string {
	why := p.unknown()
	if why != "" {
		return "too little is known to say what is half done: " + why
	}
	if p.EtcdRestored() {
		return ""
	}
	var facts []string
	for _, t := range p.spec.Joining {
		if p.MemberOf(t) != nil && p.Begun(t, plan.AddLearner) {
			facts = append(facts, t.Name+" has joined")
		}
	}
	for _, t := range p.spec.Restarting {
		if p.Done(plan.SetEtcdServers, t.Name) {
			facts = append(facts, "the apiserver on "+t.Name+" has the new list of members")
		}
		if p.DisabledByUs(t) && p.UsesBalancer(t) && !p.BackendEnabled(t) {
			facts = append(facts, t.Name+" is out of the load balancer")
		}
	}
	for _, t := range p.spec.Leaving {
		switch {
		case p.MemberOf(t) != nil:
		case p.Done(plan.UninstallEtcd, t.Name):
			facts = append(facts, t.Name+" has left")
		default:
			facts = append(facts, t.Name+" has left, and its host still holds etcd's data and keys")
		}
	}
	return strings.Join(facts, "; ")
}

// unfinished is true while the target's host still needs work.
func (p planner) unfinished(t plan.Target) bool {
	hadEtcd := t.MemberID != 0 || p.Begun(t, plan.InstallEtcd, plan.UninstallEtcd)
	return p.MemberOf(t) != nil || hadEtcd && !p.Done(plan.UninstallEtcd, t.Name)
}

func (p planner) unknown() string { return cmp.Or(p.HostsUnknown(p.unfinished), p.BalancerUnknown()) }
