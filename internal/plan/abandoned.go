package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Recovery is what a scheduled run does with an operation whose process is gone.
type Recovery int

// The recoveries.
const (
	// LeaveAlone is for another command's operation that holds no controller up.
	LeaveAlone Recovery = iota
	// Finish takes the remaining steps.
	Finish
	// GiveUp undoes what can be undone, and drops the record.
	GiveUp
)

// ChangesMachineControlPlane reports whether the operation can leave a hook on a Machine.
func (i *Intent) ChangesMachineControlPlane() bool {
	return i.Kind == ScaleMachines || i.Kind == ReplaceMachines || i.Kind == RemoveHooks
}

// Recover decides on an abandoned operation. own is true if the same command began it. Another command's is
// finished only where it cannot be taken back, since whoever killed it may have meant to stop it.
func Recover(intent *Intent, s *cluster.Snapshot, options health.Options, own bool) Recovery {
	if !intent.ChangesMachineControlPlane() || s.ControlPlane == nil || !s.Observed(cluster.SourceMachines) {
		if own {
			return Finish
		}
		return LeaveAlone
	}
	planner, err := For(intent, s, options)
	if err != nil {
		return LeaveAlone
	}
	if _, err := planner.Remaining(); err != nil {
		return GiveUp
	}
	if own || intent.Kind == RemoveHooks || planner.InFlight() != "" || intent.HalfHandedOver() != "" {
		return Finish
	}
	return GiveUp
}

// RequireBalancerToUndo refuses to give an operation up without the load balancer in which it has disabled a backend.
func RequireBalancerToUndo(intent *Intent, s *cluster.Snapshot, options health.Options) error {
	if !intent.ChangesMachineControlPlane() || intent.Through == "" || s.Balancer != nil {
		return nil
	}
	disabled := machines{newBase(intent, s, options)}.disabledByUs()
	if len(disabled) == 0 {
		return nil
	}
	return refuse("Give the same --lb flags as before. To leave it disabled: "+
		options.CommandLine("scale", "--abort", "--lb", "none"),
		"%q has disabled %s in a load balancer (%s) that this run does not know, so any hook stays",
		intent.Summary, disabled[0].Name, intent.Through)
}

// RemoveHooks takes off the hooks of a run whose record is lost, as it is after clusterctl move.
const RemoveHooks Kind = "RemoveHooks"

// RemoveHooksIntent returns nil if no Machine has a hook of ours.
func RemoveHooksIntent(s *cluster.Snapshot) *Intent {
	intent := &Intent{Kind: RemoveHooks, Summary: "take abandoned hooks off"}
	hooked := false
	for _, node := range s.Nodes {
		machine := node.Machine
		if machine == nil {
			continue
		}
		intent.Staying = append(intent.Staying, Bind(s, node.Name))
		if !machine.HasPreTerminateHook && !machine.HasPreDrainHook {
			continue
		}
		hooked = true
		if machine.Deleting {
			intent.Notes = append(intent.Notes, "The controller then goes on deleting Machine "+machine.Name+".")
		}
	}
	if !hooked {
		return nil
	}
	intent.through(s, false)
	return intent
}

type hookRemoval struct{ machines }

func (h hookRemoval) Remaining() ([]Step, error) {
	if !h.visible() {
		return []Step{Blind(firstFault(h.report.Blockers()))}, nil
	}
	hooks := h.removeHooks(h.Staying)
	if len(hooks) == 0 {
		return nil, nil
	}
	if err := h.requireSameBalancer(); err != nil {
		return nil, err
	}
	if why := h.poolUnseen(); why != "" {
		return []Step{Blind(why)}, nil
	}
	// Nothing tells what the lost run has disabled, so every backend that is not recorded as drained comes back.
	var steps []Step
	for _, t := range h.Staying {
		node := h.Node(t.Name)
		if h.present(t) && node != nil && !node.BackendDrained && h.backend(t) != nil && !h.enabled(t) {
			steps = append(steps, h.restoreBackend(t)...)
		}
	}
	steps = slices.DeleteFunc(steps, func(step Step) bool { return step.Action == Wait })
	return append(steps, hooks...), nil
}

func (h hookRemoval) Gate(step Step) error {
	if !h.visible() || h.poolUnseen() != "" {
		return blocked(h.report.Blockers())
	}
	letsMachineGo := (step.Action == Unhook || step.Action == Release) && !h.present(*step.On)
	if letsMachineGo && !h.Etcd.External {
		return h.gateQuorum(do(RemoveMember, *step.On, "%s"))
	}
	return h.gatePool(step)
}

func (hookRemoval) Unwind() []Step   { return nil }
func (hookRemoval) InFlight() string { return "" }
