package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Changes returns the kinds of change that an operation makes, of those that a narrow finding can bear on.
// Removing only what is broken is a repair, and so is none.
func Changes(scope Scope, steps []Step) []health.Change {
	isSound := func(t Target) bool { return !t.Unhealthy }
	if len(scope.Leaving) > 0 && !slices.ContainsFunc(scope.Leaving, isSound) {
		return nil
	}
	var changes []health.Change
	evicts := func(step Step) bool {
		return step.Has(MovesPods) || step.Has(DeletesMachines) && len(scope.Leaving) > 0
	}
	if slices.ContainsFunc(steps, evicts) {
		changes = append(changes, health.MovingPods)
	}
	if scope.Size == nil || scope.OfEtcd {
		return changes
	}
	if len(scope.Leaving) > 0 {
		changes = append(changes, health.RemovingNode)
	}
	if scope.Size.To > len(scope.Staying) {
		changes = append(changes, health.AddingNode)
	}
	return changes
}

// CheckBearing refuses an operation if a thorough report has a fault that bears on one of its changes.
func CheckBearing(report *health.Report, scope Scope, changes []health.Change) error {
	for _, change := range changes {
		blockers := report.BlockersOf(change, Names(scope.Leaving)...)
		if len(blockers) == 0 {
			continue
		}
		reason := "a node that joins would take on a fault of its peers"
		switch change {
		case health.MovingPods:
			reason = "the pods that it evicts would not come back"
		case health.RemovingNode:
			reason = "the nodes that stay could not do the work of those that leave"
		case health.AddingNode:
		}
		return &health.Refusal{Reason: reason, Hint: blockers[0].Hint, Findings: blockers}
	}
	return nil
}
