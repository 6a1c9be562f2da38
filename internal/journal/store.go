package journal

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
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

// get returns nil if there is no Lease.
func (s *Store) get(ctx context.Context) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	read := func(ctx context.Context, conn *kube.Conn) (*coordinationv1.Lease, error) {
		lease, err := conn.CoordinationV1().Leases(s.Namespace).Get(ctx, s.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return lease, err
	}
	// The lock can be held while the endpoint is down, through the apiserver that the observer has found.
	if conn := s.API.Conn(); conn.DirectNode != "" {
		ctx, cancel := context.WithTimeout(ctx, callTimeout/2)
		defer cancel()
		if lease, err := read(ctx, conn); err == nil {
			return lease, nil
		}
	}
	return kube.Read(ctx, s.API, read)
}

// Answers reports whether the API can say who holds the lock.
func (s *Store) Answers(ctx context.Context) bool {
	_, err := s.get(ctx)
	return err == nil
}

func holder(lease *coordinationv1.Lease) string {
	if lease == nil {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// held goes by the API server's clock, which holders also write by.
func (s *Store) held(lease *coordinationv1.Lease) bool {
	return holder(lease) != "" && lease.Spec.RenewTime != nil && s.API.Now().Sub(lease.Spec.RenewTime.Time) < leaseDuration
}

func (s *Store) recordOf(lease *coordinationv1.Lease) (*Record, error) {
	if lease == nil || lease.Annotations[annotation] == "" {
		return nil, nil
	}
	record, err := Decode(lease.Annotations[annotation])
	if err != nil {
		return nil, fmt.Errorf("lease %s/%s: %w", s.Namespace, s.Name, err)
	}
	return record, nil
}

// Operation returns the operation that is running or was interrupted, or nil.
func (s *Store) Operation(ctx context.Context) (*cluster.Operation, error) {
	lease, err := s.get(ctx)
	if err != nil {
		return nil, err
	}
	record, err := s.recordOf(lease)
	if record == nil {
		return nil, err
	}
	return &cluster.Operation{Summary: record.Intent.Summary, Command: record.Command, Actor: record.Actor, Started: record.Started, Running: s.held(lease)}, nil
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
		lease, err := s.get(ctx)
		if err != nil {
			return State{}, fmt.Errorf("read the lock, Lease %s/%s: %w", s.Namespace, s.Name, err)
		}
		record, err := s.recordOf(lease)
		if first == nil {
			first = lease
		}
		waited := time.Since(began)
		switch {
		case !s.held(lease):
			return State{Record: record, lease: lease}, err
		case lease.ResourceVersion != first.ResourceVersion:
			return State{}, busy(lease, record)
		case waited > leaseDuration: // Its time is in the future, so the holder's clock was wrong.
			return State{Record: record, lease: lease}, err
		case waited > 2*renewEvery && !told:
			told = true
			notify(fmt.Sprintf("%s has stopped renewing its lock. Waiting up to %s for it to lapse.", holder(lease), leaseDuration))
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
	lock.mu.Lock()
	defer lock.mu.Unlock()
	return lock.delete(ctx)
}

func busy(lease *coordinationv1.Lease, record *Record) error {
	reason := holder(lease) + " is changing this cluster"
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
	for _, lease := range list.Items {
		if record, err := Decode(lease.Annotations[annotation]); err == nil {
			records[lease.Namespace+"/"+lease.Name] = record
		}
	}
	return records, nil
}

// Key is the Lease's namespace and name.
func (s *Store) Key() string { return s.Namespace + "/" + s.Name }
