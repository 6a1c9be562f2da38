package clients

import (
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/haproxy"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// nodeProxies is what [Set.UseNodeProxies] remembers.
type nodeProxies struct {
	inUse bool
	// named is the load balancer that the operator named, if any.
	named lb.Balancer
}

// UseNodeProxies makes the HAProxies on the control-plane nodes part of Balancer, in place of any that were found
// before. It does nothing if proxies is nil, or if the operator wants no load balancer.
func (s *Set) UseNodeProxies(proxies lb.Balancer) {
	if proxies == nil || !s.balancerFound || s.BalancerKind == "none" {
		return
	}
	if !s.nodeProxies.inUse {
		s.nodeProxies = nodeProxies{inUse: true, named: s.Balancer}
	}
	others := s.nodeProxies.named
	if named, ok := others.(*haproxy.Balancer); ok {
		// A fixed list of the nodes would fail as soon as one of them is down or has left.
		others = nil
		if rest, err := named.Without(s.Hosts.Inventory.ControlPlane...); err == nil {
			others = rest
		}
	}
	s.Balancer = proxies
	if others != nil {
		s.Balancer = balancer.Group{others, proxies}
	} else {
		s.BalancerKind = "haproxy"
	}
}

// UsesNodeProxies reports whether Balancer includes the HAProxies on the control-plane nodes.
func (s *Set) UsesNodeProxies() bool { return s.nodeProxies.inUse }
