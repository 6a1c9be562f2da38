// Package hoststore keeps the record of an operation on the hosts that it is changing, so that the operation can run
// while the API is down. Each copy is replaced atomically, under the host's flock.
//
// It does not keep other runs out. The Runner takes the Lease for that whenever the API is up.
package hoststore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// writeTimeout bounds the write to one host.
const writeTimeout = 15 * time.Second

// Spec is the Spec of an operation that keeps its record here.
type Spec interface {
	// InProgress returns the hosts on which the operation has begun and not ended. Exactly these have a copy.
	InProgress(*plan.Status) []plan.Target
}

// Store is a [store.Store].
type Store struct {
	Clients *clients.Set
	// File is the record's path on each host, which is [hostfacts.RecordFile] outside tests.
	File string
}

// New returns the store on a cluster's hosts.
func New(set *clients.Set) Store { return Store{Clients: set, File: hostfacts.RecordFile} }

// Record returns the copy that a host had in the latest observation, or nil.
func (s Store) Record(name string) (*store.Record, error) {
	facts := s.Clients.Facts(name)
	if facts == nil || facts.Record == "" {
		return nil, nil
	}
	record, err := store.Decode(facts.Record)
	if err != nil {
		return nil, fmt.Errorf("%s on %s: %w", s.File, name, err)
	}
	return record, nil
}

// Load implements [store.Store]. It only refuses a copy that a later release wrote, and returns no record: each
// host's copy may be of another run, so a decision reads them with [Store.Record].
// A damaged copy is ignored, since it must not keep a cluster from being repaired.
func (s Store) Load(context.Context) (store.State, error) {
	for _, name := range slices.Sorted(maps.Keys(s.Clients.HostFacts)) {
		_, err := s.Record(name)
		if errors.Is(err, store.ErrNewer) {
			return store.State{}, err
		}
	}
	return store.State{}, nil
}

// Acquire implements [store.Store]. The first [store.Lock.Save] writes the copies.
func (s Store) Acquire(_ context.Context, _ store.State, record *store.Record) (store.Lock, error) {
	spec, ok := record.Operation.Spec.(Spec)
	if !ok {
		return nil, fmt.Errorf("an operation of kind %s cannot be recorded on hosts", record.Operation.Spec.Kind())
	}
	return &lock{store: s, record: record, spec: spec, copies: map[string]hostCopy{}}, nil
}

type lock struct {
	store  Store
	record *store.Record
	spec   Spec
	// copies holds what this run has written, by the target's name.
	copies map[string]hostCopy
}

type hostCopy struct {
	host host.Verified
	text string
	// outdated is true once a write has failed. The copy is then left as it is, since each attempt on a host that
	// is off would put writeTimeout between the gate of a step and its action.
	outdated bool
}

// Save fails only for a host that has no copy yet. An outdated copy still says that the host is unfinished,
// and a host that has died since must not hold up the work on the others.
func (l *lock) Save(ctx context.Context, op *plan.Operation) error {
	text, err := l.record.Encode(op)
	if err != nil {
		return err
	}
	inProgress := l.spec.InProgress(&op.Status)
	for _, t := range inProgress {
		old, hasCopy := l.copies[t.Name]
		if old.text == text || old.outdated {
			continue
		}
		h := host.Verified{Host: l.store.Clients.Hosts.SSH(t.Host), MachineID: t.MachineID}
		writeCtx, cancel := context.WithTimeout(ctx, writeTimeout)
		err := h.WriteFile(writeCtx, l.store.File, []byte(text+"\n"), 0o600)
		cancel()
		if err != nil && !hasCopy {
			return fmt.Errorf("write the operation record: %w", err)
		}
		l.copies[t.Name] = hostCopy{host: h, text: text, outdated: err != nil}
	}
	return l.deleteCopies(ctx, inProgress)
}

func (l *lock) Release(ctx context.Context, finished bool) error {
	if finished {
		return l.deleteCopies(ctx, nil)
	}
	return l.deleteCopies(ctx, l.spec.InProgress(&l.record.Operation.Status))
}

func (l *lock) deleteCopies(ctx context.Context, keep []plan.Target) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for name, written := range l.copies {
		if plan.Includes(keep, name) {
			continue
		}
		_, err := written.host.Change(ctx, host.Command{Script: `rm -f "$1"`, Args: []string{l.store.File}})
		if err != nil {
			return fmt.Errorf("delete the operation record: %w", err)
		}
		delete(l.copies, name)
	}
	return nil
}
