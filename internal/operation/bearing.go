package operation

import (
	"context"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// checkBearing makes the one thorough observation of a new operation, if any of its findings could bear on the steps.
// An operation that has begun is not held up, since half of one is worse than either end.
func (r *run) checkBearing(ctx context.Context, op *plan.Operation, steps []plan.Step) error {
	scope := op.Spec.Scope()
	changes := plan.Changes(scope, steps)
	if !r.Thorough || r.request.View.ConnectOnly || len(changes) == 0 {
		return nil
	}
	view := r.request.View
	view.Thorough, view.Deep = true, false
	s, err := r.observe(ctx, view)
	if err != nil {
		return err
	}
	report := health.Evaluate(s, r.Hints())
	return plan.CheckBearing(&report, scope, changes)
}
