package etcdmaint

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

type defragPlanner struct {
	etcd
	spec *DefragSpec
}

func (p defragPlanner) Remaining() ([]plan.Step, error) {
	var steps []plan.Step
	if p.spec.Compact && !p.Done(plan.Compact, "") {
		steps = append(steps, plan.Step{Action: plan.Compact, Title: "Compact etcd's history"})
	}
	for i, m := range p.spec.Members {
		// Once a later member has begun, a new fault on this node is for that member's gates to judge.
		if !slices.ContainsFunc(p.spec.Members[i+1:], p.hasBegun) {
			steps = append(steps, p.defragment(m)...)
		}
	}
	return steps, nil
}

func (p defragPlanner) hasBegun(m DefragMember) bool {
	t := *m.Step.Target
	return p.Begun(t, plan.DrainBackend, plan.MoveVIP, plan.StopAPIServer, plan.StartAPIServer, plan.MoveLeaderFrom) ||
		p.Begun(t, plan.DivertClients) || p.Op.Status.HasBegun(m.Step.Subject, plan.Defragment)
}

// defragment moves a member's clients and its leadership away, defragments it, and puts its node back in service.
func (p defragPlanner) defragment(m DefragMember) []plan.Step {
	t := *m.Step.Target
	leavesBalancer := !t.Unhealthy && p.RestoresBackend(t)
	pending := !p.Done(plan.Defragment, m.Step.Subject)
	var work []plan.Step
	if pending {
		work = slices.Concat(p.moveClients(m, leavesBalancer), p.moveLeader(t), []plan.Step{m.Step})
	}
	if m.StopAPIServer && (pending || !p.Done(plan.StartAPIServer, t.Name)) {
		work = append(work, startAPIServer(t))
	}
	if t.Unhealthy || !leavesBalancer && !m.StopAPIServer {
		return append(work, p.ResumeStandby(t, false)...)
	}
	ready := plan.WaitUntilReady(t, p.apiServerProblem(t))
	return p.Interrupt(plan.Maintenance{Target: t, Pending: pending, Work: work, Recovery: ready})
}

// moveClients ends the connections that outlast the disabling of a backend, if the pause is long enough to matter.
func (p defragPlanner) moveClients(m DefragMember, leavesBalancer bool) []plan.Step {
	t := *m.Step.Target
	member := p.MemberOf(t)
	pauseIsLong := member != nil && expectedPause(*member) >= longPause
	switch {
	case m.StopAPIServer && !p.Done(plan.StopAPIServer, t.Name):
		const title = "Stop the apiserver, the controller manager and the scheduler on %s"
		return []plan.Step{plan.Do(plan.StopAPIServer, t, title)}
	case !m.StopAPIServer && leavesBalancer && pauseIsLong && !p.Done(plan.CloseConnections, t.Name):
		return []plan.Step{plan.Do(plan.CloseConnections, t, "End the load balancer's connections to %s")}
	}
	return nil
}

func (p defragPlanner) moveLeader(t plan.Target) []plan.Step {
	_, healthy := p.Members.Voters()
	leader := p.Members.Leader()
	if leader == nil || leader.ID != t.MemberID || healthy < 2 {
		return nil
	}
	return []plan.Step{plan.MoveLeaderStep(t)}
}

func startAPIServer(t plan.Target) plan.Step {
	return plan.Do(plan.StartAPIServer, t, "Start the apiserver, the controller manager and the scheduler on %s")
}

func (p defragPlanner) apiServerProblem(t plan.Target) string {
	node := p.Node(t.Name)
	switch {
	case node == nil:
		return "it cannot be read"
	case p.Ready(t):
		return ""
	}
	return cmp.Or(node.APIServer.Probe.Cause, "it is not ready")
}

// Gate never holds up a step that puts a node back. The steps that prepare for a pause are judged as the pause is.
func (p defragPlanner) Gate(step plan.Step) error {
	switch {
	case step.Action == plan.Compact:
		return p.checkSameQuorum()
	case step.Has(plan.PausesMember | plan.DisablesBackend | plan.StopsAPIServer | plan.MovesLeader | plan.MovesVIP):
		return cmp.Or(p.checkSameQuorum(), p.GateMemberPause(), p.CheckEffects(step))
	}
	return p.CheckEffects(step)
}

func (p defragPlanner) Rollback() []plan.Step {
	var steps []plan.Step
	for _, m := range p.spec.Members {
		t := *m.Step.Target
		if p.StoppedByUs(t) {
			steps = append(steps, startAPIServer(t))
		}
		steps = append(steps, p.EndInterruption(t, p.StoppedByUs(t))...)
	}
	return steps
}

func (p defragPlanner) Incomplete() string {
	var facts []string
	for _, m := range p.spec.Members {
		t := *m.Step.Target
		if p.DisabledByUs(t) && !p.BackendEnabled(t) {
			promote := p.Hints.CommandLine("lb promote", t.Name)
			facts = append(facts, t.Name+" is out of the load balancer until you run "+promote)
		}
	}
	return strings.Join(facts, "; ")
}
