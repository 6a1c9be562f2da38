package host

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// DialContext opens a TCP connection from the host, so 127.0.0.1 is the host's own.
// The network "unix" opens a socket there, with the login user's rights.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := h.transport.Dial(ctx, network, address)
	if network == "tcp" && errors.Is(err, transport.ErrForwardingDenied) {
		conn, err = h.dialByRelay(ctx, address, err)
	}
	return conn, h.withName(err)
}

// DialFrom dials address from the host. A failure of SSH itself does not count against the address.
func DialFrom(h *Host, address string) probe.DialFunc {
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := h.DialContext(ctx, "tcp", address)
		if errors.Is(err, ErrUnreachable) || errors.Is(err, transport.ErrForwardingDenied) {
			return nil, &probe.RouteError{Err: err}
		}
		return conn, err
	}
}

// relayScript connects its stdin and stdout to a TCP port, and prints one byte first to say that it has connected.
// It uses bash, which far more hosts have than socat or nc. The timer frees the session if packets are dropped.
const relayScript = `exec bash -c '
trap "kill \$(jobs -p) 2>/dev/null" EXIT
{ read -r -t 10 <> <(:) || kill $$; } >/dev/null 2>&1 &
exec 3<>"/dev/tcp/$1/$2" || exit 3
kill $! && wait $!
printf +
exec 4<&0
cat <&3 &
cat <&4 >&3 &
wait -n' relay "$@"`

// relayCannotConnect is the exit code of relayScript when the address does not accept the connection.
const relayCannotConnect = 3

// dialByRelay carries a connection over a session, for hosts whose sshd forbids forwarding.
func (h *Host) dialByRelay(ctx context.Context, address string, denied error) (net.Conn, error) {
	ip, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	// ctx bounds only the dial. The relay ends when either side closes the connection.
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	exited := make(chan error, 1)
	go func() {
		defer cancel()
		_, err := h.Run(lifetime, Command{Script: relayScript, Args: []string{ip, port}, Stdin: far, Stdout: far})
		exited <- err
		_ = far.Close()
	}()

	stop := context.AfterFunc(ctx, func() {
		cancel()
		_ = near.Close()
	})
	_, err = near.Read(make([]byte, 1))
	if !stop() {
		return nil, fmt.Errorf("dial %s: %w", address, ctx.Err())
	}
	if err == nil {
		return near, nil
	}
	err = <-exited
	exit, ok := errors.AsType[*ExitError](err)
	if ok && exit.Code == relayCannotConnect {
		return nil, fmt.Errorf("dial %s: %s", address, exit.Stderr)
	}
	return nil, fmt.Errorf("%w; a relay through bash failed too: %s", denied, fmt.Sprint(err))
}
