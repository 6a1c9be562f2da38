package observe

import (
	"context"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// One late answer is no verdict. This file decides which bad answers stand, and which need another look.

// verdictLife is how long a silence that was confirmed spares later observations the second try.
// After that it is tested again, since a host may have come back slow.
const verdictLife = time.Minute

// question identifies one answer from one look to the next.
type question struct {
	// host is empty for a question to the API endpoint.
	host  string
	topic string
}

const (
	topicAPI               = "api"
	topicReadyz            = "readyz"
	topicSSH               = "ssh"
	topicKubelet           = "kubelet"
	topicAPIServer         = "apiserver"
	topicControllerManager = "controller-manager"
	topicScheduler         = "scheduler"
	topicMember            = "member"
	topicQuorum            = "quorum"
)

// verdict is a bad answer that a second try or a peer has confirmed.
type verdict struct {
	state cluster.State
	at    time.Time
}

// answers returns the answers in a Snapshot that a longer deadline could change.
func answers(s *cluster.Snapshot) map[question]*cluster.ProbeResult {
	all := map[question]*cluster.ProbeResult{}
	if s.API != nil {
		all[question{topic: topicAPI}] = &s.API.Answer
	}
	if s.API != nil && s.API.Readyz.State == cluster.Failed {
		all[question{topic: topicReadyz}] = &s.API.Readyz
	}
	for i := range s.ReadErrors {
		gap := &s.ReadErrors[i]
		listed := gap.Source == cluster.SourceNodes || gap.Source == cluster.SourcePods
		if listed && s.API != nil && s.API.Answer.OK() {
			all[question{topic: string(gap.Source)}] = &gap.Answer
		}
	}
	for i := range s.Hosts {
		all[question{s.Hosts[i].Name, topicSSH}] = &s.Hosts[i].SSH
	}
	for i := range s.Nodes {
		node := &s.Nodes[i]
		all[question{node.Name, topicKubelet}] = &node.Kubelet
		all[question{node.Name, topicAPIServer}] = &node.APIServer.Probe
		all[question{node.Name, topicControllerManager}] = &node.ControllerManager.Probe
		all[question{node.Name, topicScheduler}] = &node.Scheduler.Probe
	}
	for i := range s.Etcd.Endpoints {
		e := &s.Etcd.Endpoints[i]
		all[question{e.Name(), topicMember}] = &e.Answer
		all[question{e.Name(), topicQuorum}] = &e.Quorum
	}
	return all
}

// transient reports whether an answer may say no more than that something was slow at that moment.
func transient(a cluster.ProbeResult) bool {
	// An apiserver fails its check of etcd when one read takes two seconds.
	reasons := []cluster.Reason{cluster.ReasonTimeout, cluster.ReasonInterrupted, cluster.ReasonEtcdCheckFailed}
	return slices.Contains(reasons, a.Reason)
}

// weigh sorts the look's transient answers into verdicts and doubts.
func (p *pass) weigh() {
	p.doubts = map[question]bool{}
	p.verdicts = map[question]verdict{}
	fairTry := len(p.doubted) > 0 && !p.busy() && (p.alone || !p.looksUnhealthy())
	for q, answer := range answers(p.snapshot) {
		if !transient(*answer) {
			continue
		}
		earlier, known := p.standing[q]
		switch {
		case known && (answer.State == earlier.state || answer.State == cluster.Unknown):
			p.verdicts[q] = earlier
		case p.confirmedByPeer(q, *answer), p.doubted[q] && fairTry:
			p.verdicts[q] = verdict{state: answer.State, at: time.Now()}
		default:
			p.doubts[q] = true
		}
	}
	if p.doubts[question{topic: topicAPI}] { // /readyz may only begin to fail during the second try.
		p.doubts[question{topic: topicReadyz}] = true
	}
}

// confirmedByPeer reports whether something other than our own deadline says that the answer is right.
func (p *pass) confirmedByPeer(q question, answer cluster.ProbeResult) bool {
	switch {
	case answer.Reason == cluster.ReasonEtcdCheckFailed:
		return p.etcdIsTroubled()
	case q.host == "":
		return p.lacksLeader()
	case !p.snapshot.Unreachable(q.host):
		return false
	}
	s := p.site(q.host)
	return s != nil && (s.lostToPeers || s.notReady()) || p.reportedUnreachable(q.host)
}

// etcdIsTroubled reports whether the members show a reason for an apiserver's check of etcd to fail.
func (p *pass) etcdIsTroubled() bool {
	faulty := func(a cluster.ProbeResult) bool { return a.Unhealthy() && !transient(a) }
	return slices.ContainsFunc(p.snapshot.Etcd.Endpoints, func(e cluster.Endpoint) bool {
		return faulty(e.Answer) || faulty(e.Quorum) || e.Learner || len(e.Alarms) > 0
	})
}

// lacksLeader reports whether members say that they have no leader, and none says otherwise.
func (p *pass) lacksLeader() bool {
	leaderless := false
	for _, e := range p.snapshot.Etcd.Endpoints {
		if e.Answer.OK() && e.Leader != 0 {
			return false
		}
		leaderless = leaderless || e.Answer.OK() && !e.Learner
	}
	return leaderless
}

// reportedUnreachable reports whether a peer that relayed a question was told that there is no route to the host.
func (p *pass) reportedUnreachable(host string) bool {
	if node := p.snapshot.Node(host); node != nil && node.Kubelet.Reason == cluster.ReasonNoRoute {
		return true
	}
	return slices.ContainsFunc(p.snapshot.Etcd.Endpoints, func(e cluster.Endpoint) bool {
		return e.Host == host && e.Answer.Reason == cluster.ReasonNoRoute && e.Route.Kind != cluster.RouteDirect
	})
}

// askReadyz asks once, or on a second try for as long as half its time while the check of etcd fails.
// An apiserver runs that check once a second at most, and repeats the last result in between.
func (p *pass) askReadyz(ctx context.Context, q question, ask func() reply) reply {
	const pause = 500 * time.Millisecond
	giveUp := time.Now().Add(p.deadline / 2)
	latest := ask()
	for p.doubted[q] && latest.answer.Reason == cluster.ReasonEtcdCheckFailed && time.Now().Before(giveUp) {
		if !clock.Sleep(ctx, pause) {
			break
		}
		if next := ask(); kube.Replied(next.answer) {
			latest = next
		}
	}
	return latest
}

// timed notes how long a good answer took, from the moment that its route was up.
func (p *pass) timed(began time.Time, answer cluster.ProbeResult) {
	if !answer.OK() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latencies = append(p.latencies, time.Since(began))
}

// busy reports whether even the good answers used much of their time. Then the link, this machine
// or the whole control plane is slow, and a missed deadline says little about the one that missed it.
func (p *pass) busy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	slices.Sort(p.latencies)
	return len(p.latencies) > 0 && p.latencies[len(p.latencies)/2] > p.deadline/4
}

// withdrawDoubts makes Unseen of each answer that nothing has confirmed.
func (p *pass) withdrawDoubts() {
	reachedByLogin := slices.ContainsFunc(p.snapshot.Hosts, func(h cluster.Host) bool {
		return h.SSH.State != cluster.NoResponse && h.SSH.State != cluster.Unknown
	})
	for q, answer := range answers(p.snapshot) {
		if q.topic == topicSSH && answer.State == cluster.Failed { // It proves that the host is up, and is no fault.
			continue
		}
		// When no host answers SSH, the fault is more likely in our own network or in a jump host.
		unreached := q.topic == topicSSH && answer.State == cluster.NoResponse && !reachedByLogin
		if p.doubts[q] || unreached {
			answer.State = cluster.Unknown
		}
	}
}
