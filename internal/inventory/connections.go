package inventory

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Connections is an inventory's hosts, each with its one SSH connection.
type Connections struct {
	Inventory *Inventory
	Pool      *host.Pool
	// Extra names hosts that concern us although neither group lists them.
	Extra []string
}

// IncludeAt adds the hosts that the URLs point at to Extra, and reports whether any was new.
func (f *Connections) IncludeAt(urls []string) bool {
	before := len(f.Relevant())
	for _, h := range f.Inventory.Hosts {
		addresses := []string{h.Name, h.SSH.Address}
		for _, address := range h.InternalAddresses {
			addresses = append(addresses, address.String())
		}
		if cluster.PointsAt(urls, addresses) && !slices.Contains(f.Extra, h.Name) {
			f.Extra = append(f.Extra, h.Name)
		}
	}
	return len(f.Relevant()) > before
}

// Relevant returns the hosts of the control plane and of etcd, spares included.
func (f *Connections) Relevant() []Host {
	return slices.DeleteFunc(slices.Clone(f.Inventory.Hosts), func(h Host) bool {
		return !slices.Contains(f.Inventory.ControlPlane, h.Name) && !slices.Contains(f.Inventory.Etcd, h.Name) && !slices.Contains(f.Extra, h.Name)
	})
}

// SSH returns the connection to a host of the inventory, or nil if it lists none of that name.
func (f *Connections) SSH(name string) *host.Host {
	h, ok := f.Inventory.Host(name)
	if !ok {
		return nil
	}
	return f.Pool.Host(h.Target())
}
