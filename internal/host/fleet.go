package host

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/reach"
	"github.com/kubectlcp/kubectl-cp/internal/ssh"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Hosts is an inventory's hosts, each with its one SSH connection.
type Hosts struct {
	Inventory *inventory.Inventory
	Pool      *ssh.Pool
	// Extra names hosts that concern us although neither group lists them.
	Extra []string
}

// IncludeAt adds the hosts that the URLs point at to Also, and reports whether any was new.
func (f *Hosts) IncludeAt(urls []string) bool {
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
func (f *Hosts) Relevant() []inventory.Host {
	return slices.DeleteFunc(slices.Clone(f.Inventory.Hosts), func(h inventory.Host) bool {
		return !slices.Contains(f.Inventory.ControlPlane, h.Name) && !slices.Contains(f.Inventory.Etcd, h.Name) && !slices.Contains(f.Extra, h.Name)
	})
}

// SSH returns the connection to a host of the inventory, or nil if it lists none of that name.
func (f *Hosts) SSH(name string) *ssh.Host {
	h, ok := f.Inventory.Host(name)
	if !ok {
		return nil
	}
	return f.Pool.Host(h.Target())
}

// DialFrom dials address as seen from the host. Trouble with SSH itself is not the addressee's fault.
func DialFrom(h *ssh.Host, address string) reach.DialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := h.DialContext(ctx, "tcp", address)
		if err != nil && (errors.Is(err, ssh.ErrUnreachable) || errors.Is(err, ssh.ErrForwardingDenied)) {
			return nil, &reach.RouteError{Err: err}
		}
		return conn, err
	}
}
