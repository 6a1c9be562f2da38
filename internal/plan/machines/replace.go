package machines

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// controllerTimeout is how long the controller may take to act on what it has been told.
const controllerTimeout = 10 * time.Minute

// ReplaceSpec is a confirmed replacement of Machines. Healthy ones go after their replacements have joined,
// and unhealthy ones before.
type ReplaceSpec struct {
	plan.Targets
	// Size has the KubeadmControlPlane's replicas as both From and To.
	Size plan.Size `json:"size"`
	// GroupUID is the UID of the KubeadmControlPlane.
	GroupUID string         `json:"groupUID"`
	Method   rollout.Method `json:"method"`
	// CreatedBefore is what [rollout.RolloutAfter] sets: the controller replaces the Machines that are older.
	CreatedBefore time.Time `json:"createdBefore,omitzero"`
	// Config, if set, is written together with that time.
	Config *plan.ConfigChange `json:"config,omitempty"`
	// Edit, if set, takes the place of CreatedBefore. It outdates every Machine.
	Edit *plan.Edit `json:"edit,omitempty"`
}

// Replace returns the operation for a batch of verdicts on the control plane.
func Replace(s *cluster.Snapshot, batch []rollout.Verdict) *plan.Operation {
	group := s.Group(batch[0].GroupUID)
	spec := &ReplaceSpec{
		Size: plan.Size{
			From: group.Replicas, To: group.Replicas, FaultTolerance: faultTolerance(s, group.Replicas),
		},
		GroupUID: group.UID,
		Method:   batch[0].Method,
	}
	for _, node := range s.Nodes {
		t := plan.Bind(s, node.Name)
		if slices.ContainsFunc(batch, func(v rollout.Verdict) bool { return v.UID == t.MachineUID }) {
			t.Unhealthy = spec.Method == rollout.DeleteFirst
			spec.Leaving = append(spec.Leaving, t)
		} else {
			spec.Staying = append(spec.Staying, t)
		}
	}
	op := &plan.Operation{Spec: spec}
	if spec.Method == rollout.RolloutAfter {
		// This time is in the past, so our own clock does not matter. The controller goes by the age of the object.
		spec.CreatedBefore = group.Machine(batch[0].UID).Created.Add(time.Second)
		if group.Replicas == 1 && !s.Etcd.External {
			op.AddNote("On the way etcd has two voters, and then tolerates no failure.")
		}
	}
	var names []string
	for _, v := range batch {
		names = append(names, v.Machine)
		if group.Machine(v.UID).HoldsEndpoint {
			op.AddNote(scale.EndpointOutageNote(v.Machine))
		}
	}
	op.Summary = "replace " + strings.Join(names, ", ")
	op.UseLoadBalancer(s, spec.Method == rollout.RolloutAfter)
	op.AddNote("Once the controller has been told, Ctrl-C will not stop it.")
	return op
}

func faultTolerance(s *cluster.Snapshot, replicas int) int {
	if !s.Etcd.External {
		return replicas - cluster.Majority(replicas)
	}
	voters, healthy := s.Membership().Voters()
	return max(min(replicas-1, healthy-cluster.Majority(voters)), 0)
}

// Kind implements [plan.Spec].
func (*ReplaceSpec) Kind() plan.Kind { return "ReplaceMachines" }

// Scope implements [plan.Spec].
func (s *ReplaceSpec) Scope() plan.Scope {
	return plan.Scope{Targets: s.Targets, Size: &s.Size, Method: s.Method, GroupUID: s.GroupUID}
}

// Planner implements [plan.Spec].
func (s *ReplaceSpec) Planner(state *plan.State) plan.Planner {
	return replacePlanner{controlPlane{state}, s, state.Group(s.GroupUID)}
}

type replacePlanner struct {
	controlPlane
	spec *ReplaceSpec
	// group is nil if the KubeadmControlPlane is gone.
	group *cluster.Group
}

func (p replacePlanner) deletesFirst() bool { return p.spec.Method == rollout.DeleteFirst }

// told reports whether the controller will delete the target without any further step of ours.
func (p replacePlanner) told(t plan.Target) bool {
	switch {
	case !p.present(t):
		return true
	case p.deletesFirst():
		return p.machine(t).Remediating
	case p.spec.Edit != nil:
		subject := p.spec.Edit.Subject()
		return p.Done(plan.EditOwner, subject) ||
			p.Op.Status.IsInDoubt(plan.EditOwner, subject) && len(p.newNodes()) > 0
	}
	return p.group != nil && !p.group.Rollout.After.Before(p.spec.CreatedBefore)
}

func (p replacePlanner) untold() []plan.Target {
	return plan.Filter(p.spec.Leaving, func(t plan.Target) bool { return !p.told(t) })
}

func (p replacePlanner) underWay() bool { return slices.ContainsFunc(p.spec.Leaving, p.told) }

func (p replacePlanner) Remaining() ([]plan.Step, error) {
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
	steps := p.HandOverPods(p.present)
	if p.deletesFirst() {
		// The controller creates no Machine while an unhealthy one is left, so it is told of them all at once.
		steps = slices.Concat(steps,
			plan.ForEach(p.untold(), p.deleteUnhealthy), plan.ForEach(p.spec.Leaving, p.followDeletion),
			p.addNewBackends())
	} else {
		steps = slices.Concat(steps,
			p.addPreTerminateHooks(), p.startRollout(), p.addNewBackends(), p.awaitNextMachine(), p.deletions(true))
	}
	if p.deletesFirst() || !slices.ContainsFunc(p.spec.Leaving, p.present) {
		for i := range p.spec.Leaving {
			steps = append(steps, p.awaitNewMachine(i)...)
		}
	}
	return plan.ThenVerify(steps, verifyTitle, p.problem()), nil
}

func (p replacePlanner) startRollout() []plan.Step {
	if len(p.untold()) == 0 {
		return nil
	}
	if p.spec.Edit != nil {
		return []plan.Step{p.spec.Edit.Step(p.Scope.LeavingMachines(p.Snapshot))}
	}
	params := plan.RolloutParams{Field: p.group.Rollout.Field, After: p.spec.CreatedBefore, Config: p.spec.Config}
	return []plan.Step{params.Step(p.Scope.LeavingMachines(p.Snapshot))}
}

// awaitNextMachine waits for the new Machine that the controller needs before it deletes another old one.
func (p replacePlanner) awaitNextMachine() []plan.Step {
	gone := 0
	for _, t := range p.spec.Leaving {
		switch {
		case p.machine(t) == nil && !p.nodeIsLeft(t):
			gone++
		case !p.present(t):
			return nil
		}
	}
	if gone == len(p.spec.Leaving) {
		return nil
	}
	return p.awaitNewMachine(gone)
}

func (p replacePlanner) awaitNewMachine(i int) []plan.Step {
	newNodes := p.newNodes()
	joined := fmt.Sprint("joined/", i)
	if i >= len(newNodes) {
		const title = "Wait until the controller makes a new Machine"
		return []plan.Step{
			plan.WaitFor(fmt.Sprint("made/", i), title, p.controllerProgress()).Within(controllerTimeout),
			plan.WaitFor(joined, "Wait until it has joined", ""),
		}
	}
	problem := p.ProblemOf(newNodes[i].Name)
	if problem == "" && p.Observed(cluster.SourceNodes) {
		return nil
	}
	return []plan.Step{plan.WaitFor(joined, "Wait until "+newNodes[i].Name+" has joined", problem)}
}

func (p replacePlanner) deleteUnhealthy(t plan.Target) []plan.Step {
	var steps []plan.Step
	if !p.machine(t).SkipsDrain && kubeletIsLost(p.Node(t.Name)) {
		steps = append(steps, plan.Do(plan.SkipDrain, t,
			"Let %s go without a drain, which its kubelet could not finish"))
	}
	deletion := plan.Do(plan.DeleteMachine, t, "Delete the Machine of %s")
	machine := p.group.Machine(t.MachineUID)
	if machine != nil && machine.Remediable && len(p.spec.Leaving) == 1 {
		deletion = plan.Do(plan.Remediate, t, "Have its MachineHealthCheck remediate %s")
	}
	deletion.Drains = p.Scope.LeavingMachines(p.Snapshot)
	return slices.Concat(steps, p.BeforeStop(t), []plan.Step{deletion.AsIrreversible()})
}

// kubeletIsLost reports whether the kubelet cannot finish a drain. An unhealthy apiserver matters only to a kubelet
// that talks to its own node's, and the Node is then not Ready.
func kubeletIsLost(node *cluster.Node) bool {
	return node == nil || !node.Kubelet.OK() || !node.APIServer.Probe.OK() && node.NotReady != ""
}

func (p replacePlanner) followDeletion(t plan.Target) []plan.Step {
	machine := p.machine(t)
	if machine == nil {
		return p.afterDeletion(t)
	}
	var steps []plan.Step
	if !machine.Deleting && machine.Remediating {
		start := awaitDeletionStart(t, "the MachineHealthCheck may forbid remediation now")
		steps = append(steps, start.Within(controllerTimeout))
	}
	return append(steps, p.awaitDeletion(t, machine.Progress)...)
}

func (p replacePlanner) checkSameCluster() error {
	switch {
	case p.group == nil:
		return p.Diverged("the KubeadmControlPlane that was confirmed is gone")
	case p.ControlPlane.Replicas != p.spec.Size.To:
		return p.Diverged("someone has changed the replicas from %d to %d", p.spec.Size.To, p.ControlPlane.Replicas)
	case p.Done(plan.SetRolloutAfter, "") && len(p.untold()) > 0:
		return p.Diverged("%s was set, and someone has since taken it back", p.group.Rollout.Field.Path)
	case len(p.newNodes()) > 0 && !p.underWay():
		return p.refuseNewMachine()
	}
	return p.checkStayingArePresent()
}

func (p replacePlanner) Gate(step plan.Step) error {
	switch {
	case !p.observed() || p.BalancerUnknown() != "":
		return plan.GateHealth(p.Report.Blockers())
	case step.Has(plan.ReleasesMachine):
		return nil
	case p.ControlPlane.Paused != "":
		return p.refusePaused()
	case step.Action == plan.Wait || step.Action == plan.DeleteNode:
		return p.checkStayingAreHealthy()
	case p.underWay() && (step.Action == plan.AddPreTerminateHook || step.Has(plan.ChangesBackend)):
		return p.GateBackends(step)
	case !p.underWay() && p.ControlPlane.Busy != "":
		return p.refuseBusy()
	case p.deletesFirst():
		return cmp.Or(p.gateEndpoint(step), p.gateDeletion(step), p.GateBackends(step))
	}
	return cmp.Or(p.gateEndpoint(step), p.gateRollout(), plan.GateHealth(p.Report.Blockers()))
}

// gateRollout refuses a rollout that would delete another Machine than was confirmed, or delete before it creates.
func (p replacePlanner) gateRollout() error {
	if p.group.Rollout.DeletesFirst {
		return plan.Refuse("Set its maxSurge to 1.", "%s would now delete before it creates", p.ControlPlane.Name)
	}
	for _, t := range p.spec.Staying {
		machine := p.group.Machine(t.MachineUID)
		if machine != nil && (machine.MarkedForDeletion || machine.Created.Before(p.spec.CreatedBefore)) {
			return plan.Refuse("See why: "+p.Hints.CommandLine("rollout", "--expired", "--dry-run"),
				"the controller would take %s, which was confirmed to stay", t.Name)
		}
	}
	return nil
}

// gateDeletion is the only check before an unhealthy Machine is deleted: the controller has no quorum check before
// v1.13, and none for an only Machine. It also judges the steps that prepare for the deletion, so that they are not
// taken for one that would be refused.
func (p replacePlanner) gateDeletion(step plan.Step) error {
	if len(p.spec.Staying) == 0 {
		return plan.Refuse("Restore it from a snapshot.", "no Machine would be left")
	}
	blockers := p.Report.Blockers(plan.Names(p.spec.Leaving)...)
	err := plan.GateHealth(plan.Filter(blockers, func(f health.Finding) bool {
		return f.Check != health.CheckMachineCount
	}))
	if err != nil || p.Etcd.External || step.Target == nil || step.Has(plan.MovesPods) {
		return err
	}
	return p.GateMemberRemoval(*step.Target)
}

func (p replacePlanner) Rollback() []plan.Step {
	if !p.observed() {
		return p.WaitForMachines()
	}
	// A rollout cannot be called off. A remediation can, unless the next run is to finish it.
	stays := func(t plan.Target) bool {
		goesAnyway := p.told(t) && (p.Op.Status.Interrupted || !p.deletesFirst())
		return p.present(t) && !goesAnyway
	}
	var steps []plan.Step
	for _, t := range plan.Filter(p.spec.Leaving, stays) {
		machine := p.machine(t)
		if machine.Remediating && p.Begun(t, plan.Remediate) {
			steps = append(steps, plan.Do(plan.CancelRemediation, t, "Cancel the remediation of %s"))
		}
		if machine.SkipsDrain && p.Begun(t, plan.SkipDrain) {
			steps = append(steps, plan.Do(plan.RestoreDrain, t, "Have %s drained again when it is deleted"))
		}
	}
	return slices.Concat(steps, p.restoreBackends(), p.Uncordons(stays))
}

func (p replacePlanner) Incomplete() string {
	switch {
	case !p.observed():
		return "the Cluster API objects cannot be read, so the controller may or may not have been told"
	case p.checkSameCluster() != nil:
		return ""
	case !p.underWay() && p.spec.Edit != nil && p.Op.Status.IsInDoubt(plan.EditOwner, p.spec.Edit.Subject()):
		return "the controller may or may not have been told"
	case !p.underWay():
		return p.IncompleteHandover()
	}
	return "the controller goes on with the replacement" + p.unattendedBalancer()
}
