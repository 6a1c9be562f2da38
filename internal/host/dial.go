package host

import (
	"context"
	"errors"
	"net"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// DialFrom dials address as seen from the  Trouble with SSH itself is not the addressee's fault.
func DialFrom(h *Host, address string) probe.DialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := h.DialContext(ctx, "tcp", address)
		if err != nil && (errors.Is(err, ErrUnreachable) || errors.Is(err, ErrForwardingDenied)) {
			return nil, &probe.RouteError{Err: err}
		}
		return conn, err
	}
}
