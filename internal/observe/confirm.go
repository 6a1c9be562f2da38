package observe

import (
	"context"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// One timeout does not prove a fault. This file decides which failures are confirmed, and which need a retry.

// confirmationTTL is how long a confirmed failure spares later observations the retry. After that it is checked
// again, since the host may be back and merely slow.
const confirmationTTL = time.Minute

// probeKey identifies a probe from one observation to the next.
type probeKey struct {
	// host is empty for a request to the API endpoint.
	host string
	kind string
}

const (
	kindAPI               = "api"
	kindReadyz            = "readyz"
	kindSSH               = "ssh"
	kindKubelet           = "kubelet"
	kindAPIServer         = "apiserver"
	kindControllerManager = "controller-manager"
	kindScheduler         = "scheduler"
	kindMember            = "member"
	kindQuorum            = "quorum"
)

// confirmedFailure is a failure that a retry or a peer has confirmed.
type confirmedFailure struct {
	state cluster.State
	at    time.Time
}

// probeResults returns the results in the Snapshot that a longer deadline could change.
func (ob *observation) probeResults() map[probeKey]*cluster.ProbeResult {
	ob.mu.Lock() // A read that still runs may add a ReadError.
	defer ob.mu.Unlock()
	snapshot := ob.snapshot
	all := map[probeKey]*cluster.ProbeResult{}
	if snapshot.API != nil {
		all[probeKey{kind: kindAPI}] = &snapshot.API.Answer
	}
	if snapshot.API != nil && snapshot.API.Readyz.State == cluster.Failed {
		all[probeKey{kind: kindReadyz}] = &snapshot.API.Readyz
	}
	for i := range snapshot.ReadErrors {
		readErr := &snapshot.ReadErrors[i]
		listed := readErr.Source == cluster.SourceNodes || readErr.Source == cluster.SourcePods
		if listed && snapshot.API != nil && snapshot.API.Answer.OK() {
			all[probeKey{kind: string(readErr.Source)}] = &readErr.Answer
		}
	}
	for i := range snapshot.Hosts {
		all[probeKey{snapshot.Hosts[i].Name, kindSSH}] = &snapshot.Hosts[i].SSH
	}
	for i := range snapshot.Nodes {
		node := &snapshot.Nodes[i]
		all[probeKey{node.Name, kindKubelet}] = &node.Kubelet
		all[probeKey{node.Name, kindAPIServer}] = &node.APIServer.Probe
		all[probeKey{node.Name, kindControllerManager}] = &node.ControllerManager.Probe
		all[probeKey{node.Name, kindScheduler}] = &node.Scheduler.Probe
	}
	for i := range snapshot.Etcd.Endpoints {
		e := &snapshot.Etcd.Endpoints[i]
		all[probeKey{e.Name(), kindMember}] = &e.Answer
		all[probeKey{e.Name(), kindQuorum}] = &e.Quorum
	}
	return all
}

// transient reports whether a result may mean only that something was slow at that moment.
func transient(a cluster.ProbeResult) bool {
	// An apiserver fails its check of etcd when one read takes two seconds.
	reasons := []cluster.Reason{cluster.ReasonTimeout, cluster.ReasonInterrupted, cluster.ReasonEtcdCheckFailed}
	return slices.Contains(reasons, a.Reason)
}

// confirmFailures sorts the transient failures into confirmed and unconfirmed ones.
func (ob *observation) confirmFailures() {
	ob.unconfirmed = map[probeKey]bool{}
	ob.confirmed = map[probeKey]confirmedFailure{}
	conclusiveRetry := len(ob.retried) > 0 && !ob.busy() && (ob.alone || !ob.isUnhealthy())
	results := ob.probeResults()
	for q, result := range results {
		// "No route" needs no second try, but takes as long as a timeout to arrive, so it is remembered too.
		if result.Reason == cluster.ReasonNoRoute && q.host != "" && ob.snapshot.Unreachable(q.host) {
			ob.confirmed[q] = confirmedFailure{state: result.State, at: time.Now()}
		}
		if !transient(*result) {
			continue
		}
		if failure, confirmed := ob.confirm(q, *result, conclusiveRetry); confirmed {
			ob.confirmed[q] = failure
		} else {
			ob.unconfirmed[q] = true
		}
	}
	ob.confirmEtcdChecks(results)
	if ob.unconfirmed[probeKey{kind: kindAPI}] { // /readyz may only begin to fail during the second try.
		ob.unconfirmed[probeKey{kind: kindReadyz}] = true
	}
}

// confirm reports whether a transient failure needs no further attempt.
func (ob *observation) confirm(q probeKey, result cluster.ProbeResult, conclusiveRetry bool) (confirmedFailure, bool) {
	earlier, known := ob.inherited[q]
	switch {
	case ob.isKnownOff(q.host) && !ob.snapshot.Unreachable(q.host): // It is back, and has had too little time.
		return confirmedFailure{}, false
	case known && (result.State == earlier.state || result.State == cluster.Unknown):
		return earlier, true
	}
	confirmed := ob.confirmedByPeer(q, result) || ob.retried[q] && conclusiveRetry
	return confirmedFailure{state: result.State, at: time.Now()}, confirmed
}

// confirmEtcdChecks confirms an apiserver's failed check of etcd if the member on its host is confirmed to be silent.
// That check begins to fail some seconds after the member does, and so would often cost another attempt.
func (ob *observation) confirmEtcdChecks(results map[probeKey]*cluster.ProbeResult) {
	for q, result := range results {
		memberIsSilent := ob.confirmed[probeKey{q.host, kindMember}].state == cluster.NoResponse
		if ob.unconfirmed[q] && result.Reason == cluster.ReasonEtcdCheckFailed && memberIsSilent {
			delete(ob.unconfirmed, q)
			ob.confirmed[q] = confirmedFailure{state: result.State, at: time.Now()}
		}
	}
}

// willBeRepeated reports whether the probes of the hosts have made another attempt certain. It may be called while
// the other reads still run.
func (ob *observation) willBeRepeated() bool {
	if ob.isLastAttempt {
		return false
	}
	for q, result := range ob.probeResults() {
		if !transient(*result) || result.Reason == cluster.ReasonEtcdCheckFailed {
			continue
		}
		if _, confirmed := ob.confirm(q, *result, true); !confirmed {
			return true
		}
	}
	return false
}

// confirmedByPeer reports whether something other than our own deadline says that the answer is right.
func (ob *observation) confirmedByPeer(q probeKey, result cluster.ProbeResult) bool {
	switch {
	case result.Reason == cluster.ReasonEtcdCheckFailed:
		return ob.etcdHasFault()
	case q.host == "":
		return ob.lacksLeader()
	case !ob.snapshot.Unreachable(q.host):
		return false
	}
	h := ob.hostNamed(q.host)
	return h != nil && (ob.peerConfirmsSilence(h) || h.notReady()) || ob.reportedUnreachable(q.host)
}

// peerConfirmsSilence needs a sign that it is no firewall that drops the peer's connection. Either the peer reaches
// the other hosts on the same port, or etcd has lost its leader too.
func (ob *observation) peerConfirmsSilence(h *hostInfo) bool {
	return h.silentToPeer && (h.peerReachesOthers || ob.lacksLeader())
}

// etcdHasFault reports whether the members' own status explains why an apiserver's etcd check fails.
func (ob *observation) etcdHasFault() bool {
	faulty := func(a cluster.ProbeResult) bool { return a.Unhealthy() && !transient(a) }
	return slices.ContainsFunc(ob.snapshot.Etcd.Endpoints, func(e cluster.Endpoint) bool {
		return faulty(e.Answer) || faulty(e.Quorum) || e.Learner || len(e.Alarms) > 0
	})
}

// lacksLeader reports whether members say that they have no leader, and none says otherwise.
func (ob *observation) lacksLeader() bool {
	leaderless := false
	for _, e := range ob.snapshot.Etcd.Endpoints {
		if e.Answer.OK() && e.Leader != 0 {
			return false
		}
		leaderless = leaderless || e.Answer.OK() && !e.Learner
	}
	return leaderless
}

// reportedUnreachable reports whether a peer that relayed a probe was told that there is no route to the host.
func (ob *observation) reportedUnreachable(host string) bool {
	node := ob.snapshot.Node(host)
	if node != nil && node.Kubelet.Reason == cluster.ReasonNoRoute {
		return true
	}
	return slices.ContainsFunc(ob.snapshot.Etcd.Endpoints, func(e cluster.Endpoint) bool {
		return e.Host == host && e.Answer.Reason == cluster.ReasonNoRoute && e.Route.Kind != cluster.RouteDirect
	})
}

// probeReadyz probes once. On a retry it keeps probing for half the deadline while the etcd check fails, because
// an apiserver runs that check at most once a second and repeats the last result in between.
func (ob *observation) probeReadyz(ctx context.Context, q probeKey, ask func() reply) reply {
	const pause = 500 * time.Millisecond
	deadline := time.Now().Add(ob.deadline / 2)
	latest := ask()
	for ob.retried[q] && latest.result.Reason == cluster.ReasonEtcdCheckFailed && time.Now().Before(deadline) {
		if !clock.Sleep(ctx, pause) {
			break
		}
		next := ask()
		if kube.Replied(next.result) {
			latest = next
		}
	}
	return latest
}

// recordLatency records how long a successful probe took, from the moment that its route was open.
func (ob *observation) recordLatency(began time.Time, result cluster.ProbeResult) {
	if !result.OK() {
		return
	}
	ob.mu.Lock()
	defer ob.mu.Unlock()
	ob.latencies = append(ob.latencies, time.Since(began))
}

// busy reports whether even the successful probes used much of their time. Then the network, this machine or the
// whole control plane is slow, and a missed deadline says little about one target.
func (ob *observation) busy() bool {
	ob.mu.Lock()
	defer ob.mu.Unlock()
	slices.Sort(ob.latencies)
	return len(ob.latencies) > 0 && ob.latencies[len(ob.latencies)/2] > ob.deadline/4
}

// discardUnconfirmed turns each failure that nothing has confirmed into Unknown.
func (ob *observation) discardUnconfirmed() {
	reachedByLogin := slices.ContainsFunc(ob.snapshot.Hosts, func(target cluster.Host) bool {
		return target.SSH.Responded()
	})
	for q, result := range ob.probeResults() {
		if q.kind == kindSSH && result.State == cluster.Failed { // It proves that the host is up, and is no fault.
			continue
		}
		// When no host answers SSH, the fault is more likely in our own network or in a jump host.
		unreached := q.kind == kindSSH && result.State == cluster.NoResponse && !reachedByLogin
		if ob.unconfirmed[q] || unreached {
			result.State = cluster.Unknown
		}
	}
}
