package inventory

import (
	"cmp"
	"slices"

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
