package observe

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/probe/hedge"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// shortcut asks a node at its own address, which spares the apiserver, the kubelet and the runtime
// a port-forward. Nothing promises a route there, and from this machine the address may be a
// stranger's. So only the reply of a verified server counts, and the usual routes tell all the rest.
type shortcut struct {
	site *site
	link *link
	host string

	headStart, connectTime time.Duration
	// probe leads to the node's apiserver, and readyz asks it once. probe gives nil if there is no route.
	probe  func() *kube.Probe
	readyz func() reply
}

// newShortcut returns nil for a node that is to be asked by the usual routes alone.
func (p *pass) newShortcut(ctx context.Context, s *site) *shortcut {
	if !p.Shortcuts || s.listed != nil || p.conn == nil || len(s.addresses) == 0 || !p.API.AllowsDirectDial() {
		return nil
	}
	host := cmp.Or(kube.Flag(s.spec(kube.APIServer), "advertise-address"), s.addresses[0])
	// A virtual address, or one that a new node has inherited, would let one node answer for another.
	if p.findSite(func(other *site) bool { return other != s && slices.Contains(other.addresses, host) }) != nil {
		return nil
	}
	c := &shortcut{site: s, link: p.link(s.name), host: host, headStart: p.headStart(), connectTime: p.connectTime()}
	c.probe = sync.OnceValue(func() (probe *kube.Probe) {
		if dial := c.open(strconv.Itoa(s.node.APIPort)); dial != nil {
			probe, _ = kept(c.link, kube.APIServer+" at "+host, func() (*kube.Probe, error) { return p.API.NodeProbe(dial) })
		}
		return probe
	})
	c.readyz = sync.OnceValue(func() (r reply) {
		if probe := c.probe(); probe != nil {
			r.answer, r.served = probe.Ask(ctx)
		}
		return r
	})
	return c
}

// open returns nil if the port cannot be reached. A link that is kept does not try again.
func (c *shortcut) open(port string) probe.DialFunc {
	address := net.JoinHostPort(c.host, port)
	path, _ := kept(c.link, "path to "+address, func() (*probe.Path, error) { return probe.NewPath(address), nil })
	if !path.Open(c.connectTime) {
		return nil
	}
	return path.Dial
}

// serving returns a member's URL if it is at the shortcut's address and verifiable, and else nil.
func (c *shortcut) serving(raw string) *url.URL {
	u, err := url.Parse(raw)
	if c == nil || err != nil || u.Scheme != "https" || u.Hostname() != c.host || u.Port() == "" {
		return nil
	}
	return u
}

func lead[T any](c *shortcut, attempt hedge.Attempt[T]) hedge.Lead[T] {
	if c == nil {
		return hedge.Lead[T]{}
	}
	return hedge.Lead[T]{Attempt: attempt, HeadStart: c.headStart}
}

func (c *shortcut) toAPIServer() hedge.Lead[reply] {
	return lead(c, func(context.Context) (reply, bool) { return c.readyz(), kube.Replied(c.readyz().answer) })
}

// toComponent goes through the node's apiserver, since the component listens on loopback only.
func (c *shortcut) toComponent(component string) hedge.Lead[reply] {
	return lead(c, func(ctx context.Context) (reply, bool) {
		return reply{answer: probe.Classify(nil)}, c.probe() != nil && c.probe().Vouches(ctx, component)
	})
}

// toCertificate is for a kubeconfig alone, which cannot verify etcd. The apiserver at the same
// address shows whose host it is. The kubelet must answer too, as it would have for a port-forward.
func (c *shortcut) toCertificate(member string) hedge.Lead[handshake] {
	u := c.serving(member)
	if u == nil {
		return hedge.Lead[handshake]{}
	}
	return lead(c, func(ctx context.Context) (h handshake, _ bool) {
		if !c.readyz().answer.OK() || !c.site.kubelet().OK() {
			return h, false
		}
		if dial := c.open(u.Port()); dial != nil {
			h.served, h.err = probe.ServedCertificate(ctx, dial)
		}
		return h, h.served != nil
	})
}

// memberShortcut is for a stacked member. Given endpoints and external members are asked directly anyway.
func (p *pass) memberShortcut(pl place) hedge.Lead[sighting] {
	if pl.site == nil || p.credentials.tls == nil || len(p.EtcdEndpoints) > 0 || p.snapshot.Etcd.External {
		return hedge.Lead[sighting]{}
	}
	c := pl.site.shortcut
	u := c.serving(pl.url)
	if u == nil {
		return hedge.Lead[sighting]{}
	}
	direct := cluster.Route{Kind: cluster.RouteDirect}
	return lead(c, onlyIfOK(p.byGRPC(pl, u, direct, func(context.Context) (probe.DialFunc, error) {
		if dial := c.open(u.Port()); dial != nil {
			return dial, nil
		}
		return nil, errNoRoute
	})))
}
