package observe

import (
	"context"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// routeDelay is how long one route to a host may take before the next is tried beside it.
func (ob *observation) routeDelay(host string) time.Duration { return ob.timeoutFor(host) / 3 }

// timeoutFor is how long a probe of a host may take. A member that runs on no known host goes by its URL.
func (ob *observation) timeoutFor(host string) time.Duration {
	h := ob.hostNamed(host)
	if h != nil && h.sshTimedOut() && !ob.isRetrying(host) {
		return ob.limitFor(host, ob.Timeout*2/5) // It has used up one deadline already.
	}
	return ob.limitFor(host, ob.probeTimeout())
}

// limitFor gives a retry its full deadline, and spends no extra time on a host that is confirmed not to respond.
func (ob *observation) limitFor(host string, usual time.Duration) time.Duration {
	switch {
	case ob.isRetrying(host):
		return ob.deadline
	case ob.isKnownOff(host):
		return min(usual, ob.Timeout, ob.signOfLifeTime)
	case ob.hasConfirmedFailure(host):
		return min(usual, ob.Timeout)
	}
	return usual
}

// isKnownOff is true for a host on which nothing answered last time, and whose silence is confirmed. It gets only the
// time in which a running kernel would accept or refuse a connection. If anything answers, it is asked again in full.
func (ob *observation) isKnownOff(host string) bool {
	return host != "" && ob.hasConfirmedFailure(host) && ob.previous.Unreachable(host) && !ob.isRetrying(host)
}

// signOfLifeTimeAfter allows several times what the slowest successful probe of this observation took.
func (ob *observation) signOfLifeTimeAfter() time.Duration {
	const least, margin = 300 * time.Millisecond, 3
	ob.mu.Lock()
	defer ob.mu.Unlock()
	if len(ob.latencies) == 0 {
		return least
	}
	return max(least, margin*slices.Max(ob.latencies))
}

func (ob *observation) isRetrying(host string) bool { return includesHost(ob.retried, host) }

func (ob *observation) hasConfirmedFailure(host string) bool { return includesHost(ob.inherited, host) }

func includesHost[V any](keys map[probeKey]V, host string) bool {
	for q := range keys {
		if q.host == host {
			return true
		}
	}
	return false
}

// startsLate reports whether the route to a host has used up more than half of a probe's time.
func (ob *observation) startsLate(ctx context.Context, host string) bool {
	deadline, bounded := ctx.Deadline()
	return bounded && time.Until(deadline) < ob.timeoutFor(host)/2
}

// ignoreTimeout turns a timeout into Unknown. It is for a probe that started late, which says little about its target.
func ignoreTimeout(result cluster.ProbeResult) cluster.ProbeResult {
	if result.State == cluster.NoResponse && result.Reason == cluster.ReasonTimeout {
		return cluster.ProbeResult{Reason: cluster.ReasonTimeout, Cause: "the route to it took too long to open"}
	}
	return result
}

// probeTimeout is longer on a retry only if the API works. Without it, only the retried hosts get more time.
func (ob *observation) probeTimeout() time.Duration {
	if ob.conn == nil {
		return ob.Timeout
	}
	return ob.deadline
}
