package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// ReplaceMachines replaces Machines of a KubeadmControlPlane: sound ones new before old, and sick ones old before new.
const ReplaceMachines Kind = "ReplaceMachines"

// beginLimit is how long a controller may take to act on what it has been told.
const beginLimit = 10 * time.Minute

func replacing(batch []rollout.Verdict) string {
	var names []string
	for _, v := range batch {
		names = append(names, v.Machine)
	}
	return "replace " + strings.Join(names, ", ")
}

// ReplaceMachinesIntent binds a batch of verdicts on the control plane to the Machines that it means.
func ReplaceMachinesIntent(s *cluster.Snapshot, batch []rollout.Verdict) *Intent {
	group := s.Group(batch[0].GroupUID)
	intent := &Intent{Kind: ReplaceMachines, Summary: replacing(batch), Group: group.UID, Method: batch[0].Method, Count: group.Replicas, From: group.Replicas, To: group.Replicas}
	for _, node := range s.Nodes {
		t := Bind(s, node.Name)
		if !slices.ContainsFunc(batch, func(v rollout.Verdict) bool { return v.UID == t.MachineUID }) {
			intent.Staying = append(intent.Staying, t)
			continue
		}
		t.Unhealthy = intent.Method == rollout.DeleteFirst
		intent.Leaving = append(intent.Leaving, t)
	}
	if intent.Tolerance = group.Replicas - cluster.Majority(group.Replicas); s.Etcd.External {
		voters, live := s.Membership().Voters()
		intent.Tolerance = max(min(group.Replicas-1, live-cluster.Majority(voters)), 0)
	}
	if intent.Method == rollout.RolloutAfter {
		// A time in the past, so that no clock of ours matters. The controller goes by the object's age, not the host's.
		intent.After = group.Machine(batch[0].UID).Created.Add(time.Second)
		if group.Replicas == 1 && !s.Etcd.External {
			intent.Notes = append(intent.Notes, "On the way etcd has two voters, and then tolerates no failure.")
		}
	}
	for _, v := range batch {
		if group.Machine(v.UID).HoldsEndpoint {
			intent.Notes = append(intent.Notes, scale.EndpointOutageNote(v.Machine))
		}
	}
	intent.through(s, intent.Method == rollout.RolloutAfter)
	intent.Notes = append(intent.Notes, "Once the controller has been told, Ctrl-C will not stop it.")
	return intent
}

type planeRoll struct{ machines }

func (r planeRoll) group() *cluster.Group { return r.Snapshot.Group(r.Intent.Group) }

func (r planeRoll) sickFirst() bool { return r.Method == rollout.DeleteFirst }

// told reports whether the controller will take the target without any further word from us.
func (r planeRoll) told(t Target) bool {
	if !r.present(t) {
		return true
	}
	if r.sickFirst() {
		return r.machine(t).Remediating
	}
	return r.group() != nil && !r.group().Rollout.After.Before(r.After)
}

func (r planeRoll) underWay() bool { return slices.ContainsFunc(r.Leaving, r.told) }

func (r planeRoll) Remaining() ([]Step, error) {
	if !r.visible() {
		return []Step{Blind(firstFault(r.report.Blockers()))}, nil
	}
	if err := cmp.Or(r.diverged(), r.requireSameBalancer()); err != nil {
		return nil, err
	}
	if why := r.poolUnseen(); why != "" {
		return []Step{Blind(why)}, nil
	}
	steps := r.handOverPods(r.present)
	if r.sickFirst() {
		steps = slices.Concat(steps, r.condemn(), r.removals(), r.admissions())
	} else {
		steps = slices.Concat(steps, r.hooks(), r.order(), r.admissions(), r.nextArrival(), r.departures())
	}
	if r.sickFirst() || !slices.ContainsFunc(r.Leaving, r.present) {
		for i := range r.Leaving {
			steps = append(steps, r.arrival(i)...)
		}
	}
	return verify(steps, "Verify that Machines, Nodes and members agree and are healthy", r.unsettled()), nil
}

func (r planeRoll) order() []Step {
	if !slices.ContainsFunc(r.Leaving, func(t Target) bool { return !r.told(t) }) {
		return nil
	}
	return []Step{setRollout(r.group().Rollout.Field, r.After)}
}

func setRollout(field cluster.Field, after time.Time) Step {
	title := fmt.Sprintf("Set %s of %s %s to %s", field.Path, field.Kind, field.Name, after.UTC().Format(time.RFC3339))
	return Step{Action: SetRollout, Commits: true, Title: title}
}

// nextArrival is the newcomer that the controller waits for before it takes another Machine.
func (r planeRoll) nextArrival() []Step {
	gone := 0
	for _, t := range r.Leaving {
		if machine := r.machine(t); machine == nil && len(r.sweep(t)) == 0 {
			gone++
		} else if machine == nil || machine.Deleting {
			return nil
		}
	}
	if gone == len(r.Leaving) {
		return nil
	}
	return r.arrival(gone)
}

func (r planeRoll) arrival(i int) []Step {
	newcomers := r.newcomers()
	made := wait(fmt.Sprint("made/", i), "Wait until the controller makes a new Machine", r.controller()).within(beginLimit)
	joined := wait(fmt.Sprint("joined/", i), "Wait until it has joined", "")
	if i >= len(newcomers) {
		return []Step{made, joined}
	}
	name := newcomers[i].Name
	if joined.Title, joined.Waiting = "Wait until "+name+" has joined", r.faultOf(name); joined.Waiting == "" && r.Observed(cluster.SourceNodes) {
		return nil
	}
	return []Step{joined}
}

// condemn tells the controller of every sick Machine, since it makes no new one while any is left.
func (r planeRoll) condemn() []Step {
	var steps []Step
	for _, t := range r.Leaving {
		if r.told(t) {
			continue
		}
		if !r.machine(t).SkipsDrain && kubeletIsLost(r.Node(t.Name)) {
			steps = append(steps, do(SkipDrain, t, "Let %s go without a drain, which its kubelet could not finish"))
		}
		steps = append(steps, r.withdraw(t)...)
		if machine := r.group().Machine(t.MachineUID); machine != nil && machine.Remediable && len(r.Leaving) == 1 {
			steps = append(steps, do(Remediate, t, "Have its MachineHealthCheck remediate %s").committing())
		} else {
			steps = append(steps, do(DeleteMachine, t, "Delete the Machine of %s").committing())
		}
	}
	return steps
}

// kubeletIsLost reports whether the kubelet cannot finish a drain. A sick apiserver cuts it off only if it talks to
// its own node's, and its Node is then not ready.
func kubeletIsLost(node *cluster.Node) bool {
	return node == nil || !node.Kubelet.OK() || !node.APIServer.Probe.OK() && node.NotReady != ""
}

func (r planeRoll) removals() []Step {
	var steps []Step
	for _, t := range r.Leaving {
		machine := r.machine(t)
		if machine == nil {
			steps = slices.Concat(steps, r.sweep(t), r.vacate(t, r.isSlot(t)))
			continue
		}
		if !machine.Deleting && machine.Remediating {
			steps = append(steps, await("taken", t, "Wait until the controller begins to delete %s", "the MachineHealthCheck may forbid remediation now").within(beginLimit))
		}
		steps = slices.Concat(steps, []Step{await("gone", t, "Wait until %s has left", machine.Progress)}, r.willVacate(t, r.isSlot(t)))
	}
	return steps
}

func (r planeRoll) diverged() error {
	again := "See where it stands: " + r.CommandLine("health")
	switch {
	case r.group() == nil:
		return refuse(again, "the KubeadmControlPlane that was confirmed is gone")
	case r.ControlPlane.Replicas != r.Count:
		return refuse(again, "someone has changed the count from %d to %d", r.Count, r.ControlPlane.Replicas)
	case len(r.order()) > 0 && r.done(SetRollout, "") && !r.sickFirst():
		return refuse(again, "%s was set, and someone has since taken it back", r.group().Rollout.Field.Path)
	case len(r.newcomers()) > 0 && !r.underWay():
		return refuse(again, "Machine %s has appeared since the plan was confirmed", r.newcomers()[0].Machine.Name)
	}
	for _, t := range r.Staying {
		if !r.present(t) {
			return refuse(again, "%s is being removed, although it was confirmed to stay", t.Name)
		}
	}
	return nil
}

func (r planeRoll) Gate(step Step) error {
	switch {
	case !r.visible() || r.poolUnseen() != "":
		return blocked(r.report.Blockers())
	case step.Action == Unhook:
		return nil
	case r.ControlPlane.Paused != "":
		return refuse("Resume it.", "%s is paused", r.ControlPlane.Paused)
	case step.Action == Wait || step.Action == DeleteNode:
		return r.watchSurvivors()
	case r.underWay() && (step.Action == Hook || step.Action.onPool()):
		return r.gatePool(step)
	case r.ControlPlane.Busy != "" && !r.underWay():
		return refuse("Wait for it.", "%s is busy: %s", r.ControlPlane.Name, r.ControlPlane.Busy)
	case r.gateEndpoint(step) != nil:
		return r.gateEndpoint(step)
	case r.sickFirst():
		return cmp.Or(r.gateRemoval(step), r.gatePool(step))
	case r.group().Rollout.DeletesFirst:
		return refuse("Set its maxSurge to 1.", "%s would now delete before it creates", r.ControlPlane.Name)
	}
	for _, t := range r.Staying {
		if machine := r.group().Machine(t.MachineUID); machine != nil && (machine.MarkedForDeletion || machine.Created.Before(r.After)) {
			return refuse("See why: "+r.CommandLine("rollout", "--expired", "--dry-run"), "the controller would take %s, which was confirmed to stay", t.Name)
		}
	}
	return blocked(r.report.Blockers())
}

// gateRemoval is all that stands before a deletion: the controller has no quorum check before v1.13, and none for an only Machine.
func (r planeRoll) gateRemoval(step Step) error {
	if len(r.Staying) == 0 {
		return refuse("Restore it from a snapshot.", "no Machine would be left")
	}
	faults := slices.DeleteFunc(r.report.Blockers(Names(r.Leaving)...), func(f health.Finding) bool { return f.Check == health.CheckMachineCount })
	onPods := step.Action == Cordon || step.Action == HandOver
	if err := blocked(faults); err != nil || r.Etcd.External || step.On == nil || onPods {
		return err
	}
	return r.gateQuorum(do(RemoveMember, *step.On, "%s"))
}

func (r planeRoll) Unwind() []Step {
	if !r.visible() {
		return []Step{Blind(firstFault(r.report.Blockers()))}
	}
	stays := func(t Target) bool {
		goesAnyway := r.told(t) && (r.Interrupted || !r.sickFirst())
		return r.present(t) && !goesAnyway
	}
	var steps []Step
	for _, t := range r.Leaving {
		if !stays(t) {
			continue
		}
		if machine := r.machine(t); machine.Remediating && r.begun(t, Remediate) {
			steps = append(steps, do(Reprieve, t, "Call the remediation of %s off"))
		}
		if machine := r.machine(t); machine.SkipsDrain && r.begun(t, SkipDrain) {
			steps = append(steps, do(KeepDrain, t, "Have %s drained again when it is deleted"))
		}
	}
	return slices.Concat(steps, r.restoreBackends(), r.unhooks(), r.uncordons(stays))
}

func (r planeRoll) InFlight() string {
	switch {
	case !r.visible():
		return "the Cluster API objects cannot be read, so the controller may or may not have been told"
	case r.diverged() != nil:
		return ""
	case !r.underWay():
		return r.handoverInFlight()
	case r.Through != "":
		return "the controller goes on with the replacement, with nobody to keep the load balancer in step"
	}
	return "the controller goes on with the replacement"
}
