package scenario

import (
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func (c *Cluster) applyToPool(verb string, args []string) bool {
	switch verb {
	case "balancer":
		monitor := &cluster.Monitor{
			Type:           "HTTPS",
			URLPath:        "/readyz",
			Delay:          2 * time.Second,
			Timeout:        time.Second,
			MaxRetries:     2,
			MaxRetriesDown: 2,
		}
		c.Pool = &cluster.Balancer{Kind: "haproxy", Answer: ok(), Monitor: monitor}
		for _, h := range c.Hosts {
			if h.ControlPlane {
				c.setBackend(h.Name, "up")
			}
		}
	case "backend":
		c.setBackend(args[0], args[1])
		return slices.Contains([]string{"up", "down", "failing", "partial", "absent"}, args[1])
	case "monitor":
		c.Pool.Monitor = nil
		if args[0] != "none" {
			c.Pool.Monitor = &cluster.Monitor{Type: args[0]}
		}
	case "balancer-unread":
		c.Pool = &cluster.Balancer{Kind: "haproxy", Answer: result(cluster.NoResponse)}
	default:
		return false
	}
	return true
}

func (c *Cluster) setBackend(name, state string) {
	backend := cluster.Backend{
		Name:    name,
		Address: name,
		Port:    6443,
		Enabled: state != "down",
		Partial: state == "partial",
		Health:  cluster.OK,
	}
	h := c.Host(name)
	if h != nil {
		backend.Address = h.Address
	}
	if state == "failing" {
		backend.Health = cluster.Failed
	}
	c.Pool.Backends = slices.DeleteFunc(c.Pool.Backends, func(b cluster.Backend) bool {
		return b.Address == backend.Address
	})
	if state != "absent" {
		c.Pool.Backends = append(c.Pool.Backends, backend)
	}
}
