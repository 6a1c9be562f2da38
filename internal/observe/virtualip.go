package observe

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/haproxy"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/vip"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

func (ob *observation) hostFacts() map[string]*hostfacts.Facts {
	facts := map[string]*hostfacts.Facts{}
	for _, h := range ob.allHosts {
		facts[h.name] = h.facts
	}
	return facts
}

// readVIPLease finds kube-vip where no host can be asked.
func (ob *observation) readVIPLease(ctx context.Context) {
	if ob.Hosts != nil || ob.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	ob.snapshot.VirtualIP = vip.FromLease(ctx, ob.conn, ob.API.Now())
}

// nodeProxies returns the HAProxies behind the virtual IP as one load balancer, or nil. They are found anew in each
// observation, because they come and go with the nodes. One that is down serves nobody, and must not hold up the
// removal of its host.
func (ob *observation) nodeProxies() lb.Balancer {
	v := ob.snapshot.VirtualIP
	if v == nil || !v.Proxied {
		return nil
	}
	var alike []haproxy.Options
	for _, h := range ob.allHosts {
		if h.facts == nil || !vip.Listens(v, h.facts) || h.node == nil && v.Candidate(h.name) == nil {
			continue
		}
		options, found := vip.ProxyOf(ob.snapshot, h.facts)
		if found {
			alike = withHost(alike, options, h.ssh)
		}
	}
	var group balancer.Group
	for _, options := range alike {
		if b, err := haproxy.New(options); err == nil {
			group = append(group, b)
		}
	}
	if len(group) == 0 {
		return nil
	}
	return group
}

// withHost adds a host to the options that have the same file and backend as its own.
func withHost(all []haproxy.Options, own haproxy.Options, h haproxy.Host) []haproxy.Options {
	for i, options := range all {
		if options.ConfigFile == own.ConfigFile && options.Backend == own.Backend {
			all[i].Hosts = append(all[i].Hosts, h)
			return all
		}
	}
	own.Hosts = []haproxy.Host{h}
	return append(all, own)
}

// requireAllProxies marks the load balancer as unread if a node that is up could not be asked for its HAProxy,
// which may be the one that has the traffic.
func (ob *observation) requireAllProxies() {
	pool := ob.snapshot.Balancer
	if pool == nil || !ob.UsesNodeProxies() {
		return
	}
	var unread []error
	for _, h := range ob.allHosts {
		if h.node != nil && h.facts == nil && !ob.snapshot.Unreachable(h.name) {
			unread = append(unread, fmt.Errorf("HAProxy on %s: the host was not read over SSH", h.name))
		}
	}
	if len(unread) > 0 {
		pool.Answer = probe.Unknown(errors.Join(unread...))
	}
}
