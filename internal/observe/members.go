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

// place is somewhere that a member may run. site is nil for a bare URL.
type place struct {
	site *site
	url  string
}

func (pl place) key() string {
	if pl.site != nil {
		return pl.site.name
	}
	return pl.url
}

func (p *pass) placeAt(url string) place { return place{site: p.siteAt(url), url: url} }

// ownPlace is where a host's own member would listen, whether or not it still has a pod.
func ownPlace(s *site) place {
	urls := kube.ListFlag(s.spec(kube.Etcd), "advertise-client-urls")
	if s.facts != nil && s.facts.Etcd != nil && len(urls) == 0 {
		urls = s.facts.Etcd.ClientURLs()
	}
	if len(urls) == 0 && len(s.addresses) > 0 {
		urls = []string{"https://" + net.JoinHostPort(s.addresses[0], "2379")}
	}
	return place{site: s, url: cmp.Or(urls...)}
}

// firstPlaces is where to look before any member has given its list.
func (p *pass) firstPlaces(externalEtcd []string) []place {
	var places []place
	if len(p.EtcdEndpoints) > 0 {
		for _, url := range p.EtcdEndpoints {
			places = append(places, p.placeAt(url))
		}
		return places
	}
	urls := slices.Clone(externalEtcd)
	for _, s := range p.sites {
		if s.node != nil && !p.snapshot.Etcd.External || s.facts != nil && s.facts.Etcd != nil && s.facts.Etcd.Active && p.snapshot.Etcd.External {
			places = append(places, ownPlace(s))
		}
		if s.node != nil && p.snapshot.Etcd.External {
			urls = append(urls, s.node.EtcdServers...)
		}
	}
	for _, url := range urls {
		if !cluster.IsLoopback(url) {
			places = append(places, p.placeAt(url))
		}
	}
	return places
}

// furtherPlaces is where the members that have not answered yet should be.
func (p *pass) furtherPlaces(answered []cluster.Endpoint) []place {
	var places []place
	var accounted []string
	for _, e := range answered {
		for _, member := range e.Members {
			if slices.ContainsFunc(answered, func(other cluster.Endpoint) bool { return other.ID == member.ID }) {
				accounted = append(accounted, member.PeerURLs...)
			} else if member.Started() {
				places = append(places, p.placeAt(member.ClientURLs[0]))
			}
		}
	}
	for _, s := range p.sites {
		if s.node != nil && !p.snapshot.Etcd.External && !cluster.PointsAt(accounted, s.addresses) {
			places = append(places, ownPlace(s))
		}
	}
	return places
}

func (p *pass) probeEtcd(ctx context.Context, externalEtcd []string) {
	var (
		endpoints []cluster.Endpoint
		asked     = map[string]bool{}
		results   = make(chan cluster.Endpoint)
		pending   int
	)
	ask := func(places []place) {
		for _, pl := range places {
			if !asked[pl.key()] {
				asked[pl.key()] = true
				pending++
				go func() { results <- p.askMember(ctx, pl) }()
			}
		}
	}
	ask(p.firstPlaces(externalEtcd))
	// Members that only a list tells of are asked without waiting for a silent host's deadline.
	impatience, impatient := time.After(p.probeTimeout()/6), false
	for pending > 0 {
		select {
		case e := <-results:
			endpoints, pending = append(endpoints, e), pending-1
		case <-impatience:
			impatient = true
		}
		if pending == 0 || impatient && len(endpoints) > 0 {
			ask(p.furtherPlaces(endpoints))
		}
	}
	slices.SortFunc(endpoints, func(a, b cluster.Endpoint) int { return cmp.Compare(a.Name(), b.Name()) })
	p.snapshot.Etcd.Endpoints = endpoints
}

func (p *pass) askMember(ctx context.Context, pl place) cluster.Endpoint {
	best := p.raceRoutes(ctx, pl)
	e := best.Endpoint
	e.URL = pl.url
	e.UserSpecified = slices.Contains(p.EtcdEndpoints, pl.url)
	if pl.site != nil {
		e.Host = pl.site.name
		pl.site.heard(e.Answer)
	}
	p.Conns.Host(pl.key()).Record(e.Answer)
	if !e.Answer.OK() {
		return e
	}
	if e.Quota == 0 {
		e.Quota = p.findQuota(ctx, pl, best.metrics)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.members[e.ID] = best.client
	return e
}

func (p *pass) raceRoutes(ctx context.Context, pl place) sighting {
	ctx, cancel := context.WithTimeout(ctx, p.timeoutFor(pl.key()))
	defer cancel()
	routes := p.routes(ctx, pl, &ownExec{failed: make(chan struct{})})
	if len(routes) == 0 {
		return sighting{Endpoint: cluster.Endpoint{Answer: p.whyNoRoute()}}
	}
	rank := func(s sighting) int { return probe.Rank(s.Answer) + len(s.Members) }
	return hedge.Race(ctx, p.routeDelay(pl.key()), rank, routes...)
}

func (p *pass) whyNoRoute() cluster.ProbeResult {
	switch {
	case p.observer.credentials.missing != nil:
		return probe.Unknown(p.observer.credentials.missing)
	case p.snapshot.Etcd.External && p.observer.credentials.tls == nil:
		return cluster.ProbeResult{Cause: "etcd is external, and a kubeconfig gives no access to it"}
	}
	return probe.Unknown(errNoRoute)
}
