package inventory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Connections is an inventory's hosts, each with its one SSH connection.
type Connections struct {
	Inventory *Inventory
	Pool      *host.Pool
	// Extra names hosts that concern us although neither the control plane's group nor etcd's lists them.
	Extra []string
	// DefaultUser and DefaultKeyFile apply to the hosts that have none of their own.
	DefaultUser, DefaultKeyFile string

	// prompted names the hosts that LogInInteractively has tried.
	prompted []string
}

// IncludeAt adds the hosts that the URLs point at to Extra, and reports whether any was new.
func (c *Connections) IncludeAt(urls []string) bool {
	before := len(c.Relevant())
	for _, h := range c.Inventory.Hosts {
		if cluster.PointsAt(urls, h.addresses()) {
			appendOnce(&c.Extra, h.Name)
		}
	}
	return len(c.Relevant()) > before
}

// Relevant returns the hosts of the control plane and of etcd, spares included.
func (c *Connections) Relevant() []Host {
	names := slices.Concat(c.Inventory.ControlPlane, c.Inventory.Etcd, c.Extra)
	var relevant []Host
	for _, h := range c.Inventory.Hosts {
		if slices.Contains(names, h.Name) {
			relevant = append(relevant, h)
		}
	}
	return relevant
}

// SSH returns the connection to a host of the inventory, or nil if it lists none of that name.
func (c *Connections) SSH(name string) *host.Host {
	h, ok := c.Inventory.Host(name)
	if !ok {
		return nil
	}
	h.SSH.Name = h.Name
	h.SSH.User = cmp.Or(h.SSH.User, c.DefaultUser)
	h.SSH.PrivateKeyPath = cmp.Or(h.SSH.PrivateKeyPath, c.DefaultKeyFile)
	return c.Pool.Host(h.SSH)
}

// LogInInteractively is [host.LogInInteractively] for the relevant hosts, each of which is tried only once.
func (c *Connections) LogInInteractively(ctx context.Context, timeout time.Duration) {
	var hosts []*host.Host
	for _, h := range c.Relevant() {
		if appendOnce(&c.prompted, h.Name) {
			hosts = append(hosts, c.SSH(h.Name))
		}
	}
	host.LogInInteractively(ctx, hosts, timeout)
}
