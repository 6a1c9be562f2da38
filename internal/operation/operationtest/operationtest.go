// Package operationtest has the parts of a Runner that tests and the simulation share.
package operationtest

import (
	"context"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Hints formats suggested commands with no flags.
func Hints() health.Options { return health.Options{} }

// Prompter implements [operation.Prompter] for a user who approves everything and reads nothing.
type Prompter struct{}

// Notify does nothing.
func (Prompter) Notify(string) {}

// Interactive is true.
func (Prompter) Interactive() bool { return true }

// Confirm approves.
func (Prompter) Confirm(context.Context, *operation.Proposal) (bool, error) { return true, nil }

// ShowProposal does nothing.
func (Prompter) ShowProposal(*operation.Proposal) {}

// Follow runs the work.
func (Prompter) Follow(ctx context.Context, work operation.Work) error {
	return work(ctx, func([]operation.Progress) {})
}

// Store implements [store.Exclusive] and [store.Lock] in memory, for one run at a time.
type Store struct {
	// Text is the record in its stored form, and empty if there is none.
	Text string
	// Err, if set, fails every call.
	Err error

	record *store.Record
}

func (*Store) String() string { return "record in memory" }

// Reachable reports whether calls succeed.
func (s *Store) Reachable(context.Context) bool { return s.Err == nil }

// Load decodes the record.
func (s *Store) Load(context.Context) (store.State, error) {
	if s.Text == "" || s.Err != nil {
		return store.State{}, s.Err
	}
	record, err := store.Decode(s.Text)
	return store.State{Record: record}, err
}

// Acquire stores the record.
func (s *Store) Acquire(ctx context.Context, _ store.State, record *store.Record) (store.Lock, error) {
	s.record = record
	if record == nil {
		return s, s.Err
	}
	return s, s.Save(ctx, record.Operation)
}

// Save stores the operation.
func (s *Store) Save(_ context.Context, op *plan.Operation) (err error) {
	if s.Err != nil || s.record == nil {
		return s.Err
	}
	s.Text, err = s.record.Encode(op)
	return err
}

// Release deletes this run's record if it is finished.
func (s *Store) Release(ctx context.Context, finished bool) error {
	if finished && s.record != nil {
		return s.Discard(ctx, store.State{})
	}
	return s.Err
}

// Discard deletes the record.
func (s *Store) Discard(context.Context, store.State) error {
	if s.Err == nil {
		s.Text = ""
	}
	return s.Err
}
