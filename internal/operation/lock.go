package operation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// optionalLock is the lock of an operation that keeps no record in the Lease. Its zero value locks nothing.
type optionalLock struct {
	// lease is set if the operation must stop when another run has the Lease. A repair must not even
	// wait for the API, which it may be there to fix.
	lease store.Exclusive
	// held is nil until the Lease has been acquired.
	held store.Lock
	// record is nil unless the operation keeps a record on the hosts.
	record store.Lock
}

// lockLease takes the Lease, or decides that the run may start without it.
func (r *run) lockLease(ctx context.Context, lock *optionalLock, mode LockMode, s *cluster.Snapshot) error {
	if mode == NoLock {
		return nil
	}
	lease := r.Lease()
	if lease == nil {
		r.Prompter.Notify("Going on without the lock, which is kept in the Kubernetes API.")
		return nil
	}
	required := mode == Transient
	if required {
		lock.lease = lease
	}
	err := lock.acquire(ctx, lease)
	if err == nil || ctx.Err() != nil || required && isRefusal(err) {
		return err
	}
	failure := &store.UnavailableError{Cause: err.Error()}
	errors.As(err, &failure)
	// The lock of a Cluster API Cluster is in its management cluster, of which the Snapshot says nothing.
	excused := s.Target.Name == "" && apiIsDown(s)
	switch {
	case required && failure.MissingRights != "":
		return plan.Refuse("It needs "+failure.MissingRights+".", "%v", err)
	case required && !excused:
		return plan.Refuse("Another run may hold it, so try again. With --ssh or -i, if the API cannot be used "+
			"and nobody else is changing the cluster, add --kubeconfig /dev/null.", "%v", err)
	}
	r.Prompter.Notify("Going on without the lock: " + failure.Cause + ".")
	return nil
}

// apiIsDown reports whether the Snapshot shows why the lock cannot be taken. A timeout shows nothing:
// the API may be serving another run all the same.
func apiIsDown(s *cluster.Snapshot) bool {
	if s.API == nil || s.API.Answer.OK() && !s.API.Readyz.Unhealthy() {
		return false
	}
	expired := func(c cluster.Certificate) bool { return c.NotAfter.Before(s.Time) }
	failed := func(p cluster.ProbeResult) bool { return p.State == cluster.Refused || p.State == cluster.Failed }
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

func (l *optionalLock) acquire(ctx context.Context, lease store.Exclusive) error {
	seen, err := lease.Load(ctx)
	// Any record in the Lease is another operation's, and stays as it is even if it cannot be read.
	if err != nil && !errors.Is(err, store.ErrDamaged) && !errors.Is(err, store.ErrNewer) {
		return err
	}
	l.held, err = lease.Acquire(ctx, seen, nil)
	return err
}

func (l *optionalLock) Save(ctx context.Context, op *plan.Operation) error {
	err := l.renewLease(ctx, op)
	if err != nil || l.record == nil {
		return err
	}
	return l.record.Save(ctx, op)
}

// renewLease takes the Lease as soon as an API that was down is back, since other runs can then start.
func (l *optionalLock) renewLease(ctx context.Context, op *plan.Operation) error {
	if l.lease == nil {
		return nil
	}
	if l.held != nil {
		return l.held.Save(ctx, op)
	}
	probeCtx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if l.lease.Reachable(probeCtx) && isRefusal(l.acquire(ctx, l.lease)) {
		return store.ErrLost
	}
	return nil
}

func (l *optionalLock) Release(ctx context.Context, finished bool) (err error) {
	if l.record != nil {
		err = l.record.Release(ctx, finished)
	}
	if l.held != nil {
		_ = l.held.Release(ctx, finished) // If this fails, the Lease expires.
	}
	return err
}
