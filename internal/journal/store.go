package journal

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kube/lease"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	// leaseDuration is how long a killed run keeps others out.
	leaseDuration = 20 * time.Second
	renewEvery    = 2 * time.Second
	callTimeout   = 5 * time.Second
)

// Store is the place of one cluster's Lease.
type Store struct {
	API             *kube.API
	Namespace, Name string
	// Owner, if set, takes the Lease with it when it is deleted.
	Owner *metav1.OwnerReference
}

// InCluster is the store of a cluster that Cluster API does not manage.
func InCluster(api *kube.API) *Store {
	return &Store{API: api, Namespace: metav1.NamespaceSystem, Name: "kubectl-cp"}
}

// Beside is the store of a Cluster API Cluster.
func Beside(api *kube.API, namespace string, owner metav1.OwnerReference) *Store {
	return &Store{API: api, Namespace: namespace, Name: "kubectl-cp-" + owner.Name, Owner: &owner}
}

func (s *Store) client() lease.Client {
	meta := metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name, Labels: map[string]string{label: "true"}}
	if s.Owner != nil {
		meta.OwnerReferences = []metav1.OwnerReference{*s.Owner}
	}
	return lease.Client{
		API:            s.API,
		Meta:           meta,
		Duration:       leaseDuration,
		RequestTimeout: callTimeout,
		WriteTimeout:   3 * callTimeout,
	}
}

// Answers reports whether the API can say who holds the lock.
func (s *Store) Answers(ctx context.Context) bool {
	_, err := s.client().Get(ctx)
	return err == nil
}

func (s *Store) recordOf(stored *coordinationv1.Lease) (*Record, error) {
	if stored == nil || stored.Annotations[annotation] == "" {
		return nil, nil
	}
	record, err := Decode(stored.Annotations[annotation])
	if err != nil {
		return nil, fmt.Errorf("lease %s/%s: %w", s.Namespace, s.Name, err)
	}
	return record, nil
}

// Operation returns the operation that is running or was interrupted, or nil.
func (s *Store) Operation(ctx context.Context) (*cluster.Operation, error) {
	stored, err := s.client().Get(ctx)
	if err != nil {
		return nil, err
	}
	record, err := s.recordOf(stored)
	if record == nil {
		return nil, err
	}
	return &cluster.Operation{Summary: record.Intent.Summary, Command: record.Command, Actor: record.Actor, Started: record.Started, Running: s.client().Held(stored)}, nil
}

// State is the Lease as it stood when nobody held it.
type State struct {
	// Record is the unfinished operation, if any.
	Record *Record
	lease  *coordinationv1.Lease
}

// AwaitFree returns once nobody holds the lock. A holder that renews it is alive, and is named in
// a refusal; one that does not is waited out, after a word to notify. With [ErrDamaged] or [ErrNewer]
// the State is still good for taking the lock.
func (s *Store) AwaitFree(ctx context.Context, notify func(string)) (State, error) {
	var first *coordinationv1.Lease
	began, told := time.Now(), false
	for {
		stored, err := s.client().Get(ctx)
		if err != nil {
			return State{}, fmt.Errorf("read the lock, Lease %s/%s: %w", s.Namespace, s.Name, err)
		}
		record, err := s.recordOf(stored)
		if first == nil {
			first = stored
		}
		waited := time.Since(began)
		switch {
		case !s.client().Held(stored):
			return State{Record: record, lease: stored}, err
		case stored.ResourceVersion != first.ResourceVersion:
			return State{}, busy(stored, record)
		case waited > leaseDuration: // Its time is in the future, so the holder's clock was wrong.
			return State{Record: record, lease: stored}, err
		case waited > 2*renewEvery && !told:
			told = true
			notify(fmt.Sprintf("%s has stopped renewing its lock. Waiting up to %s for it to lapse.", lease.Holder(stored), leaseDuration))
		}
		if !clock.Sleep(ctx, renewEvery/4) {
			return State{}, context.Cause(ctx)
		}
	}
}

// Discard deletes the Lease with its record, provided that it is still as it was seen.
func (s *Store) Discard(ctx context.Context, seen State, identity string) error {
	lock, err := s.Acquire(ctx, seen, identity, nil)
	if err != nil {
		return err
	}
	lock.stop()
	return lock.held.Delete(ctx)
}

func busy(stored *coordinationv1.Lease, record *Record) error {
	reason := lease.Holder(stored) + " is changing this cluster"
	if record != nil {
		reason += fmt.Sprintf(": %q, since %s", record.Intent.Summary, record.Started.UTC().Format(time.RFC3339))
	}
	return &health.Refusal{Reason: reason, Hint: "Let it finish, or stop it there with Ctrl-C."}
}

// Records finds the unfinished operations of a namespace, or of all, in one list. They go by [Store.Key].
// A record that cannot be read is left out; whoever takes its lock is told why.
func Records(ctx context.Context, api *kube.API, namespace string) (map[string]*Record, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*callTimeout)
	defer cancel()
	list, err := kube.Read(ctx, api, func(ctx context.Context, conn *kube.Conn) (*coordinationv1.LeaseList, error) {
		return conn.CoordinationV1().Leases(namespace).List(ctx, metav1.ListOptions{LabelSelector: label})
	})
	if err != nil {
		return nil, fmt.Errorf("list Leases: %w", err)
	}
	records := map[string]*Record{}
	for _, stored := range list.Items {
		if record, err := Decode(stored.Annotations[annotation]); err == nil {
			records[stored.Namespace+"/"+stored.Name] = record
		}
	}
	return records, nil
}

// Key is the Lease's namespace and name.
func (s *Store) Key() string { return s.Namespace + "/" + s.Name }
