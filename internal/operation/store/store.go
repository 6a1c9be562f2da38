// Package store defines the record of an operation, and the interface to the places that keep one.
// Package leasestore keeps it in the Kubernetes API, and package hoststore on the hosts.
package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// ErrLost means that another run has taken the lock over.
var ErrLost = errors.New("another run has taken the lock")

// Store keeps the record of one cluster's unfinished operation.
type Store interface {
	// Load returns once no run is working on the record, or with a refusal that names the run that is.
	// With [ErrDamaged] or [ErrNewer] the State is still valid, and has no Record.
	Load(ctx context.Context) (State, error)
	// Acquire stores the record, and makes this run its writer. A nil record leaves any stored one as it is.
	Acquire(ctx context.Context, seen State, record *Record) (Lock, error)
}

// Exclusive is a Store that is also the cluster's lock. Acquire and Discard fail unless it is still as it was seen,
// so that what the user has confirmed in between still holds.
type Exclusive interface {
	Store
	fmt.Stringer
	// Discard deletes the record, whether or not it can be read.
	Discard(ctx context.Context, seen State) error
	// Reachable reports whether the Store can be read, without waiting for another run.
	Reachable(ctx context.Context) bool
}

// State is a Store's content at one moment.
type State struct {
	// Record is nil if no operation is unfinished, and always for the store on the hosts.
	Record *Record
	// Revision is the Store's own token for a compare-and-swap.
	Revision any
}

// Lock is the right to write the record.
type Lock interface {
	// Save proves that the lock is still held, or returns [ErrLost], and stores the operation's status.
	Save(ctx context.Context, op *plan.Operation) error
	// Release frees the lock. If finished, this run's record is deleted: the operation is complete, fully rolled
	// back, or aborted.
	Release(ctx context.Context, finished bool) error
}

// UnavailableError means that a Store could not be read or written.
type UnavailableError struct {
	Err error
	// Cause is Err in a few words.
	Cause string
	// MissingRights says which rights to grant, if the request was forbidden.
	MissingRights string
}

func (e *UnavailableError) Error() string { return e.Err.Error() }

func (e *UnavailableError) Unwrap() error { return e.Err }
