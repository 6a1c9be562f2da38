package observe

import (
	"cmp"
	"context"
	"net"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/probe/hedge"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// etcdEndpoint is an address at which an etcd member may run. host is nil for a bare URL.
type etcdEndpoint struct {
	host *hostInfo
	url  string
}

func (ep etcdEndpoint) key() string {
	if ep.host != nil {
		return ep.host.name
	}
	return ep.url
}

func (ob *observation) endpointAt(url string) etcdEndpoint {
	return etcdEndpoint{host: ob.hostAt(url), url: url}
}

// ownEndpoint is where a host's own member would listen, whether or not it still has a pod.
func ownEndpoint(h *hostInfo) etcdEndpoint {
	urls := kube.ListFlag(h.spec(kube.Etcd), "advertise-client-urls")
	if h.facts != nil && h.facts.Etcd != nil && len(urls) == 0 {
		urls = h.facts.Etcd.ClientURLs()
	}
	if len(urls) == 0 && len(h.addresses) > 0 {
		urls = []string{"https://" + net.JoinHostPort(h.addresses[0], "2379")}
	}
	return etcdEndpoint{host: h, url: cmp.Or(urls...)}
}

// initialEndpoints returns the endpoints to probe before any member has given its member list.
func (ob *observation) initialEndpoints(externalEtcd []string) []etcdEndpoint {
	var candidates []etcdEndpoint
	if len(ob.EtcdEndpoints) > 0 {
		for _, url := range ob.EtcdEndpoints {
			candidates = append(candidates, ob.endpointAt(url))
		}
		return candidates
	}
	urls := slices.Clone(externalEtcd)
	for _, h := range ob.allHosts {
		external := ob.snapshot.Etcd.External
		if !external && h.node != nil || external && h.runsEtcdService() {
			candidates = append(candidates, ownEndpoint(h))
		}
		if external && h.node != nil {
			urls = append(urls, h.node.EtcdServers...)
		}
	}
	for _, url := range urls {
		if !cluster.IsLoopback(url) {
			candidates = append(candidates, ob.endpointAt(url))
		}
	}
	return candidates
}

// remainingEndpoints returns the endpoints of the members that have not responded yet.
func (ob *observation) remainingEndpoints(answered []cluster.Endpoint) []etcdEndpoint {
	var candidates []etcdEndpoint
	var accounted []string
	for _, e := range answered {
		for _, member := range e.Members {
			if slices.ContainsFunc(answered, func(other cluster.Endpoint) bool { return other.ID == member.ID }) {
				accounted = append(accounted, member.PeerURLs...)
			} else if member.Started() {
				candidates = append(candidates, ob.endpointAt(member.ClientURLs[0]))
			}
		}
	}
	for _, h := range ob.allHosts {
		if h.node != nil && !ob.snapshot.Etcd.External && !cluster.PointsAt(accounted, h.addresses) {
			candidates = append(candidates, ownEndpoint(h))
		}
	}
	return candidates
}

func (ob *observation) probeEtcd(ctx context.Context, externalEtcd []string) {
	var (
		endpoints []cluster.Endpoint
		asked     = map[string]bool{}
		results   = make(chan cluster.Endpoint)
		pending   int
	)
	ask := func(candidates []etcdEndpoint) {
		for _, ep := range candidates {
			if !asked[ep.key()] {
				asked[ep.key()] = true
				pending++
				go func() { results <- ob.probeMember(ctx, ep) }()
			}
		}
	}
	ask(ob.initialEndpoints(externalEtcd))
	// Members that are known only from a member list are probed without waiting for a dead host's deadline.
	graceEnded := time.After(ob.probeTimeout() / 6)
	overdue := false
	for pending > 0 {
		select {
		case e := <-results:
			endpoints = append(endpoints, e)
			pending--
		case <-graceEnded:
			overdue = true
		}
		if pending == 0 || overdue && len(endpoints) > 0 {
			ask(ob.remainingEndpoints(endpoints))
		}
	}
	slices.SortFunc(endpoints, func(a, b cluster.Endpoint) int { return cmp.Compare(a.Name(), b.Name()) })
	ob.snapshot.Etcd.Endpoints = endpoints
}

func (ob *observation) probeMember(ctx context.Context, ep etcdEndpoint) cluster.Endpoint {
	best := ob.raceRoutes(ctx, ep)
	e := best.Endpoint
	e.URL = ep.url
	e.UserSpecified = slices.Contains(ob.EtcdEndpoints, ep.url)
	if ep.host != nil {
		e.Host = ep.host.name
		ep.host.recordResult(e.Answer)
	}
	ob.Conns.Host(ep.key()).Record(e.Answer)
	if !e.Answer.OK() {
		return e
	}
	if e.Quota == 0 {
		e.Quota = ob.findQuota(ctx, ep, best.metrics)
	}
	ob.mu.Lock()
	defer ob.mu.Unlock()
	ob.members[e.ID], ob.metricsPages[e.ID] = best.client, best.metrics
	return e
}

func (ob *observation) raceRoutes(ctx context.Context, ep etcdEndpoint) memberResult {
	ctx, cancel := context.WithTimeout(ctx, ob.timeoutFor(ep.key()))
	defer cancel()
	routes := ob.routes(ctx, ep, &ownExec{failed: make(chan struct{})})
	if len(routes) == 0 {
		return memberResult{Endpoint: cluster.Endpoint{Answer: ob.whyNoRoute()}}
	}
	rank := func(r memberResult) int { return probe.Rank(r.Answer) + len(r.Members) }
	return hedge.Race(ctx, ob.routeDelay(ep.key()), rank, routes...)
}

func (ob *observation) whyNoRoute() cluster.ProbeResult {
	switch {
	case ob.credentials.missing != nil:
		return probe.Unknown(ob.credentials.missing)
	case ob.snapshot.Etcd.External && ob.credentials.tls == nil:
		return cluster.ProbeResult{Cause: "etcd is external, and a kubeconfig gives no access to it"}
	}
	return probe.Unknown(errNoRoute)
}
