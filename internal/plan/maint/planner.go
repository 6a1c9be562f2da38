package maint

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

type planner struct {
	*plan.State
	spec *Spec
	// hosts and turns are those that have begun or may begin now, and deferred those that a window keeps out.
	hosts, deferred []Host
	turns           []plan.Turn
	// closed is the result of [Closed].
	closed string
}

func newPlanner(state *plan.State, spec *Spec) planner {
	p := planner{State: state, spec: spec, closed: Closed(spec.Windows, state.Time)}
	for _, h := range spec.Hosts {
		if p.closed != "" && !p.TurnBegun(h.Target) {
			p.deferred = append(p.deferred, h)
			continue
		}
		p.hosts = append(p.hosts, h)
		p.turns = append(p.turns, p.turn(h))
	}
	return p
}

func (p planner) turn(h Host) plan.Turn {
	switch p.spec.Job {
	case Reboot:
		return p.reboot(h)
	case Reconfigure:
		return p.reconfigure(h)
	}
	return p.restart(h)
}

// Remaining takes the control plane's turns, then the workers', and last that of the host on which it runs.
func (p planner) Remaining() ([]plan.Step, error) {
	why := p.BalancerUnknown()
	if why != "" {
		return plan.WaitForState(why), nil
	}
	err := cmp.Or(p.CheckSameHosts(), p.CheckSameBalancer())
	if err != nil {
		return nil, err
	}
	var controlPlane, workers, ownWorker []plan.Turn
	own := ""
	for i, h := range p.hosts {
		if h.Own {
			own = h.Name
		}
		switch {
		case !h.Worker:
			controlPlane = append(controlPlane, p.turns[i])
		case h.Own:
			ownWorker = append(ownWorker, p.turns[i])
		default:
			workers = append(workers, p.turns[i])
		}
	}
	rolled := p.Roll(controlPlane)
	isOwn := func(step plan.Step) bool { return step.Target.Name == own }
	steps := slices.Concat(
		slices.DeleteFunc(slices.Clone(rolled), isOwn),
		p.RollWorkers(workers, p.spec.Reboot.MaxUnavailable),
		plan.Filter(rolled, isOwn),
		p.RollWorkers(ownWorker, 1),
	)
	if p.spec.Flags.Records && len(p.deferred) == 0 {
		record := plan.Step{Action: plan.RecordFlags, Title: "Write the flags to the kubeadm-config ConfigMap"}
		steps = append(steps, p.NotDone([]plan.Step{record.With(p.spec.Flags.Changes)})...)
	}
	if len(controlPlane) == 0 {
		return steps, nil
	}
	return plan.ThenVerify(steps, "Verify that a controller manager and a scheduler lead", p.leaderProblem()), nil
}

// leaderProblem lasts for some seconds after the API has been down, although every process is up by then.
func (p planner) leaderProblem() string {
	for _, f := range p.Report.Blockers() {
		if f.Check == health.CheckComponentLease {
			return "a Lease has no active holder. " + f.Effect
		}
	}
	return p.LapsedLease()
}

func (p planner) restart(h Host) plan.Turn {
	t := h.Target
	turn := plan.Turn{Target: t, Problem: p.componentProblem(t, h.Components)}
	if slices.Contains(h.Components, Etcd) {
		turn.Work = []plan.Step{plan.Do(plan.RestartEtcd, t, "Restart etcd on %s")}
		if p.StopsAPIServerFor(turn) { // That restarts the other three.
			return turn
		}
	}
	// A controller manager cannot start while its node's apiserver is down, and so goes first.
	controllers := plan.Filter(h.Components, func(c string) bool { return c == ControllerManager || c == Scheduler })
	if len(controllers) > 0 {
		step := plan.Do(plan.RestartControllers, t, "Restart "+strings.Join(controllers, " and ")+" on %s")
		turn.Before = []plan.Step{step.With(controllers)}
	}
	if slices.Contains(h.Components, APIServer) {
		turn.After = []plan.Step{plan.Do(plan.RestartAPIServer, t, "Restart the apiserver on %s gracefully")}
	}
	return turn
}

func (p planner) reboot(h Host) plan.Turn {
	t, options := h.Target, p.spec.Reboot
	turn := plan.Turn{Target: t}
	if t.NodeUID != "" {
		turn.Verify = &plan.NodeParams{BootID: true}
	}
	// The kubelet of a worker that is not Ready would confirm no eviction.
	if t.NodeUID != "" && (!t.Worker || !t.Unhealthy) {
		turn.Drain = &options.Drain
	}
	params := plan.RebootParams{IfRequired: options.IfRequired, Timeout: options.Timeout}
	params.Resumed = p.Begun(t, plan.RebootHost)
	inBatch := t.Worker && !h.Own && options.MaxUnavailable > 1
	add := func(wanted bool, action plan.Action, title string) {
		if wanted {
			turn.Work = append(turn.Work, plan.Do(action, t, title).With(params))
		}
	}
	condition := ""
	if options.IfRequired {
		condition = " if it needs that"
	}
	add(options.RunsCommand && inBatch, plan.BeginCommand, "Start the command on %s")
	add(options.RunsCommand && inBatch, plan.RunCommand, "Wait for the command on %s")
	add(options.RunsCommand && !inBatch, plan.RunCommand, "Run the command on %s")
	add(inBatch, plan.BeginReboot, "Reboot %s"+condition)
	add(inBatch, plan.RebootHost, "Wait for a new boot ID on %s")
	add(!inBatch, plan.RebootHost, "Reboot %s"+condition+", and wait for a new boot ID")
	return turn
}

// componentProblem names one of the components that does not answer. The member's health is every turn's concern.
func (p planner) componentProblem(t plan.Target, components []string) string {
	node := p.Node(t.Name)
	if node == nil {
		return ""
	}
	probes := map[string]cluster.ProbeResult{
		APIServer:         node.APIServer.Probe,
		ControllerManager: node.ControllerManager.Probe,
		Scheduler:         node.Scheduler.Probe,
	}
	for _, component := range components {
		probe, isProbed := probes[component]
		if isProbed && !probe.OK() {
			return component + " is not ready: " + probe.Cause
		}
	}
	return ""
}

func (p planner) Gate(step plan.Step) error {
	why := p.BalancerUnknown()
	if why != "" {
		return p.RefuseUnknown(why)
	}
	return p.GateTurns(step, p.turns)
}

func (p planner) Rollback() []plan.Step { return p.UntilBalancerKnown(p.UndoTurns(p.turns)) }

// Incomplete keeps the record for as long as it spares a host a second turn.
func (p planner) Incomplete() string {
	if p.EtcdRestored() {
		return ""
	}
	var done, halfDone []string
	for _, turn := range p.turns {
		own := slices.Concat(turn.Before, turn.Work, turn.After)
		switch {
		case p.TurnEnded(turn.Target):
			done = append(done, turn.Target.Name)
		case len(p.NotDone(own)) < len(own), p.Op.Status.Interrupted && p.TurnBegun(turn.Target):
			halfDone = append(halfDone, turn.Target.Name)
		}
	}
	var facts []string
	if len(done) > 0 {
		facts = append(facts, "done: "+prose.ShortList(done))
	}
	if len(halfDone) > 0 {
		facts = append(facts, "begun: "+prose.ShortList(halfDone))
	}
	leftOut := p.TurnsLeftOut(p.turns)
	if leftOut != "" {
		facts = append(facts, leftOut)
	}
	return strings.Join(facts, "; ")
}

func (p planner) CheckAbort() error { return p.CheckSameBalancer() }

func (p planner) Summary() string {
	if len(p.deferred) > 0 && len(p.hosts) == 0 {
		return "nothing, since no window is open"
	}
	return p.spec.summary(p.hosts)
}

func (p planner) NextSteps() []string {
	if len(p.deferred) == 0 {
		return p.Op.NextSteps
	}
	names := strings.Join(plan.Names(Targets(p.deferred)), ",")
	how := "To go on with them alone, run the command with --node " + names + "."
	if p.spec.Job == Reconfigure {
		how = "The same command goes on with them."
	}
	text := "The window closed before the turn of " + prose.ShortList(strings.Split(names, ",")) + ", and " + p.closed
	return append(slices.Clone(p.Op.NextSteps), text+". "+how)
}

func (p planner) addNotes() {
	var cordoned []string
	stopsOthers := false
	for i, h := range p.hosts {
		if h.Cordoned && p.spec.Job == Reboot {
			cordoned = append(cordoned, h.Name)
		}
		if h.Own {
			p.Op.AddNote("This command runs on " + h.Name + ", which therefore goes last. " +
				"Run it again after that reboot, to put " + h.Name + " back in service.")
		}
		isPartial := p.spec.Job == Reconfigure || len(h.Components) < len(Components())
		stopsOthers = stopsOthers || p.spec.Job != Reboot && isPartial && p.StopsAPIServerFor(p.turns[i])
	}
	if len(cordoned) > 0 {
		p.Op.AddNote("Cordoned now, and afterwards too: " + prose.ShortList(cordoned) + ".")
	}
	if stopsOthers {
		p.Op.AddNote("An apiserver would fail its requests while its node's etcd restarts, " +
			"so it is stopped meanwhile, with the controller manager and the scheduler.")
	}
	if p.spec.Job == Reconfigure && len(p.hosts) > 0 {
		p.Op.AddNote(p.hosts[0].Name + " goes first. A host whose component does not come back " +
			"puts the old files back by itself, and the run stops there.")
	}
}
