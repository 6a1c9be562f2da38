package machines

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// ScaleSpec is a confirmed change to the replicas of a KubeadmControlPlane.
type ScaleSpec struct {
	plan.Targets
	// Size counts Machines. From can differ from Replicas while the controller is held up.
	Size plan.Size `json:"size"`
	// Field is where Cluster API keeps the replicas, and Replicas the value that it held at confirmation.
	Field    cluster.Field `json:"field"`
	Replicas int           `json:"replicas"`
	// MarkOnly marks the leaving Machines for deletion, and leaves the field to someone else.
	MarkOnly bool `json:"markOnly,omitempty"`
}

// Scale returns the operation for a decision.
func Scale(s *cluster.Snapshot, d scale.Decision, markOnly bool) (*plan.Operation, error) {
	field := s.ControlPlane.Field
	if markOnly && len(d.Leaving) == 0 {
		return nil, plan.NothingToDo("no Machine needs a mark; in Git, " + scale.GitEdit(field, d.To))
	}
	op := &plan.Operation{Notes: d.Notes, Spec: &ScaleSpec{
		Targets:  plan.BindDecision(s, d),
		Size:     plan.SizeOf(d),
		Field:    field,
		Replicas: s.ControlPlane.Replicas,
		MarkOnly: markOnly,
	}}
	if markOnly {
		op.Summary = fmt.Sprintf("mark the Machines that leave on the way from %d to %d", d.From, d.To)
		op.NextSteps = []string{
			"Now, in Git, " + scale.GitEdit(field, d.To) +
				". The marks stay until then, and would also steer a rollout.",
		}
		return op, nil
	}
	op.Summary = fmt.Sprintf("scale from %d to %d", d.From, d.To)
	op.UseLoadBalancer(s, len(d.Leaving) > 0)
	op.AddNote("Once the replicas are set, Ctrl-C will not stop the controller.")
	return op, nil
}

// Kind implements [plan.Spec].
func (*ScaleSpec) Kind() plan.Kind { return "ScaleMachines" }

// Scope implements [plan.Spec].
func (s *ScaleSpec) Scope() plan.Scope { return plan.Scope{Targets: s.Targets, Size: &s.Size} }

// Planner implements [plan.Spec].
func (s *ScaleSpec) Planner(state *plan.State) plan.Planner {
	return scalePlanner{controlPlane{state}, s}
}

type scalePlanner struct {
	controlPlane
	spec *ScaleSpec
}

// replicasSet reports whether the field holds the requested replicas.
func (p scalePlanner) replicasSet() bool { return p.ControlPlane.Replicas == p.spec.Size.To }

// hasSurplus reports whether the controller has been told to remove Machines that it has yet to choose.
func (p scalePlanner) hasSurplus() bool {
	present := plan.Filter(p.Nodes, func(n cluster.Node) bool { return n.Machine != nil && !n.Machine.Deleting })
	return len(present) > p.ControlPlane.Replicas
}

// staged is true when an unhealthy Machine must be seen to go before the others are marked. The controller deletes
// marked Machines in an order of its own, and it can take a partitioned member for healthy. Deleting a healthy
// Machine first would then cost the quorum.
func (p scalePlanner) staged() bool { return len(p.spec.Leaving) > 1 && p.spec.Leaving[0].Unhealthy }

// inFirstStage is true until the controller has begun to delete the unhealthy Machine of a staged operation.
func (p scalePlanner) inFirstStage() bool { return p.staged() && p.present(p.spec.Leaving[0]) }

// Remaining marks the leaving Machines, sets the replicas, and then follows the controller.
func (p scalePlanner) Remaining() ([]plan.Step, error) {
	if !p.observed() {
		return p.WaitForMachines(), nil
	}
	err := cmp.Or(p.checkSameCluster(), p.CheckSameBalancer())
	if err != nil {
		return nil, err
	}
	why := p.BalancerUnknown()
	if why != "" {
		return plan.WaitForState(why), nil
	}
	steps := slices.Concat(p.clearAbandonedHooks(), p.HandOverPods(p.present))
	markFirst := p.spec.Leaving
	if p.inFirstStage() {
		markFirst = markFirst[:1]
		if !p.machine(markFirst[0]).HasPreDrainHook {
			const title = "Hold %s, so that the controller chooses no other Machine"
			steps = append(steps, plan.Do(plan.AddPreDrainHook, markFirst[0], title))
		}
	}
	steps = slices.Concat(steps, p.addPreTerminateHooks(), p.mark(markFirst))
	if p.spec.MarkOnly {
		return steps, nil
	}
	steps = slices.Concat(steps,
		p.setReplicas(), p.secondStage(), p.deletions(p.replicasSet()), p.addNewBackends(), p.awaitNewMachines())
	return plan.ThenVerify(steps, verifyTitle, p.problem()), nil
}

// clearAbandonedHooks removes the hooks of a run whose record is lost, but for those that this operation would add.
func (p scalePlanner) clearAbandonedHooks() []plan.Step {
	leaving := p.spec.Leaving
	if p.staged() {
		leaving = leaving[1:]
	}
	return append(plan.ForEach(p.spec.Staying, p.clearHooks), plan.ForEach(leaving, p.clearPreDrainHook)...)
}

func (p scalePlanner) mark(targets []plan.Target) []plan.Step {
	var steps []plan.Step
	for _, t := range targets {
		if p.present(t) && !p.machine(t).MarkedForDeletion {
			steps = append(steps, plan.Do(plan.MarkForDeletion, t, "Mark %s for deletion"))
		}
	}
	return steps
}

// setReplicas first moves etcd's leadership off a leaving Machine. etcd drops writes while its leadership moves, and
// the controller would move it at its busiest moment, before any hook has drained the leader's apiserver.
func (p scalePlanner) setReplicas() []plan.Step {
	if p.replicasSet() {
		return nil
	}
	var steps []plan.Step
	for _, t := range p.spec.Leaving {
		if p.isLeader(t) && p.BackendOf(t) != nil {
			steps = append(p.isolate(t), plan.MoveLeaderStep(t))
		}
	}
	set := plan.ReplicasParams{Field: p.spec.Field, From: p.spec.Replicas, To: p.spec.Size.To}.Step(plan.SetReplicas)
	set.Drains = p.Scope.LeavingMachines(p.Snapshot)
	return append(steps, set.AsIrreversible())
}

// secondStage marks the healthy Machines once the unhealthy one waits at its pre-drain hook, and removes that hook.
func (p scalePlanner) secondStage() []plan.Step {
	if !p.staged() {
		return nil
	}
	unhealthy := p.spec.Leaving[0]
	if !p.inFirstStage() {
		return p.clearPreDrainHook(unhealthy)
	}
	return slices.Concat(p.awaitFirstStage(), p.mark(p.spec.Leaving[1:]), []plan.Step{removePreDrainHook(unhealthy)})
}

func (p scalePlanner) awaitFirstStage() []plan.Step {
	const title = "Wait until the controller takes %s"
	return []plan.Step{plan.WaitOn("chosen", p.spec.Leaving[0], title, p.controllerProgress())}
}

func (p scalePlanner) awaitNewMachines() []plan.Step {
	var steps []plan.Step
	newNodes := p.newNodes()
	for i := range p.spec.Size.To - p.spec.Size.From {
		ordinal := strconv.Itoa(p.spec.Size.From + i + 1)
		step := plan.WaitFor("joined/"+ordinal, "Wait until node "+ordinal+" has joined", p.controllerProgress())
		if i < len(newNodes) {
			step.Title = "Wait until " + newNodes[i].Name + " has joined"
			step.Waiting = p.ProblemOf(newNodes[i].Name)
			healthy := step.Waiting == "" && p.Observed(cluster.SourceNodes)
			// The controller creates the next Machine only once this one is healthy.
			if healthy || i+1 < len(newNodes) {
				continue
			}
		}
		steps = append(steps, step)
	}
	return steps
}

func (p scalePlanner) checkSameCluster() error {
	field, now := p.spec.Field, p.ControlPlane
	switch {
	case now.Field.UID != field.UID || now.Field.Path != field.Path:
		return p.Diverged("the replicas are no longer set in the %s %s that was confirmed", field.Kind, field.Name)
	case !p.replicasSet() && p.Done(plan.SetReplicas, ""):
		hint := fmt.Sprintf("Find its owner: kubectl get %s %s -n %s -o yaml --show-managed-fields",
			field.Kind, field.Name, p.Target.Namespace)
		return plan.Refuse(hint, "%s was set to %d, and someone has since set it to %d",
			field.Path, p.spec.Size.To, now.Replicas)
	case !p.replicasSet() && now.Replicas != p.spec.Replicas:
		return p.Diverged("someone has changed %s from %d to %d", field.Path, p.spec.Replicas, now.Replicas)
	}
	err := p.checkStayingArePresent()
	expectsNewMachines := p.replicasSet() && p.spec.Size.To >= p.spec.Size.From
	if err == nil && len(p.newNodes()) > 0 && !expectsNewMachines {
		return p.refuseNewMachine()
	}
	return err
}

func (p scalePlanner) Gate(step plan.Step) error {
	if !p.observed() {
		return plan.GateHealth(p.Report.Blockers())
	}
	sparesClients := step.Action == plan.AddPreTerminateHook || step.Action == plan.RemovePreTerminateHook ||
		step.Has(plan.ChangesBackend)
	endsSecondStage := p.staged() && !p.inFirstStage() &&
		(step.Action == plan.MarkForDeletion || step.Action == plan.RemovePreDrainHook)
	switch {
	case p.ControlPlane.Paused != "" && !step.Has(plan.ReleasesMachine):
		return p.refusePaused()
	case p.BalancerUnknown() != "":
		return plan.GateHealth(p.Report.Blockers())
	case p.replicasSet() && sparesClients: // The controller goes on, whether or not these steps are taken.
		return p.GateBackends(step)
	case p.replicasSet() && endsSecondStage: // These keep the controller to the plan, whatever the cluster's health.
		return nil
	}
	err := cmp.Or(p.gateForeignMarks(), p.gateStayingServe(step), p.GateBackends(step), p.gateEndpoint(step))
	switch {
	case err != nil:
		return err
	case p.replicasSet() && (step.Action == plan.Wait || step.Action == plan.DeleteNode):
		return p.checkStayingAreHealthy()
	case !p.replicasSet() && p.ControlPlane.Busy != "":
		return p.refuseBusy()
	}
	return plan.GateHealth(p.blockers())
}

// blockers exempts only a Machine that was confirmed as unhealthy, since any other would not be the first to go.
func (p scalePlanner) blockers() []health.Finding {
	unhealthyLeaves := len(p.spec.Leaving) > 0 && p.spec.Leaving[0].Unhealthy
	var exempt []string
	if unhealthyLeaves {
		exempt = append(exempt, p.spec.Leaving[0].Name)
	}
	mismatchExpected := unhealthyLeaves || p.replicasSet()
	return slices.DeleteFunc(p.Report.Blockers(exempt...), func(f health.Finding) bool {
		return mismatchExpected && f.Check == health.CheckMachineCount
	})
}

func (p scalePlanner) gateForeignMarks() error {
	for _, t := range p.spec.Staying {
		machine := p.machine(t)
		if machine != nil && machine.MarkedForDeletion {
			return plan.Refuse("Remove its cluster.x-k8s.io/delete-machine annotation.",
				"someone has marked %s for deletion, although it was confirmed to stay", t.Name)
		}
	}
	return nil
}

// gateStayingServe keeps the controller from deleting the last Machine that gets requests.
func (p scalePlanner) gateStayingServe(step plan.Step) error {
	applies := step.Has(plan.DeletesMachines) && p.Op.LoadBalancerKind != "" && len(p.spec.Leaving) > 0
	if applies && !lb.ServesAny(p.Snapshot, plan.Names(p.spec.Staying)) {
		return plan.Refuse("Promote a node that stays: "+p.Hints.CommandLine("lb status"),
			"the load balancer has no other serving apiserver than on the nodes that leave")
	}
	return nil
}

// Rollback leaves the marks once the controller has been told, since it would otherwise choose for itself.
func (p scalePlanner) Rollback() []plan.Step {
	switch {
	case !p.observed():
		return p.WaitForMachines()
	case !p.hasSurplus():
		return slices.Concat(plan.ForEach(p.spec.Leaving, p.unmark), p.restoreBackends(), p.Uncordons(p.present))
	case !p.staged():
		return p.restoreBackends()
	case p.inFirstStage(): // A pre-drain hook that is left behind would block the controller for good.
		return append(p.restoreBackends(), p.awaitFirstStage()...)
	}
	return slices.Concat(p.mark(p.spec.Leaving[1:]), p.secondStage(), p.restoreBackends())
}

func (p scalePlanner) unmark(t plan.Target) []plan.Step {
	var steps []plan.Step
	if p.present(t) && p.machine(t).MarkedByUs {
		steps = append(steps, plan.Do(plan.UnmarkForDeletion, t, "Take the mark off %s"))
	}
	return append(steps, p.clearPreDrainHook(t)...)
}

func (p scalePlanner) Incomplete() string {
	if !p.observed() {
		return "the Cluster API objects cannot be read, so the replicas and the marks may or may not have been written"
	}
	prefix := fmt.Sprintf("replicas is %d, and the controller ", p.ControlPlane.Replicas)
	switch {
	case p.hasSurplus() && p.inFirstStage():
		return prefix + "will wait at a hook on " + p.spec.Leaving[0].Name + " until this command is run again"
	case p.hasSurplus():
		return prefix + "goes on removing the marked Machines"
	case p.replicasSet() && p.checkSameCluster() == nil:
		return prefix + "goes on until it is reached" + p.unattendedBalancer()
	}
	return p.IncompleteHandover()
}

func (c controlPlane) unattendedBalancer() string {
	if c.Op.LoadBalancerKind == "" {
		return ""
	}
	return ", with nothing to keep the load balancer in sync"
}
