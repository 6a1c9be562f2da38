package cli

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Which record a run works from, and in whose name.

// dropRecord clears an obsolete record that no new one replaces.
func dropRecord(ctx context.Context, store *journal.Store, seen journal.State) error {
	lock, err := store.Acquire(ctx, seen, identity(), seen.Record)
	if err != nil {
		return err
	}
	return lock.Release(ctx, true)
}

// choose returns the record to work from: the unfinished one if this is the same request, or a new one.
func (op *operation) choose(ctx context.Context, unfinished *journal.Record, s *cluster.Snapshot) (*journal.Record, error) {
	request := append([]string{op.verb}, op.request...)
	switch {
	case unfinished == nil && op.abort:
		// Only hooks can be left without a record. Taking them off is an operation like any other.
		op.abort = false
		op.request = []string{"--abort"}
		op.decide = func(context.Context, *cluster.Snapshot) (*plan.Intent, string, error) {
			return plan.RemoveHooksIntent(s), "no operation is unfinished", nil
		}
	case unfinished == nil:
	case op.abort:
		return op.toAbort(unfinished, s)
	case slices.Equal(unfinished.Intent.Request, request) && !op.obsolete(unfinished, s, false):
		return unfinished, nil
	case !op.obsolete(unfinished, s, true):
		return nil, &health.Refusal{
			Reason: fmt.Sprintf("%q, begun by %s at %s, is unfinished", unfinished.Intent.Summary, unfinished.Actor, unfinished.Started.UTC().Format(time.RFC3339)),
			Hint:   "Finish it: " + unfinished.Command + ". Or give it up: " + op.options().CommandLine("scale", "--abort"),
		}
	}
	return op.fresh(ctx, s)
}

// toAbort makes sure that giving the operation up leaves no backend disabled unless the operator says so.
func (op *operation) toAbort(record *journal.Record, s *cluster.Snapshot) (*journal.Record, error) {
	if op.flags.Lookup("lb").Value.String() != "none" {
		if err := plan.RequireBalancerToUndo(&record.Intent, s, op.options()); err != nil {
			return nil, err
		}
	}
	if node := record.Intent.HalfHandedOver(); node != "" {
		record.Intent.Trace("A handover may be half done. To undo it: %s",
			op.options().CommandLine("drain "+health.ShellQuote(node), "--abort"))
	}
	return record, nil
}

// fresh decides anew. With nothing to do it ends the operation, and returns no record.
func (op *operation) fresh(ctx context.Context, s *cluster.Snapshot) (*journal.Record, error) {
	intent, why, err := op.decide(ctx, s)
	if err != nil {
		return nil, err
	}
	if intent == nil {
		return nil, op.end(ui.Unchanged, why)
	}
	intent.Request, intent.ID = append([]string{op.verb}, op.request...), rand.String(8)
	return &journal.Record{Command: op.commandLine(), Actor: actor(), Started: s.Time, Intent: *intent}, nil
}

// obsolete reports whether a record can be dropped with no loss: the cluster has gone another way
// and holds nothing of it, or, if orDone, the operation has since completed without us.
func (op *operation) obsolete(record *journal.Record, s *cluster.Snapshot, orDone bool) bool {
	planner, err := op.planFor(&record.Intent, s)
	if err != nil {
		return false
	}
	steps, err := planner.Remaining()
	if err != nil {
		return planner.InFlight() == "" && len(planner.Unwind()) == 0
	}
	return orDone && !slices.ContainsFunc(steps, func(step plan.Step) bool { return !step.Verifies() })
}

// identity has a suffix to tell two runs apart that share a host and a process ID, as pods do.
func identity() string { return actor() + "/" + rand.String(5) }

// actor names whoever runs this process, for others who find its lock.
func actor() string {
	name := "someone"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	hostname, _ := os.Hostname()
	return fmt.Sprintf("%s@%s (pid %d)", name, hostname, os.Getpid())
}
