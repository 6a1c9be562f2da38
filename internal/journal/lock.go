package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/kubectlcp/kubectl-cp/internal/kube/lease"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// ErrLost means that another run has taken the lock over.
var ErrLost = lease.ErrLost

// Lock is a held Lease. It renews itself until it is released.
type Lock struct {
	held *lease.Lock
	stop context.CancelFunc
	// record is nil if this run stores none.
	record *Record
	// foundRecord is true if the Lease held a record when it was acquired.
	foundRecord bool
}

// Acquire takes the lock and stores record in one write, provided that the Lease is still as it
// was seen. What the operator confirmed in between therefore still holds. A nil record leaves any
// unfinished operation as it is. identity must be unique to this process.
func (s *Store) Acquire(ctx context.Context, seen State, identity string, record *Record) (*Lock, error) {
	lock := &Lock{foundRecord: seen.lease != nil && seen.lease.Annotations[annotation] != ""}
	var intent *plan.Intent
	if record != nil {
		lock.record = new(*record)
		intent = &record.Intent
	}
	annotations, err := lock.encode(intent)
	if err != nil {
		return nil, err
	}
	lock.held, err = s.client().Acquire(ctx, seen.lease, identity, annotations)
	conflict, isConflict := errors.AsType[*lease.ConflictError](err)
	switch {
	case isConflict && lease.Holder(conflict.Current) != "":
		other, _ := s.recordOf(conflict.Current)
		return nil, busy(conflict.Current, other)
	case isConflict:
		return nil, &health.Refusal{
			Reason: "another run has been at this cluster since the plan was made",
			Hint:   "Run the command again.",
		}
	case err != nil:
		return nil, fmt.Errorf("take the lock, Lease %s: %w", s.Key(), err)
	}
	ctx, lock.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		// Other failures are only retried here. Whoever needs the lock calls Hold, and learns of them there.
		for ctx.Err() == nil && !errors.Is(lock.held.KeepAlive(ctx, renewEvery), ErrLost) {
		}
	}()
	return lock, nil
}

// encode returns the annotation that stores intent, or nil if there is nothing to store.
func (l *Lock) encode(intent *plan.Intent) (map[string]string, error) {
	if intent == nil || l.record == nil {
		return nil, nil
	}
	record := *l.record
	record.Version = Version
	record.Intent = *intent
	encoded, err := json.Marshal(&record)
	return map[string]string{annotation: string(encoded)}, err
}

// Hold proves by compare-and-swap that the lock is still ours, and stores intent if it is not nil.
func (l *Lock) Hold(ctx context.Context, intent *plan.Intent) error {
	annotations, err := l.encode(intent)
	if err != nil {
		return err
	}
	return l.held.Renew(ctx, annotations)
}

// Release frees the lock. If finished, the operation's record goes too.
func (l *Lock) Release(ctx context.Context, finished bool) error {
	l.stop()
	keepRecord := l.foundRecord
	if l.record != nil {
		keepRecord = !finished
	}
	if keepRecord {
		return l.held.Release(ctx)
	}
	err := l.held.Delete(ctx)
	if errors.Is(err, ErrLost) {
		return nil
	}
	return err
}
