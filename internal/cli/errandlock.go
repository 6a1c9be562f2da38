package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// errandLock takes the lock for an operation that keeps no record.
func (op *operation) errandLock(ctx context.Context, s *cluster.Snapshot) (apply.Lock, error) {
	store := op.Journal()
	if op.standing == reading {
		return &unrecordedLock{}, nil
	}
	if store == nil {
		op.Notify("Going on without the lock, which is kept in the Kubernetes API.")
		return &unrecordedLock{}, nil
	}
	lock := &unrecordedLock{store: store, required: op.standing == errand}
	err := lock.acquire(ctx, op.Notify)
	switch {
	case err == nil:
		return lock, nil
	case ctx.Err() != nil, lock.required && errors.As(err, new(*health.Refusal)):
		return nil, err
	case lock.required && apierrors.IsForbidden(err):
		return nil, &health.Refusal{
			Reason: err.Error(),
			Hint:   "It needs get, create, update and delete on leases in " + store.Namespace + ".",
		}
	case lock.required && (op.Cluster != nil || !apiIsDown(s)):
		return nil, &health.Refusal{
			Reason: err.Error(),
			Hint: "Another run may hold it, so try again. With an inventory, if the API cannot be used " +
				"and nobody else is changing the cluster, add --kubeconfig /dev/null.",
		}
	}
	op.Notify("Going on without the lock: " + probe.Unknown(err).Cause + ".")
	return lock, nil
}

// apiIsDown reports whether the Snapshot shows why the lock cannot be taken. Silence shows nothing:
// the API may be serving another run all the same.
func apiIsDown(s *cluster.Snapshot) bool {
	if s.API == nil || s.API.Answer.OK() && !s.API.Readyz.Unhealthy() {
		return false
	}
	expired := func(c cluster.Certificate) bool { return c.NotAfter.Before(s.Time) }
	failed := func(a cluster.ProbeResult) bool { return a.State == cluster.Refused || a.State == cluster.Failed }
	if slices.ContainsFunc(s.API.Certificates, expired) {
		return true
	}
	down := len(s.Nodes) == 0 && (failed(s.API.Answer) || failed(s.API.Readyz))
	for _, node := range s.Nodes {
		if node.APIServer.Probe.OK() {
			return false
		}
		down = down || failed(node.APIServer.Probe) || slices.ContainsFunc(node.Certificates, expired)
	}
	return down
}

// unrecordedLock is the lock of an operation that keeps no record. Its zero value locks nothing.
type unrecordedLock struct {
	store *journal.Store
	// required is false for a repair, which must not wait for the API that it is there to fix.
	required bool
	held     *journal.Lock
}

func (l *unrecordedLock) acquire(ctx context.Context, notify func(string)) error {
	seen, err := l.store.AwaitFree(ctx, notify)
	// The record is not ours to read, and stays as it is.
	if err != nil && !errors.Is(err, journal.ErrDamaged) && !errors.Is(err, journal.ErrNewer) {
		return err
	}
	l.held, err = l.store.Acquire(ctx, seen, identity(), nil)
	return err
}

// Hold takes the lock as soon as an API that was down is back, since other runs can then start.
func (l *unrecordedLock) Hold(ctx context.Context, _ *plan.Intent) error {
	if !l.required {
		return nil
	}
	if l.held != nil {
		return l.held.Hold(ctx, nil)
	}
	probe, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if !l.store.Answers(probe) {
		return nil
	}
	if err := l.acquire(ctx, func(string) {}); errors.As(err, new(*health.Refusal)) {
		return journal.ErrLost
	}
	return nil
}

func (l *unrecordedLock) Release(ctx context.Context, finished bool) error {
	if l.held != nil {
		_ = l.held.Release(ctx, finished) // It expires by itself.
	}
	return nil
}
