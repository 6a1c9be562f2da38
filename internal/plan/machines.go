package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// ScaleMachines changes the count of a KubeadmControlPlane.
const ScaleMachines Kind = "ScaleMachines"

// ScaleMachinesIntent binds a decision to the Machines that it means.
func ScaleMachinesIntent(s *cluster.Snapshot, d scale.Decision, markOnly bool) *Intent {
	field := s.ControlPlane.Field
	intent := &Intent{
		Kind: ScaleMachines, Summary: fmt.Sprintf("scale from %d to %d", d.From, d.To), From: d.From, To: d.To,
		Leaving: bind(s, d.Leaving, d.Unhealthy), Staying: bind(s, d.Staying, nil),
		Field: &field, Count: s.ControlPlane.Replicas, MarkOnly: markOnly, Tolerance: d.ToleranceAfter, Notes: d.Notes,
	}
	if !markOnly {
		intent.through(s, len(d.Leaving) > 0)
	}
	if markOnly {
		intent.Summary = fmt.Sprintf("mark the Machines that leave on the way from %d to %d", d.From, d.To)
		intent.Afterwards = []string{"Now, in Git, " + scale.GitEdit(field, d.To) + ". The marks stay until then, and would also steer a rollout."}
	} else {
		intent.Notes = append(slices.Clone(intent.Notes), "Once the count is written, Ctrl-C will not stop the controller.")
	}
	return intent
}

type machines struct{ base }

// machine returns a target's Machine, or nil once it is gone.
func (m machines) machine(t Target) *cluster.Machine {
	for _, node := range m.Nodes {
		if node.Machine != nil && node.Machine.UID == t.MachineUID {
			return node.Machine
		}
	}
	return nil
}

func (m machines) present(t Target) bool {
	machine := m.machine(t)
	return machine != nil && !machine.Deleting
}

// newcomers are the nodes whose Machines were made after confirmation, oldest first.
func (m machines) newcomers() []cluster.Node {
	nodes := slices.DeleteFunc(slices.Clone(m.Nodes), func(node cluster.Node) bool {
		return node.Machine == nil || slices.ContainsFunc(slices.Concat(m.Leaving, m.Staying), func(t Target) bool { return t.MachineUID == node.Machine.UID })
	})
	slices.SortStableFunc(nodes, func(a, b cluster.Node) int { return a.Created.Compare(b.Created) })
	return nodes
}

func (m machines) visible() bool { return m.ControlPlane != nil && m.Observed(cluster.SourceMachines) }

func (m machines) written() bool { return m.ControlPlane.Replicas == m.To }

// surplus reports whether the controller has been told to remove Machines that it still has.
func (m machines) surplus() bool {
	live := 0
	for _, node := range m.Nodes {
		if node.Machine != nil && !node.Machine.Deleting {
			live++
		}
	}
	return live > m.ControlPlane.Replicas
}

// staged is true when a sick Machine must be seen to go before the others are marked. The
// controller takes marked Machines in an order of its own, and it can believe a member that is
// cut off to be healthy: taking a sound one first would then cost the quorum.
func (m machines) staged() bool { return len(m.Leaving) > 1 && m.Leaving[0].Unhealthy }

func (m machines) Remaining() ([]Step, error) {
	if !m.visible() {
		return []Step{Blind(firstFault(m.report.Blockers()))}, nil
	}
	if err := cmp.Or(m.diverged(), m.requireSameBalancer()); err != nil {
		return nil, err
	}
	if why := m.poolUnseen(); why != "" {
		return []Step{Blind(why)}, nil
	}
	first, later := m.Leaving, []Target(nil)
	// Once the sick one is going, nothing holds the controller back but the marks.
	if m.staged() && m.present(m.Leaving[0]) {
		first, later = m.Leaving[:1], m.Leaving[1:]
	}
	steps := slices.Concat(m.abandonedHooks(), m.handOverPods(m.present))
	if m.staged() && m.present(first[0]) && !m.machine(first[0]).HasPreDrainHook {
		steps = append(steps, do(Hold, first[0], "Hold %s, so that the controller chooses nobody else"))
	}
	steps = append(steps, m.hooks()...)
	steps = append(steps, m.marks(first)...)
	if m.MarkOnly {
		return steps, nil
	}
	if !m.written() {
		steps = append(steps, m.shieldLeader()...)
		steps = append(steps, Step{Action: SetCount, Commits: true, Title: fmt.Sprintf("Set %s of %s %s to %d", m.Field.Path, m.Field.Kind, m.Field.Name, m.To)})
	}
	if m.staged() {
		if m.present(first[0]) {
			steps = append(steps, m.awaitChoice())
		}
		steps = append(steps, m.marks(later)...)
		if machine := m.machine(first[0]); machine != nil && (machine.HasPreDrainHook || !machine.Deleting) {
			steps = append(steps, release(first[0]))
		}
	}
	steps = append(steps, m.departures()...)
	steps = append(steps, m.admissions()...)
	steps = append(steps, m.arrivals()...)
	return verify(steps, "Verify that Machines, Nodes and members agree and are healthy", m.unsettled()), nil
}

func (m machines) awaitChoice() Step {
	return wait("chosen/"+m.Leaving[0].Name, "Wait until the controller takes "+m.Leaving[0].Name, m.controller())
}

func release(t Target) Step {
	return do(Release, t, "Release %s")
}

func (m machines) marks(targets []Target) []Step {
	var steps []Step
	for _, t := range targets {
		if m.present(t) && !m.machine(t).MarkedForDeletion {
			steps = append(steps, do(Mark, t, "Mark %s for deletion"))
		}
	}
	return steps
}

// departures lists the Machine that the controller is working on first.
func (m machines) departures() []Step {
	var gone, leaving, queued []Step
	for _, t := range m.Leaving {
		step := wait("gone/"+t.Name, "Wait until "+t.Name+" has left", "")
		switch machine := m.machine(t); {
		case machine == nil:
			gone = slices.Concat(gone, m.sweep(t), m.vacate(t, m.isSlot(t)))
		case machine.Deleting:
			step.Waiting = cmp.Or(machine.Progress, "its Machine is being deleted")
			leaving = slices.Concat(leaving, m.handOff(t), []Step{step}, m.willVacate(t, m.isSlot(t)))
		default:
			step.Waiting = m.controller()
			queued = slices.Concat(queued, m.handOff(t), []Step{step}, m.willVacate(t, m.isSlot(t)))
		}
	}
	return slices.Concat(gone, leaving, queued)
}

// sweep deletes a Node that has outlived its Machine. The controller tries for only ten seconds,
// often on a connection to the apiserver that has just gone, and then stalls on what is left.
func (m machines) sweep(t Target) []Step {
	if node := m.Node(t.Name); node == nil || node.UID == "" || node.UID != t.NodeUID {
		return nil
	}
	return []Step{do(DeleteNode, t, "Delete the Node %s, which the controller has left")}
}

func (m machines) arrivals() []Step {
	var steps []Step
	newcomers := m.newcomers()
	for i := range m.To - m.From {
		ordinal := strconv.Itoa(m.From + i + 1)
		step := wait("joined/"+ordinal, "Wait until node "+ordinal+" has joined", m.controller())
		if i < len(newcomers) {
			name := newcomers[i].Name
			step.Title, step.Waiting = "Wait until "+name+" has joined", m.faultOf(name)
			// The controller makes the next Machine only once this one is healthy.
			if step.Waiting == "" && m.Observed(cluster.SourceNodes) || i+1 < len(newcomers) {
				continue
			}
		}
		steps = append(steps, step)
	}
	return steps
}

func (m machines) controller() string {
	return cmp.Or(m.ControlPlane.Progress, "the controller has yet to act")
}

func (m machines) unsettled() string {
	for _, node := range m.Nodes {
		if seat := m.members.OnHost(node.Name); seat != nil && seat.Learner {
			return node.Name + " is still an etcd learner"
		}
	}
	return cmp.Or(firstFault(m.report.Blockers()), m.ControlPlane.Busy)
}

// diverged reports what makes the confirmed plan impossible.
func (m machines) diverged() error {
	plane, again := m.ControlPlane, "See where it stands: "+m.CommandLine("health")
	switch {
	case plane.Field.UID != m.Field.UID || plane.Field.Path != m.Field.Path:
		return refuse(again, "the count no longer lives in the %s %s that was confirmed", m.Field.Kind, m.Field.Name)
	case !m.written() && m.done(SetCount, ""):
		return refuse("Find its owner: kubectl get "+m.Field.Kind+" "+m.Field.Name+" -n "+m.Snapshot.Target.Namespace+" -o yaml --show-managed-fields",
			"%s was set to %d, and someone has since set it to %d", m.Field.Path, m.To, plane.Replicas)
	case !m.written() && plane.Replicas != m.Count:
		return refuse(again, "someone has changed %s from %d to %d", m.Field.Path, m.Count, plane.Replicas)
	}
	for _, t := range m.Staying {
		if !m.present(t) {
			return refuse(again, "%s is being removed, although it was confirmed to stay", t.Name)
		}
	}
	if newcomers := m.newcomers(); len(newcomers) > 0 && (m.To < m.From || !m.written()) {
		return refuse(again, "Machine %s has appeared since the plan was confirmed", newcomers[0].Machine.Name)
	}
	return nil
}

func (m machines) Gate(step Step) error {
	switch {
	case !m.visible():
		return blocked(m.report.Blockers())
	case m.ControlPlane.Paused != "" && step.Action != Release && step.Action != Unhook:
		return refuse("Resume it.", "%s is paused", m.ControlPlane.Paused)
	case m.poolUnseen() != "":
		return blocked(m.report.Blockers())
	case m.written() && (step.Action == Hook || step.Action == Unhook || step.Action.onPool()):
		return m.gatePool(step) // The controller is at work, and these only spare the clients.
	case m.written() && m.staged() && !m.present(m.Leaving[0]) && (step.Action == Mark || step.Action == Release):
		return nil // These keep the controller to the plan, however the cluster fares.
	}
	for _, t := range m.Staying {
		if machine := m.machine(t); machine != nil && machine.MarkedForDeletion {
			return refuse("Remove its cluster.x-k8s.io/delete-machine annotation.", "someone has marked %s for deletion, although it was confirmed to stay", t.Name)
		}
	}
	if err := cmp.Or(m.gatePool(step), m.gateEndpoint(step)); err != nil {
		return err
	}
	if m.written() && (step.Action == Wait || step.Action == DeleteNode) {
		return m.watchSurvivors()
	}
	if m.ControlPlane.Busy != "" && !m.written() {
		return refuse("Wait for it.", "%s is busy: %s", m.ControlPlane.Name, m.ControlPlane.Busy)
	}
	// Only a node that was confirmed as sick is exempt: any other would not be the first to go.
	blockers := m.report.Blockers()
	sick := len(m.Leaving) > 0 && m.Leaving[0].Unhealthy
	return blocked(slices.DeleteFunc(blockers, func(f health.Finding) bool {
		return sick && f.Subject == m.Leaving[0].Name || (sick || m.written()) && f.Check == health.CheckMachineCount
	}))
}

// gateEndpoint looks again before the controller is told, since a provider reports a floating IP late.
func (m machines) gateEndpoint(step Step) error {
	for _, t := range m.Leaving {
		if step.Commits && m.present(t) && m.machine(t).DeletionLosesEndpoint() {
			return refuse("Put a load balancer in front of the control plane.",
				"the cluster's API endpoint is an address of Machine %s, and would go with it", t.Machine)
		}
	}
	return nil
}

// watchSurvivors is the gate while the controller works. It cannot stop the controller, but it
// ends the wait with the reason rather than with a timeout.
func (m machines) watchSurvivors() error {
	return blocked(slices.DeleteFunc(m.report.Blockers(), func(f health.Finding) bool {
		return !slices.Contains(Names(m.Staying), f.Subject) && f.Check != health.CheckEtcdQuorum
	}))
}

func (m machines) Unwind() []Step {
	if !m.visible() {
		return []Step{Blind(firstFault(m.report.Blockers()))}
	}
	restore := append(m.restoreBackends(), m.unhooks()...)
	if !m.surplus() {
		return slices.Concat(m.unmarks(), restore, m.uncordons(m.present))
	}
	// The marks stay, since the controller would otherwise choose for itself.
	if !m.staged() {
		return restore
	}
	sick := m.Leaving[0]
	if m.present(sick) { // A hook that is left behind would wedge the controller.
		return append(restore, m.awaitChoice())
	}
	steps := m.marks(m.Leaving[1:])
	if machine := m.machine(sick); machine != nil && machine.HasPreDrainHook {
		steps = append(steps, release(sick))
	}
	return append(steps, restore...)
}

func (m machines) unmarks() []Step {
	var steps []Step
	for _, t := range m.Leaving {
		machine := m.machine(t)
		if m.present(t) && machine.MarkedByUs {
			steps = append(steps, do(Unmark, t, "Take the mark off %s"))
		}
		if machine != nil && machine.HasPreDrainHook {
			steps = append(steps, release(t))
		}
	}
	return steps
}

func (m machines) InFlight() string {
	switch {
	case !m.visible():
		return "the Cluster API objects cannot be read, so the count and the marks may or may not have been written"
	case m.surplus() && m.staged() && m.present(m.Leaving[0]):
		return fmt.Sprintf("the count is %d, and the controller will wait at a hook on %s until this command is run again", m.ControlPlane.Replicas, m.Leaving[0].Name)
	case m.surplus():
		return fmt.Sprintf("the count is %d, and the controller goes on removing the marked Machines", m.ControlPlane.Replicas)
	case m.written() && m.diverged() == nil && m.Through != "":
		return fmt.Sprintf("the count is %d, and the controller goes on until it is reached, with nobody to keep the load balancer in step", m.To)
	case m.written() && m.diverged() == nil:
		return fmt.Sprintf("the count is %d, and the controller goes on until it is reached", m.To)
	}
	return m.handoverInFlight()
}
