package cli

import (
	"context"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// damagedRecord refuses every operation but --abort, which deletes the record.
func (op *operation) damagedRecord(ctx context.Context, store *journal.Store, seen journal.State, damage error) error {
	if !op.abort {
		return &health.Refusal{Reason: damage.Error(), Hint: "Delete the record: " + op.options().CommandLine("scale", "--abort")}
	}
	const nothingUndone = "The record cannot say what its operation had done, so nothing is undone: " +
		"a node may be left cordoned, out of the load balancer, or half joined."
	proposal := &ui.Proposal{
		Target:  op.Target,
		Summary: "delete the damaged record of an operation",
		Steps:   []plan.Step{{Action: "delete-record", Title: "Delete the Lease " + store.Key()}},
		Notes:   []string{damage.Error(), nothingUndone},
	}
	if approved, err := op.approve(ctx, proposal); !approved {
		return err
	}
	if err := store.Discard(ctx, seen, op.world.Identity); err != nil {
		return err
	}
	op.outcome.Notes = []string{nothingUndone}
	op.outcome.Hint = "See where it stands: " + op.options().CommandLine("health")
	return op.end(ui.Aborted, "deleted the damaged record")
}
