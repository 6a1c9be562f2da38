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

	corev1 "k8s.io/api/core/v1"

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

// memberResult is the result of probing a member, and the client that got it.
type memberResult struct {
	cluster.Endpoint
	client etcd.Client
	// metrics is nil if the route cannot carry HTTP.
	metrics *metricsPage
}

type route = hedge.Attempt[memberResult]

// settled reports whether another route could add nothing.
func (r memberResult) settled() bool {
	if r.Answer.OK() {
		return r.Learner || r.Quorum.State != cluster.Unknown
	}
	return r.Answer.State == cluster.Refused || r.Answer.State == cluster.Failed
}

// routes lists the routes to a member: through its own host first, and then through others. A member whose kubelet
// has stopped is healthy, and only a peer can show that.
func (ob *observation) routes(ctx context.Context, ep etcdEndpoint, own *ownExec) []route {
	u, err := url.Parse(ep.url)
	if err != nil || u.Host == "" {
		return nil
	}
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "2379"))
	direct := func(context.Context) (probe.DialFunc, error) { return probe.Direct(address), nil }
	if len(ob.EtcdEndpoints) > 0 {
		return []route{ob.byGRPC(ep, u, cluster.Route{Kind: cluster.RouteDirect}, direct)}
	}

	var routes []route
	haveTLS := ob.credentials.tls != nil || u.Scheme == "http"
	if ep.host != nil && ep.host.ssh != nil && haveTLS {
		routes = append(routes, ob.bySSH(ep, u, ep.host, address))
	}
	if ep.host != nil && ep.host.node != nil && !ob.snapshot.Etcd.External {
		routes = append(routes, ob.ownRoutes(ctx, ep, haveTLS, own)...)
	}
	var overSSH []route
	for _, peer := range ob.peers(ep, func(h *hostInfo) bool { return haveTLS && h.ssh != nil }) {
		overSSH = append(overSSH, ob.bySSH(ep, u, peer, address))
	}
	if len(overSSH) > 0 {
		return append(routes, overSSH...)
	}
	var inPods []route
	for _, peer := range ob.peers(ep, ob.canRunEtcdctl) {
		inPods = append(inPods, own.after(ob.byEtcdctl(peer.pods[kube.Etcd], ep, false)))
	}
	mayDialDirectly := ob.snapshot.Etcd.External || !ob.observer.NoDirectDial
	if haveTLS && mayDialDirectly {
		last := ob.byGRPC(ep, u, cluster.Route{Kind: cluster.RouteDirect}, direct)
		if !ob.snapshot.Etcd.External {
			// Nothing promises a route from here to the nodes, so only success means anything.
			last = onlyIfOK(last)
		}
		inPods = slices.Insert(inPods, min(1, len(inPods)), last)
	}
	return append(routes, inPods...)
}

// peers returns the first few other hosts that can relay a probe.
func (ob *observation) peers(ep etcdEndpoint, canRelay func(*hostInfo) bool) []*hostInfo {
	var peers []*hostInfo
	for _, h := range ob.allHosts {
		if h != ep.host && canRelay(h) && len(peers) < peerRoutes {
			peers = append(peers, h)
		}
	}
	return peers
}

func (ob *observation) canRunEtcdctl(h *hostInfo) bool {
	return ob.conn != nil && h.pods[kube.Etcd] != nil && h.node != nil && !h.notReady()
}

// ownRoutes go through the kubelet on the member's own node.
func (ob *observation) ownRoutes(ctx context.Context, ep etcdEndpoint, haveTLS bool, own *ownExec) []route {
	pod := ep.host.pods[kube.Etcd]
	loopback := loopbackClientURL(pod)
	var forward opener
	for _, via := range ob.tunnels(ctx, ep.host) {
		if via.kind == cluster.RoutePortForward && loopback != nil {
			port, _ := strconv.Atoi(loopback.Port())
			forward = func(ctx context.Context) (probe.DialFunc, error) { return via.open(ctx, port) }
		}
	}
	switch {
	case haveTLS && forward != nil:
		return []route{ob.byGRPC(ep, loopback, cluster.Route{Kind: cluster.RoutePortForward}, forward)}
	case ob.conn == nil || pod == nil && forward == nil:
		return nil
	}
	return []route{ob.inOwnPod(ep, pod, forward, own)}
}

// loopbackClientURL returns nil for an etcd pod that does not listen on loopback. The pod may be nil.
func loopbackClientURL(pod *corev1.Pod) *url.URL {
	standard := &url.URL{Scheme: "https", Host: "127.0.0.1:2379"}
	if pod == nil {
		return standard
	}
	for _, raw := range kube.ListFlag(pod, "listen-client-urls") {
		if cluster.IsLoopback(raw) || strings.Contains(raw, "//0.0.0.0:") {
			u, _ := url.Parse(strings.Replace(raw, "0.0.0.0", "127.0.0.1", 1))
			return cmp.Or(u, standard)
		}
	}
	return nil
}

func (ob *observation) bySSH(ep etcdEndpoint, u *url.URL, from *hostInfo, address string) route {
	open := func(context.Context) (probe.DialFunc, error) { return host.DialFrom(from.ssh, address), nil }
	return ob.byGRPC(ep, u, cluster.Route{Kind: cluster.RouteSSH, Host: from.name}, open)
}

func noResult(err error) memberResult {
	return memberResult{Endpoint: cluster.Endpoint{Answer: probe.Unknown(err)}}
}

// opener prepares a route, and returns a dialer for the member at its end.
type opener = func(context.Context) (probe.DialFunc, error)

func (ob *observation) byGRPC(ep etcdEndpoint, u *url.URL, via cluster.Route, open opener) route {
	conns, config := ob.Conns.Host(ep.key()), ob.credentials.tls
	if u.Scheme == "http" {
		config = nil
	} else if config == nil {
		config, _ = etcd.TLS(nil, nil, nil)
	}
	return func(ctx context.Context) (memberResult, bool) {
		var client etcd.Client
		dial, err := open(ctx)
		if err == nil {
			connect := func() (etcd.Client, error) { return etcd.Connect(dial, u.Hostname(), config) }
			client, err = clients.Cached(conns, "etcd by "+via.String(), connect)
		}
		if err != nil {
			return noResult(err), false
		}
		seen, settled := ob.ask(ctx, ep, client, via)
		seen.metrics = &metricsPage{member: u, dial: dial, tls: config}
		// Another route would hide that the certificates are wrong.
		return seen, settled || seen.Answer.Reason == cluster.ReasonTLS
	}
}

func (ob *observation) ask(
	ctx context.Context, ep etcdEndpoint, client etcd.Client, via cluster.Route,
) (seen memberResult, settled bool) {
	began, late := time.Now(), ob.startsLate(ctx, ep.key())
	seen = memberResult{Endpoint: etcd.Probe(ctx, client), client: client}
	ob.recordLatency(began, seen.Quorum)
	if late {
		seen.Answer, seen.Quorum = ignoreTimeout(seen.Answer), ignoreTimeout(seen.Quorum)
	}
	seen.Route, seen.Via = via, via.String()
	return seen, seen.settled()
}

func onlyIfOK(r route) route {
	return func(ctx context.Context) (memberResult, bool) {
		seen, settled := r(ctx)
		if seen.Answer.OK() {
			return seen, settled
		}
		return noResult(errNoRoute), false
	}
}
