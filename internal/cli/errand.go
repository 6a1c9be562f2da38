package cli

import (
	"context"
)

// standing is how an operation relates to others on the same cluster.
type standing int

const (
	// recorded operations keep an intent in the journal, and exclude every other that does.
	recorded standing = iota
	// An errand is over in moments and keeps no record. It runs beside an unfinished operation, but not beside a running one.
	errand
	// A repair runs even beside a running one.
	repair
	// A reading changes nothing in the cluster, and takes no lock.
	reading
)

// attemptErrand confirms first and locks afterwards: its steps are gated again as they are taken.
func (op *operation) attemptErrand(ctx context.Context) error {
	snapshot := op.Observe(ctx)
	if op.outcome.Target = snapshot.Target; ctx.Err() != nil {
		return context.Cause(ctx)
	}
	record, err := op.fresh(ctx, snapshot)
	if record == nil {
		return err
	}
	if approved, err := op.confirm(ctx, record, snapshot, false); !approved {
		return err
	}
	lock, err := op.errandLock(ctx, snapshot)
	if err != nil {
		return err
	}
	return op.apply(ctx, lock, &record.Intent)
}
