package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Turn is one host's part in an operation that works on hosts one after another, and leaves each in the cluster.
// What surrounds its steps follows from their [Effects]. Each step is taken until it has succeeded once, so no two
// may have the same key.
type Turn struct {
	Target Target
	// Drain is nil if the host's pods stay.
	Drain *Drain
	// Stop has the apiserver stopped during Work, although no effect calls for that.
	Stop bool
	// Before is taken while the host still serves, Work while it is out of service, and After once its apiserver has
	// been started again.
	Before, Work, After []Step
	// Problem is the operation's own reason why the host has not recovered, if it has one.
	Problem string
	// Verify, if set, is what its Node has to report.
	Verify *NodeParams
	// Finish is taken once the host has recovered and is back in the endpoint.
	Finish []Step
	// Undo is the operation's own part of a rollback. It comes before the host is put back in service.
	Undo []Step
}

// Drain says how long the drain of a host may take.
type Drain struct {
	// Timeout is zero for no limit.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Grows adds the time that the policies allow for handovers.
	Grows bool `json:"grows,omitempty"`
}

// NodeParams belong to [VerifyNode], which waits until the Node is Ready and reports what they ask for.
type NodeParams struct {
	// KubeletVersion is empty if any will do.
	KubeletVersion string
	// BootID demands the boot ID that the host has now.
	BootID bool
}

// DivertParams belong to [DivertClients] and [ReturnClients].
type DivertParams struct {
	// Proxies has the workers' proxies edited too. They need that only for a host that will not even refuse them.
	Proxies bool
}

// LeaderParams may be given to [MoveLeaderFrom].
type LeaderParams struct {
	// Later are the targets whose turn is yet to come. They lead only if no other member can.
	Later []Target
}

// StartParams may be given to [StartAPIServer], which then ends only when the apiserver is ready.
type StartParams struct{}

func (t Turn) steps() []Step { return slices.Concat(t.Before, t.Work, t.After) }

// Has reports whether any of the turn's own steps has any of the effects.
func (t Turn) Has(effects Effects) bool { return anyHas(t.steps(), effects) }

func anyHas(steps []Step, effects Effects) bool {
	return slices.ContainsFunc(steps, func(step Step) bool { return step.Has(effects) })
}

// InTurnOrder puts the unhealthy targets first, since their turns cost nothing. etcd's leader and the holder of the
// virtual IP go last, so that each has to move only once.
func InTurnOrder(s *cluster.Snapshot, targets []Target) []Target {
	leader := s.Membership().Leader()
	rank := func(t Target) int {
		switch {
		case t.Unhealthy:
			return 0
		case s.VirtualIP.HeldBy(t.Name):
			return 3
		case leader != nil && leader.ID == t.MemberID:
			return 2
		}
		return 1
	}
	ordered := slices.Clone(targets)
	slices.SortStableFunc(ordered, func(a, b Target) int { return cmp.Compare(rank(a), rank(b)) })
	return ordered
}

// TurnEnded reports whether the target has had its turn. Its other steps are forgotten by then.
func (s *State) TurnEnded(t Target) bool { return s.Begun(t, EndTurn) }

// TurnBegun reports whether any step has been started on the target.
func (s *State) TurnBegun(t Target) bool { return s.Op.Status.Touched(t.Name) }

// InterruptsAPI reports whether the turn takes the API down, whatever is done around it. No step can be recorded
// meanwhile, so nothing is stopped for such a turn, and its actions return only when the API is back.
func (s *State) InterruptsAPI(turn Turn) bool {
	voters, _ := s.Members.Voters()
	if turn.Has(RestartsMember) && turn.Target.MemberID != 0 && voters < 3 {
		return true
	}
	return len(s.Nodes) == 1 && s.Node(turn.Target.Name) != nil && (turn.Stop || turn.Has(RestartsAPIServer))
}

// StopsAPIServerFor reports whether the target's apiserver is, or has been, stopped for the turn's work. An apiserver
// goes on taking requests while its only etcd member restarts, and a host that shuts down does not wait for them.
func (s *State) StopsAPIServerFor(turn Turn) bool {
	t := turn.Target
	losesMember := anyHas(turn.Work, RestartsMember) && !s.Etcd.External
	wanted := turn.Stop || losesMember || anyHas(turn.Work, RestartsHost)
	return s.Begun(t, StopAPIServer, StartAPIServer) || s.leftStopped(t) ||
		wanted && len(s.NotDone(turn.Work)) > 0 && s.Ready(t) && !s.InterruptsAPI(turn)
}

// leftStopped is true if an earlier operation has stopped the target's apiserver, and was aborted while it could not
// start that again. The next turn does.
func (s *State) leftStopped(t Target) bool {
	host := s.Host(t.Name)
	return host != nil && host.APIServerStopped && s.Node(t.Name) != nil
}

// Roll returns what remains of the turns of control-plane nodes and etcd hosts, which go one at a time.
func (s *State) Roll(turns []Turn) []Step {
	var steps []Step
	for i, turn := range turns {
		if !s.TurnEnded(turn.Target) {
			steps = append(steps, s.takeTurn(turn, turns[i+1:])...)
		}
	}
	return steps
}

func (s *State) takeTurn(turn Turn, later []Turn) []Step {
	t := turn.Target
	pending := len(s.NotDone(turn.steps())) > 0
	var leaving []Step
	if pending {
		leaving = slices.Concat(s.drainFor(turn), s.NotDone(turn.Before), s.divertClients(turn))
	}
	m := Maintenance{
		Target:   t,
		Pending:  pending,
		Work:     append(s.work(turn, later), s.NotDone(turn.After)...),
		Recovery: WaitOn("recovered", t, "Wait until %s is healthy", s.TurnProblem(turn)),
	}
	m.Pending = pending || len(m.Work) > 0
	var work []Step
	if s.leavesEndpoint(turn) {
		work = s.OutOfService(m)
	} else {
		work = m.Work
		if m.Pending || m.Recovery.Waiting != "" {
			work = append(work, m.Recovery.Within(HealthTimeout))
		}
	}
	return slices.Concat(leaving, work, s.returnClients(turn, pending), s.endTurn(turn, pending))
}

func (s *State) leavesEndpoint(turn Turn) bool {
	return turn.Has(RestartsAPIServer) || turn.Stop || turn.Has(RestartsMember) && !s.Etcd.External
}

// work is the turn's Work between the stop of the apiserver and its start.
func (s *State) work(turn Turn, later []Turn) []Step {
	t := turn.Target
	own := s.NotDone(turn.Work)
	stops := s.StopsAPIServerFor(turn)
	var steps []Step
	if stops && len(own) > 0 && !s.Done(StopAPIServer, t.Name) && !s.mayBeDown(turn) {
		steps = append(steps, Do(StopAPIServer, t, "Stop the apiserver on %s gracefully, and the controllers"))
	}
	if anyHas(own, RestartsMember) {
		steps = append(steps, s.moveLeaderBefore(t, later)...)
	}
	steps = append(steps, own...)
	if !stops || len(own) == 0 && s.Done(StartAPIServer, t.Name) {
		return steps
	}
	behind := s.memberProblem(t)
	if anyHas(turn.Work, RestartsMember) && t.MemberID != 0 && (len(own) > 0 || behind != "") {
		wait := WaitOn("member", t, "Wait until the etcd member of %s has caught up", behind)
		steps = append(steps, wait.Within(HealthTimeout))
	}
	return append(steps, startStep(t).With(StartParams{}))
}

func startStep(t Target) Step {
	return Do(StartAPIServer, t, "Start the apiserver and the controllers on %s")
}

// mayBeDown is true once the host has been told to restart.
func (s *State) mayBeDown(turn Turn) bool {
	return slices.ContainsFunc(turn.Work, func(step Step) bool {
		return step.Has(RestartsHost) && s.Op.Status.HasBegun(step.Subject, step.Action)
	})
}

func (s *State) moveLeaderBefore(t Target, later []Turn) []Step {
	leader := s.Members.Leader()
	voters, _ := s.Members.Voters()
	if leader == nil || leader.ID != t.MemberID || voters < 3 {
		return nil
	}
	var params LeaderParams
	for _, turn := range later {
		if turn.Has(RestartsMember) && turn.Target.MemberID != 0 {
			params.Later = append(params.Later, turn.Target)
		}
	}
	return []Step{MoveLeaderStep(t).With(params)}
}

// memberProblem is empty if the target has no member, or one that has just served a linearizable read. To do that it
// must have applied all that the leader had committed.
func (s *State) memberProblem(t Target) string {
	member := s.MemberOf(t)
	switch {
	case t.MemberID == 0:
		return ""
	case member == nil || member.Endpoint == nil:
		return "its etcd member cannot be asked"
	case !member.Responded():
		return "its etcd member does not answer: " + member.Endpoint.Answer.Cause
	case !member.IsHealthyVoter():
		return "its etcd member has not caught up: " + member.Endpoint.Quorum.Cause
	}
	return ""
}

// TurnProblem says what keeps a host from having recovered. A fault that it had before need not be the turn's to fix.
func (s *State) TurnProblem(turn Turn) string {
	t := turn.Target
	problem := turn.Problem
	if turn.Has(RestartsMember) {
		problem = cmp.Or(s.memberProblem(t), problem)
	}
	node := s.Node(t.Name)
	interrupted := turn.Has(RestartsAPIServer) || s.Begun(t, StartAPIServer, DivertClients)
	if interrupted && (node != nil || t.NodeUID != "") && !s.Ready(t) {
		return cmp.Or(problem, s.ProblemOf(t.Name), "its apiserver is not ready")
	}
	if t.Unhealthy {
		return problem
	}
	return cmp.Or(problem, s.ProblemOf(t.Name))
}

func (s *State) drainFor(turn Turn) []Step {
	if turn.Drain == nil || s.Done(DrainNode, turn.Target.Name) {
		return nil
	}
	timeout := turn.Drain.Timeout
	if turn.Drain.Grows {
		extra := s.Op.Status.HandoverTime
		timeout = max(timeout+extra, extra) // The sum can overflow.
	}
	return []Step{Do(DrainNode, turn.Target, "Drain the pods of %s").Within(timeout)}
}

func (s *State) diverts(turn Turn) (DivertParams, bool) {
	params := DivertParams{Proxies: turn.Target.InProxies && turn.Has(RestartsHost)}
	named := turn.Target.Pinned || params.Proxies
	// The clients of an apiserver that is down lose nothing by its turn, and could not be given back if it stays down.
	return params, named && s.Ready(turn.Target) && s.leavesEndpoint(turn) && !s.InterruptsAPI(turn)
}

func (s *State) divertClients(turn Turn) []Step {
	params, diverts := s.diverts(turn)
	if !diverts || s.Done(DivertClients, turn.Target.Name) {
		return nil
	}
	return []Step{Do(DivertClients, turn.Target, "Point the nodes that name %s at the other apiservers").With(params)}
}

// returnClients undoes divertClients. willDivert is true if an earlier step of the plan may yet do that.
func (s *State) returnClients(turn Turn, willDivert bool) []Step {
	t := turn.Target
	params, diverts := s.diverts(turn)
	diverted := s.Begun(t, DivertClients, ReturnClients) && !s.Done(ReturnClients, t.Name)
	if !diverted && (!willDivert || !diverts) {
		return nil
	}
	return []Step{Do(ReturnClients, t, "Point those nodes at %s again").With(params)}
}

// endTurn is what follows the host's recovery. willDrain is true if an earlier step of the plan may yet drain it.
func (s *State) endTurn(turn Turn, willDrain bool) []Step {
	t := turn.Target
	var steps []Step
	if turn.Verify != nil && !s.Done(VerifyNode, t.Name) {
		verify := Do(VerifyNode, t, "Verify that the Node %s is Ready again").With(*turn.Verify)
		steps = append(steps, verify.Within(HealthTimeout))
	}
	steps = append(steps, s.NotDone(turn.Finish)...)
	if s.cordonedByUs(t) || willDrain && turn.Drain != nil && !t.Cordoned {
		steps = append(steps, Do(Uncordon, t, "Uncordon %s"))
	}
	return append(steps, Do(EndTurn, t, "Record that %s is done"))
}

func (s *State) cordonedByUs(t Target) bool {
	return !t.Cordoned && s.Begun(t, Cordon, DrainNode, Uncordon) && !s.Done(Uncordon, t.Name)
}

// RollWorkers returns what remains of the turns of workers, which go in batches of the given size. A batch's steps
// are interleaved, so a step that only starts something on its host runs beside those of the others.
func (s *State) RollWorkers(turns []Turn, size int) []Step {
	var steps []Step
	for batch := range slices.Chunk(turns, max(size, 1)) {
		open := Filter(batch, func(turn Turn) bool { return !s.TurnEnded(turn.Target) })
		steps = append(steps, s.takeBatch(open)...)
	}
	return steps
}

func (s *State) takeBatch(batch []Turn) []Step {
	var cordons, drains, ends []Step
	var rounds [][]Step
	for _, turn := range batch {
		t := turn.Target
		pending := len(s.NotDone(turn.steps())) > 0
		if pending {
			drains = append(drains, s.drainFor(turn)...)
		}
		// No pod may move to a node that is about to be drained too.
		if pending && len(batch) > 1 && turn.Drain != nil && !t.Cordoned && !s.Begun(t, DrainNode) {
			cordons = append(cordons, Do(Cordon, t, "Cordon %s"))
		}
		for i, step := range turn.steps() {
			if i == len(rounds) {
				rounds = append(rounds, nil)
			}
			rounds[i] = append(rounds[i], step)
		}
		ends = append(ends, s.endTurn(turn, pending)...)
	}
	return slices.Concat(s.NotDone(cordons), drains, s.NotDone(slices.Concat(rounds...)), ends)
}
