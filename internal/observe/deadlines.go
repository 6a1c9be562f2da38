package observe

import (
	"context"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// routeDelay is how long one route to a host may take before the next is tried beside it.
func (p *pass) routeDelay(host string) time.Duration { return p.timeoutFor(host) / 3 }

// headStart is how long a shortcut may take before the usual routes are tried beside it.
func (p *pass) headStart() time.Duration { return p.probeTime / 8 }

// connectTime is how long a node's own address may take to accept a connection. Where packets to it
// are dropped every check waits this long, so it is about one round trip: a survey takes three.
func (p *pass) connectTime() time.Duration {
	return min(max(p.surveyTook/3, 20*time.Millisecond), p.headStart()/2)
}

// timeoutFor is how long a probe of a host may take. A member that runs on no known host goes by its URL.
func (p *pass) timeoutFor(host string) time.Duration {
	if s := p.site(host); s != nil && s.silentOverSSH() && !p.doubtedOn(host) {
		return p.Timeout * 2 / 5 // It has used up one deadline already.
	}
	return p.limitFor(host, p.probeTime)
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

// timeLeft takes what an election or a broken apiserver has cost the survey off the first probes'
// time, so that a dead host is named in time. A cluster that is still slow keeps all of it.
func (p *pass) timeLeft(ctx context.Context) time.Duration {
	if p.conn == nil {
		return p.Timeout
	}
	if p.surveyTook < p.Timeout/5 || len(p.doubted) > 0 {
		return p.deadline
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
