package handover

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube/lease"
)

const (
	// leaseDuration is how long a process that was killed keeps others from its handover.
	leaseDuration  = 12 * time.Second
	renewInterval  = 3 * time.Second
	requestTimeout = 30 * time.Second
)

// leaseClient returns the client of the Lease that holds the state of the workload's handover.
func (r *Runner) leaseClient(subject Subject) lease.Client {
	return lease.Client{
		API:            r.API,
		Meta:           subject.objectMeta(),
		Duration:       leaseDuration,
		RequestTimeout: requestTimeout,
		// A renewal that hangs must stop the work before another process can take the Lease.
		WriteTimeout: leaseDuration / 2,
	}
}

// heldByOther ignores a holder whose renewal time is far in the future, since that Lease would not expire.
func (r *Runner) heldByOther(client lease.Client, stored *coordinationv1.Lease) bool {
	if lease.Holder(stored) == r.Identity || !client.Held(stored) {
		return false
	}
	return stored.Spec.RenewTime.Sub(r.API.Now()) < leaseDuration
}

// whileHeld renews the lock while work runs, and cancels work if a renewal fails.
func whileHeld(ctx context.Context, lock *lease.Lock, work func(context.Context) (bool, error)) (bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer cancel()
	renewing.Go(func() {
		_ = lock.KeepAlive(ctx, renewInterval) // The write that follows the work reports the cause.
		cancel()
	})
	return work(ctx)
}
