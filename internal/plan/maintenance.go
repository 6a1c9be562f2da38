package plan

import "slices"

// SingleAPIServerNote is for a plan that restarts a cluster's only apiserver.
const SingleAPIServerNote = "There is only one apiserver, so the API is down for some seconds while it restarts."

// Maintenance is work on a node during which its apiserver cannot serve.
type Maintenance struct {
	Target Target
	// Pending is true until the step that interrupts the apiserver has succeeded.
	Pending bool
	// Work is the steps that remain to be taken while the node is out of service.
	Work []Step
	// Recovery is the wait for the node to be fit again. Its Waiting is empty once the node is.
	Recovery Step
}

// OutOfService is the one sequence that takes a node out of service and puts it back: disable its backend,
// move the virtual IP if need be, do the work, wait until the node has recovered, and undo the first two.
func (s *State) OutOfService(m Maintenance) []Step {
	var steps []Step
	if m.Pending {
		steps = s.BeforeStop(m.Target)
	}
	move := s.moveVIPBefore(m)
	steps = slices.Concat(steps, move, m.Work)
	if m.Pending || m.Recovery.Waiting != "" {
		steps = append(steps, m.Recovery.Within(HealthTimeout))
	}
	steps = append(steps, s.ResumeStandby(m.Target, len(move) > 0)...)
	if s.RestoresBackend(m.Target) {
		steps = append(steps, s.AfterReady(m.Target, m.Pending)...)
	}
	return steps
}

// Interrupt is [State.OutOfService] for an operation that is not made of turns. As in a turn, the nodes that name the
// target use the other apiservers meanwhile.
func (s *State) Interrupt(m Maintenance) []Step {
	turn := Turn{Target: m.Target, Stop: true}
	var divert []Step
	if m.Pending {
		divert = s.divertClients(turn)
	}
	return slices.Concat(divert, s.OutOfService(m), s.returnClients(turn, m.Pending))
}

// EndInterruption is the rollback of [State.Interrupt].
// willStart is true if an earlier step of the rollback has yet to bring the node back.
func (s *State) EndInterruption(t Target, willStart bool) []Step {
	return s.backWithClients(Turn{Target: t, Stop: true}, willStart)
}

func (s *State) backWithClients(turn Turn, willStart bool) []Step {
	t := turn.Target
	steps := s.BackInService(t, willStart)
	clients := s.returnClients(turn, false)
	if len(clients) == 0 || s.Ready(t) && !willStart {
		return append(steps, clients...)
	}
	// The clients are better off where they are than with an apiserver that does not come back.
	wait := WaitUntilReady(t, s.ProblemOf(t.Name)).AsOptional()
	isPlanned := slices.ContainsFunc(steps, func(step Step) bool { return step.Key() == wait.Key() })
	if !isPlanned && s.Reachable(t) {
		steps = append(steps, wait)
	}
	return steps
}

// RestoresBackend reports whether the target's backend is to be enabled after maintenance. Only one that was enabled
// gets disabled by us. One that a user has disabled, before the confirmation or since, stays so.
func (s *State) RestoresBackend(t Target) bool {
	inService := s.BackendEnabled(t) && (t.Backend.Enabled || !s.AnnotatedAsDrained(t))
	return s.UsesBalancer(t) && (inService || s.DisabledByUs(t))
}

// HasClients reports whether requests are sent to the target's apiserver that another could serve. A rollback takes no
// node out of service, and so does not restart such an apiserver.
func (s *State) HasClients(t Target) bool {
	holdsVIP := s.VirtualIP.HeldBy(t.Name) && followsAPIServer(s.Snapshot, t)
	return s.Ready(t) && len(s.Nodes) > 1 && (s.BackendEnabled(t) || holdsVIP)
}

// StoppedByUs is true from our stop of the target's apiserver until it has been told to start again.
func (s *State) StoppedByUs(t Target) bool {
	return s.Begun(t, StopAPIServer, StartAPIServer) && !s.Done(StartAPIServer, t.Name)
}

// BackInService is the rollback of [State.BeforeStop] and [State.MoveVIPOff].
// willStart is true if an earlier step of the rollback has yet to bring the node back.
func (s *State) BackInService(t Target, willStart bool) []Step {
	return append(s.ResumeStandby(t, false), s.restoreBackend(t, willStart)...)
}

func (s *State) restoreBackend(t Target, willStart bool) []Step {
	node := s.Node(t.Name)
	if node == nil || !s.UsesBalancer(t) || !s.DisabledByUs(t) {
		return nil
	}
	if s.BackendEnabled(t) && !node.BackendDrained {
		return nil
	}
	if s.Ready(t) && !willStart {
		return s.AfterReady(t, false)
	}
	var steps []Step
	// Only an apiserver that is ready gets stopped, so a host that was unhealthy at first has recovered by then.
	wasReady := !t.Unhealthy || s.Begun(t, StopAPIServer, StartAPIServer)
	mayRecover := wasReady && !s.Unreachable(t.Name) && !s.Done(RestartFailed, t.Name)
	if mayRecover {
		steps = append(steps, WaitUntilReady(t, node.APIServer.Probe.Cause).AsOptional())
	}
	if node.BackendDrained && !t.BackendDrained && !willStart {
		steps = append(steps, Do(ClearDrained, t, "Let %s back into the load balancer at its next sync"))
	}
	return steps
}

// WaitUntilReady is the wait for the target's apiserver.
func WaitUntilReady(t Target, waiting string) Step {
	return WaitOn("ready", t, "Wait until the apiserver on %s is ready", waiting)
}

// UntilBalancerKnown keeps a rollback from ending while the load balancer cannot be read, since a backend may still be
// disabled. It would end if all of its steps may be skipped.
func (s *State) UntilBalancerKnown(rollback []Step) []Step {
	why := s.BalancerUnknown()
	if why != "" && !slices.ContainsFunc(rollback, func(step Step) bool { return !step.Optional }) {
		return WaitForState(why)
	}
	return rollback
}
