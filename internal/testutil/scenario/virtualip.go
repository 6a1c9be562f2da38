package scenario

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// The states of keepalived or kube-vip on a host. The zero value means that the host has none.
const (
	ManagerRunning  = "running"
	ManagerStopped  = "stopped"
	ManagerReleased = "released"
)

// VIP is the truth about a virtual IP.
type VIP struct {
	Manager          string
	RunsAs           cluster.RunsAs
	Proxied, Unicast bool
	// Holder holds the address for as long as it can.
	Holder string
	// Rival has the address as well, if it is set.
	Rival string
}

// VIPHost is what one host has of a [VIP].
type VIPHost struct {
	Manager   string
	Priority  int
	ProxyDown bool
}

func (c *Cluster) applyToVIP(verb string, args []string) bool {
	switch verb {
	case "keepalived", "kube-vip":
		c.VIP = &VIP{
			Manager: verb,
			RunsAs:  cluster.AsService,
			Proxied: slices.Contains(args, "proxied"),
			Unicast: slices.Contains(args, "unicast"),
			Holder:  args[0],
		}
		if slices.Contains(args, "daemonset") {
			c.VIP.RunsAs = cluster.AsDaemonSet
		} else if verb == cluster.KubeVIP {
			c.VIP.RunsAs = cluster.AsStaticPod
		}
		for _, h := range c.Hosts {
			if h.ControlPlane {
				h.VIP.Manager = ManagerRunning
			}
		}
	case "vip-rival":
		c.VIP.Rival = args[0]
	case "vip-manager":
		c.Host(args[0]).VIP.Manager = ""
		if args[1] != "none" {
			c.Host(args[0]).VIP.Manager = args[1]
		}
		return slices.Contains([]string{"none", ManagerRunning, ManagerStopped, ManagerReleased}, args[1])
	case "vip-priority":
		c.Host(args[0]).VIP.Priority = number(args[1])
	case "proxy-down":
		c.Host(args[0]).VIP.ProxyDown = true
	default:
		return false
	}
	return true
}

// VIPHolder returns the host that has the virtual IP, or nil. If the holder cannot keep it, the first host of the
// highest priority has taken over.
func (c *Cluster) VIPHolder() *Host {
	if c.VIP == nil {
		return nil
	}
	var best *Host
	for _, h := range c.Hosts {
		// kube-vip holds its Lease through its own apiserver.
		renews := c.VIP.Manager == cluster.Keepalived || h.runs("apiserver") && !h.Reset
		switch {
		case h.Off || h.VIP.Manager != ManagerRunning || !renews:
		case h.Name == c.VIP.Holder:
			return h
		case best == nil || h.VIP.Priority > best.VIP.Priority:
			best = h
		}
	}
	return best
}

func (c *Cluster) observeVIP(s *cluster.Snapshot) {
	if c.VIP == nil {
		return
	}
	v := &cluster.VirtualIP{Manager: c.VIP.Manager, Address: "10.0.0.200", Port: 6443, Proxied: c.VIP.Proxied}
	for _, h := range c.Hosts {
		if !c.overSSH(h) {
			continue
		}
		if h == c.VIPHolder() || h.Name == c.VIP.Rival {
			v.Holders = append(v.Holders, h.Name)
		}
		if h.VIP.Manager != "" {
			v.Candidates = append(v.Candidates, cluster.VIPCandidate{
				Host:      h.Name,
				RunsAs:    c.VIP.RunsAs,
				Running:   h.VIP.Manager == ManagerRunning,
				Listening: !h.VIP.ProxyDown && !h.Reset,
				Released:  h.VIP.Manager == ManagerReleased,
				Priority:  h.VIP.Priority,
				Unicast:   c.VIP.Unicast,
			})
		}
	}
	if len(v.Candidates) > 0 {
		s.VirtualIP = v
	}
}
