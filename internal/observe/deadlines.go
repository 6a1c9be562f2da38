package observe

import (
	"context"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// routeDelay is how long one route to a host may take before the next is tried beside it.
func (p *pass) routeDelay(host string) time.Duration { return p.timeoutFor(host) / 3 }

// timeoutFor is how long a probe of a host may take. A member that runs on no known host goes by its URL.
func (p *pass) timeoutFor(host string) time.Duration {
	if s := p.site(host); s != nil && s.silentOverSSH() && !p.doubtedOn(host) {
		return p.Timeout * 2 / 5 // It has used up one deadline already.
	}
	return p.limitFor(host, p.probeTimeout())
}

// limitFor gives a second try its whole deadline, and spends no extra time on a silence that is confirmed.
func (p *pass) limitFor(host string, usual time.Duration) time.Duration {
	switch {
	case p.doubtedOn(host):
		return p.deadline
	case p.hasVerdictOn(host):
		return min(usual, p.Timeout)
	}
	return usual
}

func (p *pass) doubtedOn(host string) bool { return concerns(p.doubted, host) }

func (p *pass) hasVerdictOn(host string) bool { return concerns(p.standing, host) }

func concerns[V any](questions map[question]V, host string) bool {
	for q := range questions {
		if q.host == host {
			return true
		}
	}
	return false
}

// startsLate reports whether the route to a host has used up more than half of a probe's time.
func (p *pass) startsLate(ctx context.Context, host string) bool {
	deadline, bounded := ctx.Deadline()
	return bounded && time.Until(deadline) < p.timeoutFor(host)/2
}

// excused does not hold silence against a program whose question started late.
func excused(answer cluster.ProbeResult) cluster.ProbeResult {
	if answer.State == cluster.NoResponse && answer.Reason == cluster.ReasonTimeout {
		return cluster.ProbeResult{Reason: cluster.ReasonTimeout, Cause: "the route to it took too long to open"}
	}
	return answer
}

// probeTimeout is longer on a retry only if the API works. Without it, only the retried hosts get more time.
func (p *pass) probeTimeout() time.Duration {
	if p.conn == nil {
		return p.Timeout
	}
	return p.deadline
}
