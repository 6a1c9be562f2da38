package observe

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/probe/hedge"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// peerRoutes is how many other hosts are asked to relay: the first may be down as well.
const peerRoutes = 2

// sighting is a member's answer, and the client that got it.
type sighting struct {
	cluster.Endpoint
	client etcd.Client
	// metrics is nil if the route cannot carry HTTP.
	metrics *metricsPage
}

type route = hedge.Attempt[sighting]

// settled reports whether another route could add nothing.
func (s sighting) settled() bool {
	if s.Answer.OK() {
		return s.Learner || s.Quorum.State != cluster.Unknown
	}
	return s.Answer.State == cluster.Refused || s.Answer.State == cluster.Failed
}

// routes lists the ways to a member: by its own host first, and then around it. A member whose
// kubelet has stopped is healthy, and only a peer can tell us so.
func (p *pass) routes(ctx context.Context, pl place, own *ownExec) []route {
	u, err := url.Parse(pl.url)
	if err != nil || u.Host == "" {
		return nil
	}
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "2379"))
	direct := func(context.Context) (probe.DialFunc, error) { return probe.Direct(address), nil }
	if len(p.EtcdEndpoints) > 0 {
		return []route{p.byGRPC(pl, u, cluster.Route{Kind: cluster.RouteDirect}, direct)}
	}

	var routes []route
	haveTLS := p.observer.credentials.tls != nil || u.Scheme == "http"
	if s := pl.site; s != nil && s.ssh != nil && haveTLS {
		routes = append(routes, p.bySSH(pl, u, s, address))
	}
	if s := pl.site; s != nil && s.node != nil && !p.snapshot.Etcd.External {
		routes = append(routes, p.ownRoutes(ctx, pl, haveTLS, own)...)
	}
	var overSSH, inPods []route
	for _, peer := range p.sites {
		if peer == pl.site {
			continue
		}
		if peer.ssh != nil && haveTLS && len(overSSH) < peerRoutes {
			overSSH = append(overSSH, p.bySSH(pl, u, peer, address))
		}
		if pod := peer.pods[kube.Etcd]; pod != nil && p.conn != nil && peer.node != nil && peer.node.NotReady == "" && len(inPods) < peerRoutes {
			inPods = append(inPods, own.after(p.byEtcdctl(pod, pl, false)))
		}
	}
	if len(overSSH) > 0 {
		return append(routes, overSSH...)
	}
	if haveTLS {
		last := p.byGRPC(pl, u, cluster.Route{Kind: cluster.RouteDirect}, direct)
		if !p.snapshot.Etcd.External {
			// Nothing promises a route from here to the nodes, so only success means anything.
			last = onlyIfOK(last)
		}
		inPods = slices.Insert(inPods, min(1, len(inPods)), last)
	}
	return append(routes, inPods...)
}

// ownRoutes go by the member's own kubelet.
func (p *pass) ownRoutes(ctx context.Context, pl place, haveTLS bool, own *ownExec) []route {
	pod := pl.site.pods[kube.Etcd]
	ways := p.doorways(ctx, pl.site)
	at := slices.IndexFunc(ways, func(way doorway) bool { return way.kind == cluster.RoutePortForward })
	loopback := &url.URL{Scheme: "https", Host: "127.0.0.1:2379"}
	if pod != nil {
		listening := kube.ListFlag(pod, "listen-client-urls")
		i := slices.IndexFunc(listening, func(raw string) bool { return cluster.IsLoopback(raw) || strings.Contains(raw, "//0.0.0.0:") })
		if i < 0 {
			at = -1
		} else if u, err := url.Parse(strings.Replace(listening[i], "0.0.0.0", "127.0.0.1", 1)); err == nil {
			loopback = u
		}
	}
	var forward func(context.Context) (probe.DialFunc, error)
	if port, _ := strconv.Atoi(loopback.Port()); at >= 0 {
		forward = func(ctx context.Context) (probe.DialFunc, error) { return ways[at].open(ctx, port) }
	}
	switch {
	case haveTLS && forward != nil:
		return []route{p.byGRPC(pl, loopback, cluster.Route{Kind: cluster.RoutePortForward}, forward)}
	case p.conn == nil || pod == nil && forward == nil:
		return nil
	}
	return []route{p.inOwnPod(pl, pod, forward, own)}
}

func (p *pass) bySSH(pl place, u *url.URL, from *site, address string) route {
	open := func(context.Context) (probe.DialFunc, error) { return host.DialFrom(from.ssh, address), nil }
	return p.byGRPC(pl, u, cluster.Route{Kind: cluster.RouteSSH, Host: from.name}, open)
}

// opener prepares a route, and returns a dialer for the member at its end.
type opener = func(context.Context) (probe.DialFunc, error)

func (p *pass) byGRPC(pl place, u *url.URL, via cluster.Route, open opener) route {
	link, config := p.Conns.Host(pl.key()), p.observer.credentials.tls
	if u.Scheme == "http" {
		config = nil
	} else if config == nil {
		config, _ = etcd.TLS(nil, nil, nil)
	}
	return func(ctx context.Context) (sighting, bool) {
		var client etcd.Client
		dial, err := open(ctx)
		if err == nil {
			connect := func() (etcd.Client, error) { return etcd.Connect(dial, u.Hostname(), config) }
			client, err = clients.Cached(link, "etcd by "+via.String(), connect)
		}
		if err != nil {
			return sighting{Endpoint: cluster.Endpoint{Answer: probe.Unknown(err)}}, false
		}
		seen, settled := p.ask(ctx, pl, client, via)
		seen.metrics = &metricsPage{member: u, dial: dial, tls: config}
		// Another route would hide that the certificates are wrong.
		return seen, settled || seen.Answer.Reason == cluster.ReasonTLS
	}
}

func (p *pass) ask(ctx context.Context, pl place, client etcd.Client, via cluster.Route) (seen sighting, settled bool) {
	began, late := time.Now(), p.startsLate(ctx, pl.key())
	seen = sighting{Endpoint: etcd.Probe(ctx, client), client: client}
	p.timed(began, seen.Quorum)
	if late {
		seen.Answer, seen.Quorum = excused(seen.Answer), excused(seen.Quorum)
	}
	seen.Route, seen.Via = via, via.String()
	return seen, seen.settled()
}

func onlyIfOK(r route) route {
	return func(ctx context.Context) (sighting, bool) {
		if seen, settled := r(ctx); seen.Answer.OK() {
			return seen, settled
		}
		return sighting{Endpoint: cluster.Endpoint{Answer: probe.Unknown(errNoRoute)}}, false
	}
}
