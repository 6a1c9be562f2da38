package cli

import (
	"context"
	"errors"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/reach"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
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
	lock, err := op.lockIfPossible(ctx)
	if err != nil {
		return err
	}
	return op.apply(ctx, lock, &record.Intent)
}

func (op *operation) lockIfPossible(ctx context.Context) (apply.Lock, error) {
	store := op.Journal()
	if op.standing == reading {
		return looseLock{}, nil
	}
	if store == nil {
		op.Say("Going on without the lock, which is kept in the Kubernetes API.")
		return looseLock{}, nil
	}
	var lock *journal.Lock
	seen, err := store.AwaitFree(ctx, op.Say)
	if err == nil {
		lock, err = store.Acquire(ctx, seen, identity(), nil)
	}
	switch {
	case err == nil:
		return looseLock{lock}, nil
	case ctx.Err() != nil, op.standing == errand && errors.As(err, new(*health.Refusal)):
		return nil, err
	}
	op.Say("Going on without the lock: " + reach.Unseen(err).Cause + ".")
	return looseLock{}, nil
}

// looseLock is held for as long as it can be. A repair must not wait for the API that it is there to mend.
type looseLock struct{ held *journal.Lock }

func (looseLock) Hold(context.Context, *plan.Intent) error { return nil }

func (l looseLock) Release(ctx context.Context, finished bool) error {
	if l.held != nil {
		_ = l.held.Release(ctx, finished) // It lapses by itself.
	}
	return nil
}
