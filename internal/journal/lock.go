package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// ErrLost means that another run has taken the lock over.
var ErrLost = errors.New("another run has taken the lock")

// Lock is a held Lease. It renews itself until it is released.
type Lock struct {
	store    *Store
	identity string
	stop     context.CancelFunc

	mu     sync.Mutex
	lease  *coordinationv1.Lease
	record *Record
}

// Acquire takes the lock and stores record in one write, provided that the Lease is still as it
// was seen. What the operator confirmed in between therefore still holds. A nil record leaves any
// unfinished operation as it is. identity must be unique to this process.
func (s *Store) Acquire(ctx context.Context, seen State, identity string, record *Record) (*Lock, error) {
	lock := &Lock{store: s, identity: identity, lease: seen.lease}
	if record != nil {
		own := *record
		own.Intent, lock.record = record.Intent.Clone(), &own
	}
	if seen.lease == nil {
		lock.lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Namespace: s.Namespace}}
		if s.Owner != nil {
			lock.lease.OwnerReferences = []metav1.OwnerReference{*s.Owner}
		}
	}
	if err := lock.write(ctx, identity); err != nil {
		// The write may have taken effect although its reply was lost.
		current, readErr := s.get(ctx)
		switch {
		case readErr == nil && holder(current) == identity:
			lock.lease = current
		case readErr == nil && holder(current) != "" && isConflict(err):
			other, _ := s.recordOf(current)
			return nil, busy(current, other)
		case isConflict(err):
			return nil, &health.Refusal{Reason: "another run has been at this cluster since the plan was made", Hint: "Run the command again."}
		default:
			return nil, fmt.Errorf("take the lock, Lease %s/%s: %w", s.Namespace, s.Name, err)
		}
	}
	ctx, lock.stop = context.WithCancel(context.WithoutCancel(ctx))
	go lock.renew(ctx)
	return lock, nil
}

func isConflict(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

func (l *Lock) renew(ctx context.Context) {
	ticker := time.NewTicker(renewEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			// Whoever needs the lock calls Hold itself, and learns of any failure there.
			if errors.Is(l.Hold(ctx, nil), ErrLost) {
				return
			}
		}
	}
}

// Hold proves by compare-and-swap that the lock is still ours, and stores intent if it is not nil.
func (l *Lock) Hold(ctx context.Context, intent *plan.Intent) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if intent != nil && l.record != nil {
		l.record.Intent = intent.Clone() // Renewals run beside the caller.
	}
	return l.again(ctx, func() error { return l.write(ctx, l.identity) })
}

// Release frees the lock. If finished, the operation's record goes too.
func (l *Lock) Release(ctx context.Context, finished bool) error {
	l.stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.release(ctx, finished); !errors.Is(err, ErrLost) { // Not ours any more is what we wanted.
		return err
	}
	return nil
}

func (l *Lock) release(ctx context.Context, finished bool) error {
	ours := l.record != nil
	if ours && !finished || !ours && l.lease.Annotations[annotation] != "" {
		return l.again(ctx, func() error { return l.write(ctx, "") })
	}
	return l.delete(ctx)
}

func (l *Lock) delete(ctx context.Context) error {
	return l.again(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		only := &metav1.Preconditions{UID: &l.lease.UID, ResourceVersion: &l.lease.ResourceVersion}
		err := l.store.API.Conn().CoordinationV1().Leases(l.store.Namespace).Delete(ctx, l.store.Name, metav1.DeleteOptions{Preconditions: only})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

// again repeats a failed write once, after a read that finds a working connection and learns of
// a write of ours whose reply was lost.
func (l *Lock) again(ctx context.Context, write func() error) error {
	if write() == nil {
		return nil
	}
	current, err := l.store.get(ctx)
	if err != nil {
		return fmt.Errorf("renew the lock: %w", err)
	}
	if holder(current) != l.identity {
		return ErrLost
	}
	l.lease = current
	if err := write(); err != nil {
		return fmt.Errorf("renew the lock: %w", err)
	}
	return nil
}

func (l *Lock) write(ctx context.Context, holder string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lease := l.lease.DeepCopy()
	metav1.SetMetaDataLabel(&lease.ObjectMeta, label, "true")
	lease.Spec.HolderIdentity = &holder
	lease.Spec.LeaseDurationSeconds = ptr.To(int32(leaseDuration / time.Second))
	lease.Spec.RenewTime = ptr.To(metav1.NewMicroTime(l.store.API.Now()))
	if l.record != nil {
		l.record.Version = Version
		encoded, err := json.Marshal(l.record)
		if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, annotation, string(encoded))
	}
	leases := l.store.API.Conn().CoordinationV1().Leases(l.store.Namespace)
	var err error
	if lease.ResourceVersion == "" {
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{FieldManager: kube.FieldManager})
	} else {
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	}
	if err == nil {
		l.lease = lease
	}
	return err
}
