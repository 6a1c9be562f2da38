package observe

import (
	"context"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// maxAttempts bounds one call of Observe. Each attempt that follows a timeout has twice the deadline.
const maxAttempts = 3

// observeWithRetries repeats the observation while another attempt might change the result.
func (o *Observer) observeWithRetries(ctx context.Context, options Options) *observation {
	ob := o.observeOnce(ctx, o.newObservation(options), false)
	retry := ob.includeUngroupedHosts() || ob.mayBeStale() || len(ob.unconfirmed) > 0
	for attempts := 1; retry && attempts < maxAttempts && ctx.Err() == nil; attempts++ {
		next := o.newObservation(options)
		next.retried = ob.unconfirmed
		next.isLastAttempt = attempts+1 == maxAttempts
		next.deadline = ob.deadline
		if len(ob.unconfirmed) > 0 {
			next.deadline *= 2
		}
		// Only a retry that could end in a false alarm makes the other clusters wait.
		o.observeOnce(ctx, next, len(ob.unconfirmed) > 0 && ob.isUnhealthy())
		if ctx.Err() != nil { // The retry was cancelled, so its timeouts say nothing about the cluster.
			o.last = ob
			break
		}
		ob = next
		retry = len(ob.unconfirmed) > 0
	}
	ob.discardUnconfirmed()
	return ob
}

// observeOnce runs one observation. If alone is true, no observer that shares the Limiter runs meanwhile.
func (o *Observer) observeOnce(ctx context.Context, ob *observation, alone bool) *observation {
	ob.alone = alone || o.Limiter == nil
	if o.Limiter != nil {
		defer o.Limiter.acquire(ctx, alone)()
	}
	o.Clients.Conns.Prune()
	o.last = ob
	ob.collect(ctx)
	ob.confirmFailures()
	return ob
}

func (ob *observation) isUnhealthy() bool {
	return health.Evaluate(ob.snapshot, health.Options{}).Status == health.Unhealthy
}

// mayBeStale reports whether a kept connection may have died with some other host, or whether
// members that were asked a moment apart may straddle a change.
func (ob *observation) mayBeStale() bool {
	if ob.Conns.ReusedConnFailed() {
		return true
	}
	members := ob.snapshot.Membership()
	leader := members.Leader()
	return len(members.Views) > 1 || slices.ContainsFunc(members.Members, func(m cluster.MemberStatus) bool {
		return m.IsHealthyVoter() && leader != nil && m.Endpoint.Leader != leader.ID
	})
}
