package haproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

const (
	replyTimeout = 10 * time.Second
	replyLimit   = 4 << 20
)

func (h *instance) servers(ctx context.Context) (servers, error) {
	// Only queries may share a line: HAProxy goes on after a command that fails.
	reply, err := h.query(ctx, fmt.Sprintf("show servers state %[1]s; show stat %[1]s 4 -1", h.location.Load().backend))
	if err != nil {
		return nil, err
	}
	return parseServers(reply)
}

// execute sends one command. There are no status codes, so success is the expected text or an empty reply.
func (h *instance) execute(ctx context.Context, command, expected string) error {
	reply, err := h.query(ctx, command)
	reply = strings.TrimSpace(reply)
	unexpected := !strings.Contains(reply, expected) || expected == "" && reply != ""
	if err == nil && unexpected {
		return fmt.Errorf("%s: %q", strings.Join(strings.Fields(command)[:3], " "), firstLine(reply))
	}
	return err
}

// noSocketExitCode is how relayScript says that the socket does not exist.
const noSocketExitCode = 66

const relayScript = `[ -S "$1" ] || { echo "$1 is not a socket; is HAProxy running?" >&2; exit 66; }
if command -v socat >/dev/null; then exec socat -t 10 - "UNIX-CONNECT:$1"; fi
if command -v python3 >/dev/null; then exec python3 -I -c '
import socket, sys
s = socket.socket(socket.AF_UNIX)
s.connect(sys.argv[1])
s.sendall(sys.stdin.buffer.read())
s.shutdown(socket.SHUT_WR)
sys.stdout.buffer.write(s.makefile("rb").read())' "$1"; fi
if command -v nc >/dev/null; then exec nc -U "$1"; fi
echo "cannot open $1: let the login user open it, or install socat" >&2
exit 1`

// query opens the socket directly where the login user may, and else through a relay that runs as root.
func (h *instance) query(ctx context.Context, command string) (string, error) {
	socket := h.location.Load().socket
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	if !h.relayed.Load() {
		if conn, err := h.host.DialContext(ctx, "unix", socket); err == nil {
			return roundTrip(ctx, conn, command)
		}
	}
	reply, err := h.host.Run(ctx, host.Command{
		Script: relayScript,
		Args:   []string{socket},
		Stdin:  strings.NewReader(command + "\n"),
	})
	h.relayed.Store(err == nil)
	return string(reply), err
}

func roundTrip(ctx context.Context, conn net.Conn, command string) (string, error) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err := io.WriteString(conn, command+"\n")
	var reply []byte
	if err == nil {
		reply, err = io.ReadAll(io.LimitReader(conn, replyLimit))
	}
	switch {
	case ctx.Err() != nil:
		return "", fmt.Errorf("waiting for the socket: %w", ctx.Err())
	case err == nil && len(reply) == 0: // Even an empty reply is a newline.
		return "", errors.New("the socket closed without a reply")
	}
	return string(reply), err
}

// hasDynamicServers reports whether servers can be added and deleted at run time. HAProxy 2.4 has an
// experimental "add server", but it cannot check the health of such a server.
func (h *instance) hasDynamicServers(ctx context.Context) (bool, error) {
	reply, err := h.query(ctx, "show info")
	if err != nil {
		return false, err
	}
	_, version, _ := strings.Cut(reply, "\nVersion: ")
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return false, fmt.Errorf("show info: %q", firstLine(reply))
	}
	return major > 2 || major == 2 && minor >= 5, nil
}
