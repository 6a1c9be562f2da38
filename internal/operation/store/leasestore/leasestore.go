// Package leasestore keeps a cluster's lock and the record of its unfinished operation in one Lease,
// so that one compare-and-swap covers both.
package leasestore

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kube/lease"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// annotation holds the record. Its name, like the label's, is stored in clusters and cannot change.
	annotation = "kubectl-cp/intent"
	// label tells our Leases from the thousands that a cluster may have.
	label = "kubectl-cp/journal"

	// leaseDuration is how long a killed run keeps others out.
	leaseDuration  = 20 * time.Second
	renewInterval  = 2 * time.Second
	requestTimeout = 5 * time.Second
)

// Store is a [store.Exclusive].
type Store struct {
	// Identity is unique to this process. Only [Store.Acquire] and [Store.Discard] need it.
	Identity string
	// Notify, if set, is told when [Store.Load] has to wait.
	Notify func(string)

	client lease.Client
}

// InCluster returns the store of a cluster that Cluster API does not manage.
func InCluster(api *kube.API) *Store {
	return newStore(api, metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kubectl-cp"})
}

// ForCluster returns the store of a Cluster API Cluster. It is in the management cluster, and goes with the Cluster.
func ForCluster(c *capi.Cluster) *Store {
	owners := []metav1.OwnerReference{c.Owner()}
	return newStore(c.API, metav1.ObjectMeta{
		Namespace: c.Namespace, Name: "kubectl-cp-" + c.Name, OwnerReferences: owners,
	})
}

func newStore(api *kube.API, meta metav1.ObjectMeta) *Store {
	meta.Labels = map[string]string{label: "true"}
	return &Store{client: lease.Client{
		API:            api,
		Meta:           meta,
		Duration:       leaseDuration,
		RequestTimeout: requestTimeout,
		WriteTimeout:   3 * requestTimeout,
	}}
}

// Name is the name of the Lease.
func (s *Store) Name() string { return s.client.Meta.Name }

func (s *Store) String() string { return describe(s.client.Meta) }

func describe(meta metav1.ObjectMeta) string { return "Lease " + meta.Namespace + "/" + meta.Name }

// Reachable implements [store.Exclusive].
func (s *Store) Reachable(ctx context.Context) bool {
	_, err := s.client.Get(ctx)
	return err == nil
}

// Load implements [store.Store]. A holder that renews the Lease is alive, and one that does not is waited out.
func (s *Store) Load(ctx context.Context) (store.State, error) {
	s.client.API.Login(ctx)
	var first *coordinationv1.Lease
	began := time.Now()
	notify := s.Notify
	for {
		stored, err := s.client.Get(ctx)
		if err != nil {
			return store.State{}, s.unavailable("read", err)
		}
		if first == nil {
			first = stored
		}
		waited := time.Since(began)
		held := s.client.Held(stored)
		switch {
		case held && stored.ResourceVersion != first.ResourceVersion: // It was renewed while we watched.
			return store.State{}, busy(stored)
		case !held, waited > leaseDuration: // A holder whose clock was wrong can leave a time in the future.
			record, err := recordOf(stored)
			return store.State{Record: record, Revision: stored}, err
		case waited > 2*renewInterval && notify != nil:
			const format = "%s has stopped renewing its lock. Waiting up to %s for it to expire."
			notify(fmt.Sprintf(format, lease.Holder(stored), leaseDuration))
			notify = nil
		}
		if !clock.Sleep(ctx, renewInterval/4) {
			return store.State{}, context.Cause(ctx)
		}
	}
}

// Acquire implements [store.Store]. It takes the lock and stores the record in one write.
func (s *Store) Acquire(ctx context.Context, seen store.State, record *store.Record) (store.Lock, error) {
	stored, _ := seen.Revision.(*coordinationv1.Lease)
	l := &lock{record: record, foundRecord: stored != nil && stored.Annotations[annotation] != ""}
	var annotations map[string]string
	var err error
	if record != nil {
		annotations, err = l.annotations(record.Operation)
	}
	if err == nil {
		l.held, err = s.acquire(ctx, seen, annotations)
	}
	if err != nil {
		return nil, err
	}
	ctx, l.stopRenewing = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		// Other failures are only retried here. The run learns of them when it calls Save.
		var err error
		for ctx.Err() == nil && !errors.Is(err, lease.ErrLost) {
			err = l.held.KeepAlive(ctx, renewInterval)
		}
	}()
	return l, nil
}

// Discard implements [store.Exclusive].
func (s *Store) Discard(ctx context.Context, seen store.State) error {
	held, err := s.acquire(ctx, seen, nil)
	if err != nil {
		return err
	}
	return held.Delete(ctx)
}

func (s *Store) acquire(ctx context.Context, seen store.State, annotations map[string]string) (*lease.Lock, error) {
	stored, _ := seen.Revision.(*coordinationv1.Lease)
	held, err := s.client.Acquire(ctx, stored, s.Identity, annotations)
	conflict, isConflict := errors.AsType[*lease.ConflictError](err)
	switch {
	case isConflict && lease.Holder(conflict.Current) != "":
		return nil, busy(conflict.Current)
	case isConflict:
		return nil, plan.Refuse("Run the command again.",
			"another run has changed this cluster since the plan was made")
	case err != nil:
		return nil, s.unavailable("take", err)
	}
	return held, nil
}

func (s *Store) unavailable(verb string, err error) error {
	err = fmt.Errorf("%s the lock, %s: %w", verb, s, err)
	unavailable := &store.UnavailableError{Err: err, Cause: probe.Unknown(err).Cause}
	if apierrors.IsForbidden(err) {
		unavailable.MissingRights = "get, create, update and delete on leases in " + s.client.Meta.Namespace
	}
	return unavailable
}

func busy(stored *coordinationv1.Lease) error {
	reason := lease.Holder(stored) + " is changing this cluster"
	record, _ := recordOf(stored)
	if record != nil {
		reason += fmt.Sprintf(": %q, since %s", record.Operation.Summary, record.Started.UTC().Format(time.RFC3339))
	}
	return plan.Refuse("Let it finish, or stop it there with Ctrl-C.", "%s", reason)
}

func recordOf(stored *coordinationv1.Lease) (*store.Record, error) {
	if stored == nil || stored.Annotations[annotation] == "" {
		return nil, nil
	}
	record, err := store.Decode(stored.Annotations[annotation])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", describe(stored.ObjectMeta), err)
	}
	return record, nil
}

// Operation describes the operation that is running or was interrupted, for a Snapshot. It is nil if there is none.
func (s *Store) Operation(ctx context.Context) (*cluster.Operation, error) {
	stored, err := s.client.Get(ctx)
	if err != nil {
		return nil, err
	}
	record, err := recordOf(stored)
	if record == nil {
		return nil, err
	}
	return &cluster.Operation{
		Summary: record.Operation.Summary,
		Command: record.Command,
		Actor:   record.Actor,
		Started: record.Started,
		Running: s.client.Held(stored),
	}, nil
}

// Peek returns the record, or nil, without waiting for its run.
// A record that cannot be decoded is left out. Whoever takes the lock is told why.
func (s *Store) Peek(ctx context.Context) (*store.Record, error) {
	stored, err := s.client.Get(ctx)
	record, _ := recordOf(stored)
	return record, err
}

// List is [Store.Peek] for every store in a namespace, or in all, by [Store.String].
func List(ctx context.Context, api *kube.API, namespace string) (map[string]*store.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	list, err := kube.Read(ctx, api, func(ctx context.Context, conn *kube.Conn) (*coordinationv1.LeaseList, error) {
		return conn.CoordinationV1().Leases(namespace).List(ctx, metav1.ListOptions{LabelSelector: label})
	})
	if err != nil {
		return nil, fmt.Errorf("list Leases: %w", err)
	}
	records := map[string]*store.Record{}
	for _, stored := range list.Items {
		records[describe(stored.ObjectMeta)], _ = recordOf(&stored)
	}
	return records, nil
}

// lock is a held Lease, which renews itself until it is released.
type lock struct {
	held         *lease.Lock
	stopRenewing context.CancelFunc
	// record is nil if this run stores none.
	record *store.Record
	// foundRecord is true if the Lease held a record when it was acquired.
	foundRecord bool
}

func (l *lock) annotations(op *plan.Operation) (map[string]string, error) {
	if l.record == nil {
		return nil, nil
	}
	encoded, err := l.record.Encode(op)
	return map[string]string{annotation: encoded}, err
}

func (l *lock) Save(ctx context.Context, op *plan.Operation) error {
	annotations, err := l.annotations(op)
	if err == nil {
		err = l.held.Renew(ctx, annotations)
	}
	if errors.Is(err, lease.ErrLost) {
		return store.ErrLost
	}
	return err
}

// Release deletes the whole Lease, unless it holds a record to keep: this run's if that is not finished, or another
// operation's that this run found there.
func (l *lock) Release(ctx context.Context, finished bool) error {
	l.stopRenewing()
	keepRecord := l.foundRecord
	if l.record != nil {
		keepRecord = !finished
	}
	if keepRecord {
		return l.held.Release(ctx)
	}
	err := l.held.Delete(ctx)
	if errors.Is(err, lease.ErrLost) {
		return nil
	}
	return err
}
