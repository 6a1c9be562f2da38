package machines

import (
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// RemoveHooksSummary is the summary of the operation that [RemoveHooks] returns.
const RemoveHooksSummary = "take abandoned hooks off"

// RemoveHooksSpec removes the hooks of a run whose record is lost, as it is after clusterctl move.
type RemoveHooksSpec struct {
	// Machines are all of the control plane's, since the lost run may have disabled the backend of any.
	Machines []plan.Target `json:"machines"`
}

// RemoveHooks returns the operation that removes our hooks. If there are none, its error is otherwise.
func RemoveHooks(s *cluster.Snapshot, otherwise plan.NothingToDo) (*plan.Operation, error) {
	spec := &RemoveHooksSpec{}
	op := &plan.Operation{Summary: RemoveHooksSummary, Spec: spec}
	found := false
	for _, node := range s.Nodes {
		machine := node.Machine
		if machine == nil {
			continue
		}
		spec.Machines = append(spec.Machines, plan.Bind(s, node.Name))
		found = found || HasHook(*machine)
		if HasHook(*machine) && machine.Deleting {
			op.AddNote("The controller then goes on deleting Machine " + machine.Name + ".")
		}
	}
	if !found {
		return nil, otherwise
	}
	op.UseLoadBalancer(s, false)
	return op, nil
}

// HasHook reports whether the Machine has either of our hooks.
func HasHook(m cluster.Machine) bool { return m.HasPreTerminateHook || m.HasPreDrainHook }

// Kind implements [plan.Spec].
func (*RemoveHooksSpec) Kind() plan.Kind { return "RemoveHooks" }

// Scope implements [plan.Spec].
func (s *RemoveHooksSpec) Scope() plan.Scope {
	return plan.Scope{Targets: plan.Targets{Staying: s.Machines}}
}

// Planner implements [plan.Spec].
func (*RemoveHooksSpec) Planner(state *plan.State) plan.Planner {
	return hookPlanner{controlPlane{state}}
}

type hookPlanner struct{ controlPlane }

func (p hookPlanner) Remaining() ([]plan.Step, error) {
	if !p.observed() {
		return p.WaitForMachines(), nil
	}
	unhook := plan.ForEach(p.Scope.Staying, p.clearHooks)
	if len(unhook) == 0 {
		return nil, nil
	}
	err := p.CheckSameBalancer()
	if err != nil {
		return nil, err
	}
	why := p.BalancerUnknown()
	if why != "" {
		return plan.WaitForState(why), nil
	}
	// Nothing tells what the lost run has disabled, so every backend that is not annotated as drained is enabled.
	disabled := plan.Filter(p.Scope.Staying, func(t plan.Target) bool {
		inService := p.present(t) && p.Node(t.Name) != nil && !p.AnnotatedAsDrained(t)
		return inService && p.BackendOf(t) != nil && !p.BackendEnabled(t)
	})
	return append(plan.WithoutWaits(plan.ForEach(disabled, p.restoreBackend)), unhook...), nil
}

func (p hookPlanner) Gate(step plan.Step) error {
	if !p.observed() || p.BalancerUnknown() != "" {
		return plan.GateHealth(p.Report.Blockers())
	}
	// Once a deleted Machine is released, the controller removes its member.
	if step.Has(plan.ReleasesMachine) && !p.present(*step.Target) && !p.Etcd.External {
		return p.GateMemberRemoval(*step.Target)
	}
	return p.GateBackends(step)
}

func (hookPlanner) Rollback() []plan.Step { return nil }

func (hookPlanner) Incomplete() string { return "" }

// Recovery is what a scheduled run does with an operation whose process is gone.
type Recovery int

// The recoveries.
const (
	// LeaveAlone is for another command's operation that blocks no controller.
	LeaveAlone Recovery = iota
	// Finish takes the remaining steps.
	Finish
	// Abort rolls back what can be rolled back, and deletes the record.
	Abort
)

// UsesHooks reports whether the operation can leave a hook on a Machine.
func UsesHooks(op *plan.Operation) bool {
	switch op.Spec.(type) {
	case *ScaleSpec, *ReplaceSpec, *RemoveHooksSpec:
		return true
	}
	return false
}

// Recover decides on an abandoned operation that [UsesHooks]. own is true if the same command began it. Another
// command's is finished only where it cannot be rolled back, since whoever killed it may have meant to stop it.
func Recover(op *plan.Operation, s *cluster.Snapshot, own bool) Recovery {
	state := plan.NewState(op, s, health.Options{})
	observed := controlPlane{state}.observed()
	if !observed && own {
		return Finish
	}
	if !observed {
		return LeaveAlone
	}
	planner := op.Spec.Planner(state)
	_, err := planner.Remaining()
	_, onlyCleansUp := op.Spec.(*RemoveHooksSpec)
	pastReturn := planner.Incomplete() != "" || op.Status.HalfHandedOver() != ""
	if err == nil && (own || onlyCleansUp || pastReturn) {
		return Finish
	}
	return Abort
}
