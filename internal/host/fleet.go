package host

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/reach"
	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

// Fleet is an inventory's hosts, each with its one SSH connection.
type Fleet struct {
	Inventory *inventory.Inventory
	Pool      *ssh.Pool
}

// Concerned returns the hosts that are listed for the control plane or for etcd. Workers are never contacted.
func (f *Fleet) Concerned() []inventory.Host {
	return slices.DeleteFunc(slices.Clone(f.Inventory.Hosts), func(h inventory.Host) bool {
		return !slices.Contains(f.Inventory.ControlPlane, h.Name) && !slices.Contains(f.Inventory.Etcd, h.Name)
	})
}

// SSH returns the connection to a host of the inventory, or nil if it lists none of that name.
func (f *Fleet) SSH(name string) *ssh.Host {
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
