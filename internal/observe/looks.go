package observe

import (
	"context"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// mostLooks bounds one observation. Each look that follows a late answer has twice the deadline.
const mostLooks = 3

// lookUntilSure repeats the look while another might change what it saw.
func (o *Observer) lookUntilSure(ctx context.Context, options Options) *pass {
	p := o.look(ctx, o.newPass(options), false)
	unsure := p.widen() || p.mayBeStale() || len(p.doubts) > 0
	for looks := 1; unsure && looks < mostLooks && ctx.Err() == nil; looks++ {
		next := o.newPass(options)
		next.doubted = p.doubts
		next.deadline = p.deadline
		if len(p.doubts) > 0 {
			next.deadline *= 2
		}
		// Only a look that could end in a false alarm makes the other clusters wait.
		o.look(ctx, next, len(p.doubts) > 0 && p.looksUnhealthy())
		if ctx.Err() != nil { // Its silences are ours.
			o.last = p
			break
		}
		p = next
		unsure = len(p.doubts) > 0
	}
	p.withdrawDoubts()
	return p
}

// look fills a pass. If alone is true, no observer that shares o.Turns looks meanwhile.
func (o *Observer) look(ctx context.Context, p *pass, alone bool) *pass {
	p.alone = alone || o.Limiter == nil
	if o.Limiter != nil {
		defer o.Limiter.take(ctx, alone)()
	}
	o.Clients.Conns.Prune()
	o.last = p
	p.collect(ctx)
	p.weigh()
	return p
}

func (p *pass) looksUnhealthy() bool {
	return health.Evaluate(p.snapshot, health.Options{}).Status == health.Unhealthy
}

// mayBeStale reports whether a kept connection may have died with some other host, or whether
// members that were asked a moment apart may straddle a change.
func (p *pass) mayBeStale() bool {
	if p.Conns.ReusedConnFailed() {
		return true
	}
	members := p.snapshot.Membership()
	leader := members.Leader()
	return len(members.Views) > 1 || slices.ContainsFunc(members.Members, func(s cluster.MemberStatus) bool {
		return s.IsHealthyVoter() && leader != nil && s.Endpoint.Leader != leader.ID
	})
}
