package workers

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

const (
	// availableTimeout is how long a new worker may take to become available.
	availableTimeout = 30 * time.Minute
	// controllerTimeout is how long the controller may take to act on what it has been told.
	controllerTimeout = 10 * time.Minute
)

type planner struct {
	*plan.State
	spec *Spec
	// group is nil if it is gone.
	group *cluster.Group
}

func (p planner) Remaining() ([]plan.Step, error) {
	if !p.Observed(cluster.SourceMachines) {
		return p.WaitForMachines(), nil
	}
	if p.group == nil {
		return nil, plan.Refuse("", "the group that was confirmed is gone")
	}
	var steps []plan.Step
	var err error
	old := p.machines(p.spec.isLeaving)
	switch p.spec.Method {
	case rollout.RolloutAfter:
		steps, err = p.rollGroup(old)
	case rollout.DeleteFirst:
		steps = p.deleteFirst(old)
	default:
		steps, err = p.surge(old)
	}
	if err != nil {
		return nil, err
	}
	problem := ""
	if p.controllerIsBehind() {
		problem = p.group.Obstacle.Message
	}
	return plan.ThenVerify(steps, "Verify that "+p.group.Name+" has settled", problem), nil
}

// rollGroup has a MachineDeployment replace all of its Machines by its own strategy.
func (p planner) rollGroup(old []cluster.Machine) ([]plan.Step, error) {
	const hint = "Run the command again."
	var steps []plan.Step
	switch {
	case len(old) == 0 || p.rolling():
	case p.group.Rollout == nil || p.group.Rollout.DeletesFirst:
		return nil, plan.Refuse(hint, "the strategy of %s no longer adds a Machine before it removes one", p.group.Name)
	case p.Done(plan.SetRolloutAfter, ""):
		return nil, plan.Refuse(hint, "%s was set, and someone has since taken it back", p.group.Rollout.Field.Path)
	case len(p.group.Machines) > len(old):
		return nil, plan.Refuse(hint,
			"%s has got a Machine since the plan was confirmed, which would go too", p.group.Name)
	default:
		params := plan.RolloutParams{Field: p.group.Rollout.Field, After: p.spec.RolloutAfter, WholeGroup: true}
		steps = append(steps, params.Step(old))
	}
	// Each new Machine gets a timeout of its own.
	starting := p.starting()
	if len(starting) > 0 {
		waiting := "it is " + cmp.Or(starting[0].Phase, "new")
		wait := plan.WaitOn("available", bind(starting[0]), "Wait until %s is available", waiting)
		steps = append(steps, wait.Within(availableTimeout))
	}
	return slices.Concat(steps, awaitDeletion(old), p.awaitCapacity(len(old) > 0)), nil
}

// deleteFirst leaves the replicas alone: the old Machines go, and the controller creates others.
func (p planner) deleteFirst(old []cluster.Machine) []plan.Step {
	steps := p.HandOverPods(p.present)
	for _, m := range plan.Filter(old, notDeleting) {
		deletion := plan.Do(plan.DeleteMachine, bind(m), "Delete the Machine %s").AsIrreversible()
		deletion.Drains = old
		steps = append(steps, deletion)
	}
	return slices.Concat(steps, awaitDeletion(old), p.awaitCapacity(len(old) > 0))
}

// surge raises the replicas, waits for the new Machines, and lowers the replicas with the old Machines marked.
func (p planner) surge(old []cluster.Machine) ([]plan.Step, error) {
	handovers := p.HandOverPods(p.present)
	finish := append([]plan.Step{p.endSurge(plan.FinishSurge).AsIrreversible()}, awaitDeletion(old)...)
	switch {
	case p.surged():
		return slices.Concat(p.awaitCapacity(false), handovers, p.markOnly(p.surplusMachines(old)), finish), nil
	case len(old) == 0:
		return p.clearMarks(), nil
	case p.group.Replicas == p.spec.Replicas && p.wrote(plan.FinishSurge):
		if slices.ContainsFunc(old, notDeleting) {
			return append([]plan.Step{awaitController()}, awaitDeletion(old)...), nil
		}
		return awaitDeletion(old), nil
	case p.group.Replicas != p.spec.Replicas || p.Done(plan.StartSurge, ""):
		return nil, plan.Refuse("Their change stands. Run the command again once the group has settled.",
			"someone has set the replicas of %s to %d", p.group.Name, p.group.Replicas)
	case p.hasSurplus(): // A surge was cancelled, and its marks must stay until the controller has chosen.
		return []plan.Step{awaitController()}, nil
	}
	raise := plan.ReplicasParams{Field: p.group.Field, From: p.spec.Replicas, To: p.spec.surgeReplicas()}
	start := []plan.Step{raise.Step(plan.StartSurge)}
	return slices.Concat(p.markOnly(old), start, p.awaitCapacity(true), handovers, finish), nil
}

// endSurge lowers the replicas again, upon which the controller deletes the marked Machines.
func (p planner) endSurge(action plan.Action) plan.Step {
	step := plan.ReplicasParams{Field: p.group.Field, From: p.spec.surgeReplicas(), To: p.spec.Replicas}.Step(action)
	step.Drains = p.machines(func(m cluster.Machine) bool { return m.MarkedForDeletion })
	return step
}

// surplusMachines returns as many Machines as the surge added: the given ones, and then the newest of its own.
// The controller would choose at random.
func (p planner) surplusMachines(first []cluster.Machine) []cluster.Machine {
	added := p.machines(func(m cluster.Machine) bool {
		return m.Created.After(p.spec.NewestMachine) && !p.spec.isLeaving(m)
	})
	slices.Reverse(added)
	all := slices.Concat(first, added)
	return all[:min(len(all), len(p.spec.Leaving))]
}

// markOnly leaves our mark for deletion on these Machines, and on no other.
func (p planner) markOnly(chosen []cluster.Machine) []plan.Step {
	var steps []plan.Step
	for _, m := range p.machines(notDeleting) {
		wanted := slices.ContainsFunc(chosen, func(c cluster.Machine) bool { return c.UID == m.UID })
		switch {
		case wanted && !m.MarkedForDeletion:
			steps = append(steps, plan.Do(plan.MarkForDeletion, bind(m), "Mark %s for deletion"))
		case !wanted && m.MarkedByUs:
			steps = append(steps, plan.Do(plan.UnmarkForDeletion, bind(m), "Take the mark off %s"))
		}
	}
	return steps
}

// clearMarks removes our marks, once the controller has no more use for them.
func (p planner) clearMarks() []plan.Step {
	steps := p.markOnly(nil)
	if len(steps) > 0 && (p.hasSurplus() || p.controllerIsBehind()) {
		return slices.Insert(steps, 0, awaitController().AsOptional())
	}
	return steps
}

// awaitCapacity waits until the group has the capacity that it had, without the old Machines.
// willDrop is true if an earlier step of the plan has yet to take capacity away, or to ask for more.
func (p planner) awaitCapacity(willDrop bool) []plan.Step {
	wanted, available := p.capacity(), p.spec.countAvailable(p.group)
	if available >= wanted && !willDrop {
		return nil
	}
	waiting := fmt.Sprintf("%d of %d are", available, wanted)
	starting := p.starting()
	if len(starting) > 0 {
		waiting += "; " + starting[0].Name + " is " + cmp.Or(starting[0].Phase, "new")
	}
	wait := plan.WaitFor("available", "Wait until the Machines that stay are available", waiting)
	return []plan.Step{wait.Within(availableTimeout)}
}

func awaitController() plan.Step {
	wait := plan.WaitFor("chosen", "Wait until the controller takes the marked Machines", "it has yet to act")
	return wait.Within(controllerTimeout)
}

func awaitDeletion(old []cluster.Machine) []plan.Step {
	var steps []plan.Step
	for _, m := range old {
		steps = append(steps, plan.WaitOn("gone", bind(m), "Wait until %s has been drained and deleted", m.Progress))
	}
	return steps
}

func (p planner) Gate(step plan.Step) error {
	switch {
	case !p.Observed(cluster.SourceMachines):
		return plan.GateHealth(p.Report.Blockers())
	case step.Action == plan.Wait || step.Action == plan.UnmarkForDeletion:
		return nil
	case !p.group.Obstacle.IsZero():
		return plan.Refuse("Wait for it.", "%s: %s", p.group.Name, p.group.Obstacle.Message)
	}
	return cmp.Or(p.gateCapacity(step), p.gateForeignMarks(), plan.GateHealth(rollout.Blockers(p.Snapshot, &p.Report)))
}

// gateCapacity judges the deletion of a Machine that has no replacement yet.
func (p planner) gateCapacity(step plan.Step) error {
	if !step.Has(plan.DeletesMachines) || step.Target == nil {
		return nil
	}
	available := p.spec.countAvailable(p.group)
	switch {
	case available == 0 && p.group.Machine(step.Target.MachineUID).Available:
		return plan.Refuse("Wait until another is available.",
			"%s is the last available Machine of %s", step.Target.Name, p.group.Name)
	case available < p.capacity()-len(p.spec.Leaving):
		return plan.Refuse("Fix it first.", "another Machine of %s has become unavailable", p.group.Name)
	}
	return nil
}

func (p planner) gateForeignMarks() error {
	for _, m := range p.machines(p.spec.isStaying) {
		if p.spec.Method == rollout.Surge && m.MarkedForDeletion && !m.MarkedByUs {
			return plan.Refuse("Remove its cluster.x-k8s.io/delete-machine annotation.",
				"someone has marked %s for deletion, although it was confirmed to stay", m.Name)
		}
	}
	return nil
}

// Rollback cancels the surge, unless the run was only interrupted. The next run then finishes it.
func (p planner) Rollback() []plan.Step {
	switch {
	case !p.Observed(cluster.SourceMachines):
		return p.WaitForMachines()
	case p.group == nil, p.Op.Status.Interrupted && p.Incomplete() != "":
		return nil
	}
	uncordons := p.Uncordons(func(t plan.Target) bool {
		if !p.present(t) {
			return false
		}
		willBeDeleted := p.group.Machine(t.MachineUID).MarkedForDeletion && p.hasSurplus() && p.wrote(plan.FinishSurge)
		return !willBeDeleted
	})
	if !p.surged() {
		return append(uncordons, p.clearMarks()...)
	}
	deleting := p.machines(func(m cluster.Machine) bool { return m.Deleting && p.spec.isLeaving(m) })
	return slices.Concat(uncordons, p.markOnly(p.surplusMachines(deleting)), []plan.Step{p.endSurge(plan.CancelSurge)})
}

func (p planner) Incomplete() string {
	if !p.Observed(cluster.SourceMachines) {
		return "the Cluster API objects cannot be read, so the replicas may or may not have been raised"
	}
	if p.group == nil {
		return ""
	}
	old := p.machines(p.spec.isLeaving)
	isGoing := func(m cluster.Machine) bool { return m.Deleting || m.MarkedForDeletion && p.hasSurplus() }
	switch {
	case p.surged():
		return fmt.Sprintf("the replicas of %s are raised from %d to %d", p.group.Name, p.spec.Replicas,
			p.group.Replicas)
	case slices.ContainsFunc(old, isGoing):
		return "the controller goes on removing the old Machines"
	case p.rolling() && len(old) > 0:
		return "the controller goes on with the rollout of " + p.group.Name
	}
	return p.IncompleteHandover()
}

func (p planner) machines(match func(cluster.Machine) bool) []cluster.Machine {
	return plan.Filter(p.group.Machines, match)
}

func notDeleting(m cluster.Machine) bool { return !m.Deleting }

// starting returns the Machines that are to stay, and are not available yet.
func (p planner) starting() []cluster.Machine {
	return p.machines(func(m cluster.Machine) bool { return p.spec.isStaying(m) && !m.Available })
}

func (p planner) present(t plan.Target) bool {
	machine := p.group.Machine(t.MachineUID)
	return machine != nil && !machine.Deleting
}

// capacity is how many available Machines the group is to have in the end.
func (p planner) capacity() int { return min(p.group.Replicas, p.spec.Replicas) - p.spec.Unavailable }

// wrote reports whether any of the actions may have changed the group's replicas.
func (p planner) wrote(actions ...plan.Action) bool { return p.Op.Status.HasBegun("", actions...) }

// surged reports whether the replicas include our surge.
func (p planner) surged() bool {
	return p.group.Replicas == p.spec.surgeReplicas() && p.wrote(plan.StartSurge, plan.FinishSurge, plan.CancelSurge)
}

// hasSurplus reports whether the controller has been told to remove Machines that it has yet to choose.
func (p planner) hasSurplus() bool { return len(p.machines(notDeleting)) > p.group.Replicas }

// rolling reports whether the MachineDeployment has been told to replace its Machines.
func (p planner) rolling() bool {
	if p.spec.Method != rollout.RolloutAfter || p.group.Rollout == nil {
		return false
	}
	return !p.group.Rollout.After.Before(p.spec.RolloutAfter)
}

func (p planner) controllerIsBehind() bool {
	return p.group.Obstacle.Reason == cluster.ReconcilePending
}
