package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// ReplaceWorkers replaces Machines of a MachineDeployment or a MachineSet.
const ReplaceWorkers Kind = "ReplaceWorkers"

// arrivalLimit is how long a new worker may take to become available.
const arrivalLimit = 30 * time.Minute

// ReplaceWorkersIntent binds a batch of verdicts on one group of workers. It names no Machine that
// stays, since a group can have more than a record has room for.
func ReplaceWorkersIntent(s *cluster.Snapshot, batch []rollout.Verdict) *Intent {
	group := s.Group(batch[0].GroupUID)
	intent := &Intent{
		Kind: ReplaceWorkers, Summary: replacing(batch), Group: group.UID, Method: batch[0].Method, Count: group.Replicas,
		After: group.Machines[len(group.Machines)-1].Created,
	}
	for _, v := range batch {
		intent.Leaving = append(intent.Leaving, workerTarget(*group.Machine(v.UID)))
	}
	intent.Short = max(group.Replicas-len(batch)-intent.available(group), 0)
	switch intent.Method {
	case rollout.DeleteFirst:
		intent.Notes = []string{fmt.Sprintf(
			"The count of %s is left to %s, so the group is a Machine short until the new one is available.",
			group.Name, group.Scaler)}
	case rollout.RolloutAfter:
		intent.Summary = "replace every Machine of " + group.Name
		intent.After = group.Rollout.NewestSet.Add(time.Second)
		intent.Notes = []string{
			group.Name + " rolls by its own strategy. Once the controller has been told, Ctrl-C will not stop it.",
		}
	}
	return intent
}

func workerTarget(m cluster.Machine) Target {
	return Target{Name: m.Name, Machine: m.Name, MachineUID: m.UID}
}

func (i *Intent) leaves(m cluster.Machine) bool {
	return slices.ContainsFunc(i.Leaving, func(t Target) bool { return t.MachineUID == m.UID })
}

// available counts the Machines that serve and are to stay.
func (i *Intent) available(group *cluster.Group) (n int) {
	for _, m := range group.Machines {
		if m.Available && !m.Deleting && !i.leaves(m) {
			n++
		}
	}
	return n
}

// Surged is the count while the new workers stand beside the old.
func (i *Intent) Surged() int { return i.Count + len(i.Leaving) }

type workerRoll struct {
	base
	group *cluster.Group
}

func (r workerRoll) blind() []Step {
	if r.Observed(cluster.SourceMachines) {
		return nil
	}
	return []Step{Blind(firstFault(r.report.Blockers()))}
}

func (r workerRoll) wrote(actions ...Action) bool { return r.begun(Target{}, actions...) }

// raised reports whether the count holds our surge.
func (r workerRoll) raised() bool {
	return r.Method == rollout.Surge && r.group.Replicas == r.Surged() && r.wrote(RaiseCount, LowerCount, RetractCount)
}

func (r workerRoll) where(match func(cluster.Machine) bool) []cluster.Machine {
	return slices.DeleteFunc(slices.Clone(r.group.Machines), func(m cluster.Machine) bool { return !match(m) })
}

// surplus reports whether the controller has been told to remove Machines that it has yet to choose.
func (r workerRoll) surplus() bool {
	return len(r.where(func(m cluster.Machine) bool { return !m.Deleting })) > r.group.Replicas
}

func (r workerRoll) Remaining() ([]Step, error) {
	if steps := r.blind(); steps != nil {
		return steps, nil
	}
	if r.group == nil {
		return nil, refuse("", "the group that was confirmed is gone")
	}
	old := r.where(r.leaves)
	handovers := r.handOverPods(r.present)
	var steps []Step
	switch {
	case r.Method == rollout.RolloutAfter:
		order, err := r.orderRollout(old)
		if err != nil {
			return nil, err
		}
		steps = slices.Concat(order, r.nextArrival(), r.departures(old), r.arrivals(len(old) > 0))
	case r.Method == rollout.DeleteFirst:
		steps = handovers
		for _, m := range old {
			if !m.Deleting {
				steps = append(steps, do(DeleteMachine, workerTarget(m), "Delete the Machine %s").committing())
			}
		}
		steps = slices.Concat(steps, r.departures(old), r.arrivals(len(old) > 0))
	case r.raised():
		steps = slices.Concat(r.arrivals(false), handovers, r.markOnly(r.toShed(old)),
			[]Step{r.setCount(LowerCount, r.Count)}, r.departures(old))
	case len(old) == 0:
		steps = r.tidy()
	case r.group.Replicas == r.Count && r.wrote(LowerCount):
		steps = slices.Concat(r.taken(old), r.departures(old))
	case r.group.Replicas != r.Count || r.done(RaiseCount, ""):
		return nil, refuse("Their count stands. Run the command again once the group has settled.", "someone has set the count of %s to %d", r.group.Name, r.group.Replicas)
	case r.surplus(): // A surge was taken back, and its marks must outlast the controller's choice.
		steps = []Step{r.awaitChoice()}
	default:
		steps = slices.Concat(r.markOnly(old), []Step{r.setCount(RaiseCount, r.Surged())}, r.arrivals(true),
			handovers, []Step{r.setCount(LowerCount, r.Count)}, r.departures(old))
	}
	unsettled := ""
	if r.group.Obstacle.Reason == cluster.ReconcilePending {
		unsettled = r.group.Obstacle.Message
	}
	return verify(steps, "Verify that "+r.group.Name+" has settled", unsettled), nil
}

func (r workerRoll) present(t Target) bool {
	machine := r.group.Machine(t.MachineUID)
	return machine != nil && !machine.Deleting
}

// rolling reports whether the MachineDeployment has been told to replace its Machines.
func (r workerRoll) rolling() bool {
	return r.Method == rollout.RolloutAfter && r.group.Rollout != nil && !r.group.Rollout.After.Before(r.After)
}

// nextArrival gives each new Machine of a rollout its own time limit.
func (r workerRoll) nextArrival() []Step {
	late := r.where(func(m cluster.Machine) bool { return !m.Available && !m.Deleting && !r.leaves(m) })
	if len(late) == 0 {
		return nil
	}
	waiting := "it is " + cmp.Or(late[0].Phase, "new")
	step := await("available", workerTarget(late[0]), "Wait until %s is available", waiting)
	return []Step{step.within(arrivalLimit)}
}

func (r workerRoll) orderRollout(old []cluster.Machine) ([]Step, error) {
	const again = "Run the command again."
	switch {
	case len(old) == 0 || r.rolling():
		return nil, nil
	case r.group.Rollout == nil || r.group.Rollout.DeletesFirst:
		return nil, refuse(again, "the strategy of %s no longer adds a Machine before it removes one", r.group.Name)
	case r.done(SetRollout, ""):
		return nil, refuse(again, "%s was set, and someone has since taken it back", r.group.Rollout.Field.Path)
	case len(r.group.Machines) > len(old):
		return nil, refuse(again, "%s has got a Machine since the plan was confirmed, which would go too", r.group.Name)
	}
	return []Step{setRollout(r.group.Rollout.Field, r.After)}, nil
}

func (r workerRoll) setCount(action Action, to int) Step {
	field := r.group.Field
	return Step{Action: action, Commits: action == LowerCount, Title: fmt.Sprintf("Set %s of %s %s to %d", field.Path, field.Kind, field.Name, to)}
}

// toShed returns as many Machines as the surge added: these, and for the rest the newest of its own.
// The controller would choose at random.
func (r workerRoll) toShed(first []cluster.Machine) []cluster.Machine {
	added := r.where(func(m cluster.Machine) bool { return m.Created.After(r.After) && !r.leaves(m) })
	slices.Reverse(added)
	all := slices.Concat(first, added)
	return all[:min(len(all), len(r.Leaving))]
}

// markOnly leaves our mark on these Machines, and on no other.
func (r workerRoll) markOnly(chosen []cluster.Machine) []Step {
	var steps []Step
	for _, m := range r.group.Machines {
		switch wanted := slices.ContainsFunc(chosen, func(c cluster.Machine) bool { return c.UID == m.UID }); {
		case m.Deleting:
		case wanted && !m.MarkedForDeletion:
			steps = append(steps, do(Mark, workerTarget(m), "Mark %s for deletion"))
		case !wanted && m.MarkedByUs:
			steps = append(steps, do(Unmark, workerTarget(m), "Take the mark off %s"))
		}
	}
	return steps
}

// arrivals waits until the group has the capacity that it had, without the old Machines.
func (r workerRoll) arrivals(foreseen bool) []Step {
	wanted, have := min(r.group.Replicas, r.Count)-r.Short, r.available(r.group)
	if have >= wanted && !foreseen {
		return nil
	}
	waiting := fmt.Sprintf("%d of %d are", have, wanted)
	if late := r.where(func(m cluster.Machine) bool { return !m.Available && !m.Deleting && !r.leaves(m) }); len(late) > 0 {
		waiting += "; " + late[0].Name + " is " + cmp.Or(late[0].Phase, "new")
	}
	return []Step{wait("available", "Wait until the Machines that stay are available", waiting).within(arrivalLimit)}
}

func (r workerRoll) awaitChoice() Step {
	return wait("chosen", "Wait until the controller takes the marked Machines", "it has yet to act").within(beginLimit)
}

func (r workerRoll) taken(old []cluster.Machine) []Step {
	if slices.ContainsFunc(old, func(m cluster.Machine) bool { return !m.Deleting }) {
		return []Step{r.awaitChoice()}
	}
	return nil
}

func (workerRoll) departures(old []cluster.Machine) []Step {
	var steps []Step
	for _, m := range old {
		steps = append(steps, await("gone", workerTarget(m), "Wait until %s has been drained and deleted", m.Progress))
	}
	return steps
}

// tidy takes our marks off, once the controller has no use for them.
func (r workerRoll) tidy() []Step {
	steps := r.markOnly(nil)
	if len(steps) > 0 && (r.surplus() || r.group.Obstacle.Reason == cluster.ReconcilePending) {
		return slices.Insert(steps, 0, r.awaitChoice().optional())
	}
	return steps
}

func (r workerRoll) Gate(step Step) error {
	switch {
	case r.blind() != nil:
		return blocked(r.report.Blockers())
	case step.Action == Wait || step.Action == Unmark:
		return nil
	case !r.group.Obstacle.IsZero():
		return refuse("Wait for it.", "%s: %s", r.group.Name, r.group.Obstacle.Message)
	case step.Action == DeleteMachine && r.available(r.group) == 0 && r.group.Machine(step.On.MachineUID).Available:
		return refuse("Wait until another is available.",
			"%s is the last available Machine of %s", step.On.Name, r.group.Name)
	case step.Action == DeleteMachine && r.available(r.group) < min(r.group.Replicas, r.Count)-r.Short-len(r.Leaving):
		return refuse("Mend it first.", "another Machine of %s has fallen sick", r.group.Name)
	}
	if strays := r.where(func(m cluster.Machine) bool {
		return m.MarkedForDeletion && !m.MarkedByUs && !m.Deleting && !r.leaves(m)
	}); len(strays) > 0 && r.Method == rollout.Surge {
		return refuse("Remove its cluster.x-k8s.io/delete-machine annotation.", "someone has marked %s for deletion, although it was confirmed to stay", strays[0].Name)
	}
	return blocked(rollout.Blockers(r.Snapshot, &r.report))
}

// Unwind gives the surge up, unless the run was only interrupted: then the next one finishes it.
func (r workerRoll) Unwind() []Step {
	switch {
	case r.blind() != nil:
		return r.blind()
	case r.group == nil, r.Interrupted && r.InFlight() != "":
		return nil
	}
	uncordons := r.uncordons(func(t Target) bool {
		if !r.present(t) {
			return false
		}
		chosen := r.group.Machine(t.MachineUID).MarkedForDeletion && r.surplus() && r.wrote(LowerCount)
		return !chosen
	})
	if !r.raised() {
		return append(uncordons, r.tidy()...)
	}
	deleting := r.where(func(m cluster.Machine) bool { return m.Deleting && r.leaves(m) })
	return slices.Concat(uncordons, r.markOnly(r.toShed(deleting)), []Step{r.setCount(RetractCount, r.Count)})
}

func (r workerRoll) InFlight() string {
	switch {
	case r.blind() != nil:
		return "the Cluster API objects cannot be read, so the count may or may not have been raised"
	case r.group == nil:
		return ""
	case r.raised():
		return fmt.Sprintf("the count of %s is raised from %d to %d", r.group.Name, r.Count, r.Surged())
	case len(r.where(func(m cluster.Machine) bool { return r.leaves(m) && (m.Deleting || m.MarkedForDeletion && r.surplus()) })) > 0:
		return "the controller goes on removing the old Machines"
	case r.rolling() && len(r.where(r.leaves)) > 0:
		return "the controller goes on with the rollout of " + r.group.Name
	}
	return r.handoverInFlight()
}
