package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// PrepareTurns binds a new operation to the load balancer if it needs one, and notes what its turns cost.
func (o *Operation) PrepareTurns(s *State, turns []Turn) {
	var interrupted, rebooted []Target
	outage := false
	for _, turn := range turns {
		outage = outage || s.InterruptsAPI(turn)
		if turn.Has(RestartsHost) {
			rebooted = append(rebooted, turn.Target)
		}
		if s.leavesEndpoint(turn) && s.Node(turn.Target.Name) != nil {
			interrupted = append(interrupted, turn.Target)
		}
	}
	if len(s.Nodes) > 1 && len(interrupted) > 0 {
		o.UseLoadBalancer(s.Snapshot, true)
	}
	moving := Filter(rebooted, func(t Target) bool { return hasStandby(s.Snapshot, t) })
	if len(interrupted) > 0 {
		o.NoteVIP(s.Snapshot, moving, interrupted)
	}
	o.InterruptsAPI = outage
	if outage {
		o.AddNote(s.outageNote(len(rebooted) > 0))
	}
}

func (s *State) outageNote(reboots bool) string {
	length := "for some seconds at each restart"
	if reboots {
		length = "for as long as each reboot takes"
	}
	voters, _ := s.Members.Voters()
	cause := "There is only one control-plane node"
	if len(s.Nodes) > 1 {
		cause = fmt.Sprintf("etcd needs all of its %d voters", voters)
	}
	if len(s.Nodes) > 1 && voters == 1 {
		cause = "etcd has only one voter"
	}
	return cause + ", so the API is down " + length + "."
}

// GateTurns is the gate of an operation that is made of turns. It never holds up a step that puts a host back.
func (s *State) GateTurns(step Step, turns []Turn) error {
	isOwn := func(turn Turn) bool { return step.Target != nil && turn.Target.Name == step.Target.Name }
	i := slices.IndexFunc(turns, isOwn)
	if i < 0 {
		return s.CheckEffects(step)
	}
	turn := turns[i]
	ahead := s.NotDone(turn.steps())
	if len(ahead) == 0 || step.Action == Wait || step.Action == StartAPIServer || s.mayBeDown(turn) {
		return s.CheckEffects(step)
	}
	err := cmp.Or(GateHealth(s.turnBlockers(turn.Target)), s.gateOutage(turn))
	// What prepares for the work is not done for work that would be refused.
	for _, work := range ahead {
		err = cmp.Or(err, s.GateQuorum(work), s.GateAPIServers(work))
	}
	isServing := func(n cluster.Node) bool { return n.APIServer.Probe.OK() }
	if step.Has(DisablesBackend) && !slices.ContainsFunc(s.Nodes, isServing) {
		return err
	}
	return cmp.Or(err, s.CheckEffects(step))
}

// gateOutage refuses a turn that would take the API down only because the cluster has shrunk since it was confirmed.
func (s *State) gateOutage(turn Turn) error {
	if s.Op.InterruptsAPI || len(s.Members.Members) == 0 && len(s.Nodes) > 1 || !s.InterruptsAPI(turn) {
		return nil
	}
	return Refuse("To confirm a new plan, run the command with --abort, and then again.",
		"the turn of %s would take the API down, which the confirmed plan did not say", turn.Target.Name)
}

// turnBlockers returns the faults that forbid the target's turn. That of an unhealthy host may be their repair, so
// only the gates of its effects apply. Once a turn has begun, it explains whatever is not another host's own fault.
func (s *State) turnBlockers(t Target) []health.Finding {
	interrupted := s.Begun(t, DrainBackend, MoveVIP, StopAPIServer, StartAPIServer)
	return Filter(s.Report.Blockers(t.Name), func(f health.Finding) bool {
		isOfHost := s.Node(f.Subject) != nil || s.Members.OnHost(f.Subject) != nil
		return f.Check == health.CheckInventory || !t.Unhealthy && (isOfHost || !interrupted)
	})
}

// gateMemberRestart keeps a quorum while the target's member restarts. With fewer than three voters there is none
// to keep, and the plan has said so. The others must then be healthy, so that it returns with this one.
func (s *State) gateMemberRestart(t Target) error {
	member := s.MemberOf(t)
	voters, healthy := s.Members.Voters()
	switch {
	case t.MemberID == 0:
		return nil
	case member == nil || member.Endpoint == nil || member.Endpoint.Answer.State == cluster.Unknown:
		return Refuse("See why: "+s.Hints.CommandLine("health"),
			"cannot confirm that etcd keeps its quorum without %s", t.Name)
	case !member.IsHealthyVoter(), voters < 3 && healthy == voters:
		return nil
	}
	return cmp.Or(s.gateMemberStop(t), s.gateEtcdServers(t))
}

// UndoTurns is the rollback of turns. It puts each host back in service, and leaves its work as far as it has come.
func (s *State) UndoTurns(turns []Turn) []Step {
	open := Filter(turns, func(turn Turn) bool {
		t := turn.Target
		return s.TurnBegun(t) && !s.TurnEnded(t) && !s.staysOut(turn)
	})
	return append(ForEach(open, s.undoTurn), ForEach(open, s.awaitNode)...)
}

// awaitNode is for a kubelet that knows only its own apiserver, and so was silent for as long as that was down.
func (s *State) awaitNode(turn Turn) []Step {
	t, node := turn.Target, s.Node(turn.Target.Name)
	if node == nil || node.NotReady == "" || t.Unhealthy || !s.Ready(t) || !s.Begun(t, StartAPIServer) {
		return nil
	}
	return []Step{WaitOn("node", t, "Wait until the Node %s is Ready again", node.NotReady).AsOptional()}
}

// staysOut is true for a host that has been told to restart, and has not been seen to be back. Whatever put it back
// now could be overtaken by its shutdown. Only an abort, after which no run would do that, does what it can.
func (s *State) staysOut(turn Turn) bool {
	if s.Op.Status.Aborted || !s.mayBeDown(turn) {
		return false
	}
	t := turn.Target
	isBack := len(s.NotDone(turn.Work)) == 0 && !t.Worker && s.TurnProblem(turn) == ""
	return !isBack && !s.Done(VerifyNode, t.Name)
}

func (s *State) undoTurn(turn Turn) []Step {
	t := turn.Target
	if !t.Worker && len(s.StillConfirmed([]Target{t})) == 0 {
		return nil
	}
	var steps []Step
	if t.Worker || s.Reachable(t) {
		steps = slices.Clone(turn.Undo)
	}
	if s.Reachable(t) && s.StoppedByUs(t) {
		steps = append(steps, startStep(t))
	}
	willStart := len(steps) > 0
	if s.cordonedByUs(t) {
		steps = append(steps, Do(Uncordon, t, "Uncordon %s"))
	}
	return append(steps, s.backWithClients(turn, willStart)...)
}

// TurnsLeftOut says which hosts are not back in service, and is empty if all are.
func (s *State) TurnsLeftOut(turns []Turn) string {
	var facts []string
	for _, turn := range turns {
		t := turn.Target
		if s.TurnEnded(t) {
			continue
		}
		var states []string
		if s.staysOut(turn) {
			states = append(states, "has not been seen to be back")
		}
		if s.cordonedByUs(t) {
			states = append(states, "is cordoned")
		}
		if s.StoppedByUs(t) && !s.Ready(t) && !s.mayBeDown(turn) {
			states = append(states, "has its apiserver stopped")
		}
		if s.DisabledByUs(t) && !s.BackendEnabled(t) {
			states = append(states, "is out of the load balancer")
		}
		if len(s.returnClients(turn, false)) > 0 {
			states = append(states, "is not used by the nodes that named it")
		}
		if len(states) > 0 {
			facts = append(facts, t.Name+" "+strings.Join(states, ", "))
		}
	}
	return strings.Join(facts, "; ")
}
