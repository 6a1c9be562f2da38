package observe

import (
	"context"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// routeDelay is how long one route may take before the next is tried beside it.
func (p *pass) routeDelay() time.Duration { return p.probeTime / 3 }

// headStart is how long a shortcut may take before the usual routes are tried beside it.
func (p *pass) headStart() time.Duration { return p.probeTime / 8 }

// connectTime is how long a node's own address may take to accept a connection. Where packets to it
// are dropped every check waits this long, so it is about one round trip: a survey takes three.
func (p *pass) connectTime() time.Duration {
	return min(max(p.surveyTook/3, 20*time.Millisecond), p.headStart()/2)
}

// timeoutFor is short for a host that has already used up one deadline on SSH.
func (p *pass) timeoutFor(s *site) time.Duration {
	if s != nil && s.listed != nil && s.listed.answer.State == cluster.Silent {
		return p.Timeout * 2 / 5
	}
	return p.probeTime
}

// timeLeft takes what an election or a broken apiserver has cost the survey off the probes' time,
// so that the verdict is not late. A cluster that is still slow keeps all of it.
func (p *pass) timeLeft(ctx context.Context) time.Duration {
	if p.surveyTook < p.Timeout/5 || p.conn == nil {
		return p.Timeout
	}
	ctx, cancel := context.WithTimeout(ctx, p.Timeout/10)
	defer cancel()
	// Read also learns the API's new pace, by which spare port-forwards are timed.
	if _, err := kube.Read(ctx, p.API, func(ctx context.Context, conn *kube.Conn) (*cluster.Lease, error) {
		return readLease(ctx, conn, kube.Scheduler)
	}); err != nil {
		return p.Timeout
	}
	return min(max(p.Timeout*3/2-p.surveyTook, p.Timeout*2/3), p.Timeout)
}
