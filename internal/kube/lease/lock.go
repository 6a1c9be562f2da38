package lease

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

var (
	// ErrLost means that the lock is no longer ours.
	ErrLost    = errors.New("another run has taken the lock")
	errDeleted = fmt.Errorf("%w, or its Lease was deleted", ErrLost)
)

// ConflictError means that the Lease changed between the read and [Client.Acquire].
type ConflictError struct {
	// Current is the Lease as it is now. It is nil if the Lease is gone or could not be read.
	Current *coordinationv1.Lease
}

func (*ConflictError) Error() string { return "the Lease was changed by another process" }

// Lock is an acquired Lease. Its methods may be called concurrently.
type Lock struct {
	client   Client
	identity string

	mu    sync.Mutex
	lease *coordinationv1.Lease
	// annotations are part of every write, so a record whose write failed is stored by the next renewal.
	annotations map[string]string
	// renewTimes identify our last confirmed write and the later ones, whose replies may have been lost. The holder's
	// identity is not enough for that, because one process may acquire the same Lease many times.
	renewTimes []metav1.MicroTime
}

// Acquire takes the lock and sets the annotations in one write, provided that the Lease still is as [Client.Get]
// returned it in seen. The caller must first have decided that the Lease is free. identity is unique to the process.
func (c Client) Acquire(
	ctx context.Context, seen *coordinationv1.Lease, identity string, annotations map[string]string,
) (*Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, c.WriteTimeout)
	defer cancel()
	if seen == nil {
		seen = &coordinationv1.Lease{ObjectMeta: c.Meta}
	}
	lock := &Lock{client: c, identity: identity, lease: seen, annotations: map[string]string{}}
	maps.Copy(lock.annotations, annotations)
	err := lock.write(ctx, identity)
	if err == nil {
		return lock, nil
	}
	current, readErr := c.Get(ctx)
	if readErr != nil {
		current = nil
	}
	switch {
	case lock.wrote(current): // Only the reply was lost.
		lock.lease = current
		return lock, nil
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), apierrors.IsNotFound(err):
		return nil, &ConflictError{Current: current}
	}
	return nil, err
}

// Renew proves by compare-and-swap that the lock is still ours, and sets the annotations, which may be nil.
func (l *Lock) Renew(ctx context.Context, annotations map[string]string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	maps.Copy(l.annotations, annotations)
	return l.retry(ctx, func(ctx context.Context) error { return l.write(ctx, l.identity) })
}

// KeepAlive renews the lock at each interval, until ctx ends or a renewal fails. It never returns nil.
func (l *Lock) KeepAlive(ctx context.Context, interval time.Duration) error {
	for clock.Sleep(ctx, interval) {
		err := l.Renew(ctx, nil)
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Release frees the lock and keeps the Lease with its annotations. It ignores a lock that is already lost.
func (l *Lock) Release(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.retry(ctx, func(ctx context.Context) error { return l.write(ctx, "") })
	if errors.Is(err, ErrLost) {
		return nil
	}
	return err
}

// Delete deletes the Lease. If another process has taken it, Delete leaves it alone and returns [ErrLost].
func (l *Lock) Delete(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.retry(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, l.client.RequestTimeout)
		defer cancel()
		unchanged := &metav1.Preconditions{UID: &l.lease.UID, ResourceVersion: &l.lease.ResourceVersion}
		leases := l.client.API.Conn().CoordinationV1().Leases(l.client.Meta.Namespace)
		err := leases.Delete(ctx, l.client.Meta.Name, metav1.DeleteOptions{Preconditions: unchanged})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if errors.Is(err, errDeleted) {
		return nil
	}
	return err
}

// retry repeats a failed write once. The read in between finds a working connection, and picks up the
// resourceVersion of a write whose reply was lost.
func (l *Lock) retry(ctx context.Context, write func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, l.client.WriteTimeout)
	defer cancel()
	if write(ctx) == nil {
		return nil
	}
	current, err := l.client.Get(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("renew the lock: %w", err)
	case current == nil:
		return errDeleted
	case Holder(current) != l.identity:
		return ErrLost
	case current.Spec.RenewTime != nil && !l.wrote(current): // This process has acquired it again since.
		return ErrLost
	}
	l.lease = current
	err = write(ctx)
	if err != nil {
		return fmt.Errorf("renew the lock: %w", err)
	}
	return nil
}

// wrote reports whether the Lease was last locked or renewed by this Lock.
func (l *Lock) wrote(lease *coordinationv1.Lease) bool {
	if lease == nil || Holder(lease) != l.identity {
		return false
	}
	return slices.ContainsFunc(l.renewTimes, func(t metav1.MicroTime) bool { return t.Equal(lease.Spec.RenewTime) })
}

func (l *Lock) write(ctx context.Context, holder string) error {
	ctx, cancel := context.WithTimeout(ctx, l.client.RequestTimeout)
	defer cancel()
	now := metav1.NewMicroTime(l.client.API.Now().Truncate(time.Microsecond))
	l.renewTimes = append(l.renewTimes, now)

	lease := l.lease.DeepCopy()
	lease.Labels = labels.Merge(lease.Labels, l.client.Meta.Labels)
	lease.Annotations = labels.Merge(lease.Annotations, l.annotations)
	lease.Spec.HolderIdentity = &holder
	lease.Spec.LeaseDurationSeconds = new(int32(l.client.Duration / time.Second))
	lease.Spec.RenewTime = &now

	leases := l.client.API.Conn().CoordinationV1().Leases(l.client.Meta.Namespace)
	var err error
	if lease.ResourceVersion == "" {
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{FieldManager: kube.FieldManager})
	} else {
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	}
	if err != nil {
		return err
	}
	l.lease = lease
	l.renewTimes = []metav1.MicroTime{now}
	return nil
}
