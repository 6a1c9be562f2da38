package haproxy

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

const (
	replyTimeout = 10 * time.Second
	replyLimit   = 4 << 20
)

var errConflict = errors.New("someone else changed the file meanwhile")

// instance is the HAProxy on one host.
type instance struct {
	host    Host
	options Options
	// location is kept once learned, since the servers that it was told by may all leave.
	location atomic.Pointer[location]
	// relayed is set once the socket has proved to need root.
	relayed atomic.Bool
}

type location struct{ socket, backend string }

// view is the file and the process at one moment.
type view struct {
	text    string
	backend *backend
	running servers
}

// observe costs one command and one connection, side by side after the first time.
func (h *instance) observe(ctx context.Context) (*view, error) {
	var v view
	readFile := func() (err error) { v.text, v.backend, err = h.readFile(ctx); return err }
	readProcess := func() (err error) { v.running, err = h.servers(ctx); return err }
	if h.location.Load() != nil {
		return &v, parallel(readFile, readProcess)
	}
	if err := readFile(); err != nil {
		return nil, err
	}
	return &v, readProcess()
}

func (h *instance) readFile(ctx context.Context) (string, *backend, error) {
	data, err := h.host.Run(ctx, host.Command{Script: `exec cat "$1"`, Args: []string{h.options.ConfigFile}})
	if err != nil {
		return "", nil, err
	}
	b, err := h.locate(parseConfig(string(data)))
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", h.options.ConfigFile, err)
	}
	return string(data), b, nil
}

func (h *instance) locate(c config) (_ *backend, err error) {
	known := h.location.Load()
	if known != nil {
		return c.backend(known.backend)
	}
	p := location{h.options.Socket, h.options.Backend}
	if p.socket == "" {
		if p.socket, err = c.adminSocket(); err != nil {
			return nil, err
		}
	}
	if p.backend == "" {
		if p.backend, err = c.chooseBackend(); err != nil {
			return nil, err
		}
	}
	if err := validateName(p.backend); err != nil {
		return nil, err
	}
	h.location.Store(&p)
	return c.backend(p.backend)
}

// installScript checks a copy and renames it over the file, if that still has the expected content.
// The copy is a dot-file without the .cfg ending, which an HAProxy that reads the directory ignores.
const installScript = `set -e
file=$(readlink -f "$1")
sum() { sha256sum <"$1" | cut -d' ' -f1; }
command -v haproxy >/dev/null || { echo "haproxy is not on the PATH, so the new file cannot be checked" >&2; exit 1; }
copy=$(mktemp "${file%/*}/.kubectl-cp.XXXXXX")
trap 'rm -f "$copy"' EXIT
cp -a "$file" "$copy"
cat >"$copy"
[ "$(sum "$copy")" = "$3" ] || { echo "the new file arrived incomplete" >&2; exit 1; }
if ! said=$(haproxy -c -f "$copy" 2>&1); then
	echo "haproxy -c turns the new file down:" >&2
	printf '%s\n' "$said" | grep ALERT >&2
	exit 1
fi
sync "$copy"
[ "$(sum "$file")" = "$2" ] || exit 75
mv -f "$copy" "$file"
sync "${file%/*}/"`

// install replaces the file's content, from with to.
func (h *instance) install(ctx context.Context, from, to string) error {
	const edited = 75
	if from == to {
		return nil
	}
	sum := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	_, err := h.host.Run(ctx, host.Command{

		Script: installScript,
		Args:   []string{h.options.ConfigFile, sum(from), sum(to)},
		Stdin:  strings.NewReader(to),
		Lock:   true,
	})
	exit, ok := errors.AsType[*host.ExitError](err)
	if ok && exit.Code == edited {
		err = errConflict
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", h.options.ConfigFile, err)
	}
	return nil
}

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

func (h *instance) query(ctx context.Context, command string) (string, error) {
	return h.exchange(ctx, h.location.Load().socket, command)
}

const relayScript = `[ -S "$1" ] || { echo "$1 is not a socket; is HAProxy running?" >&2; exit 1; }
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

// exchange opens the socket directly where the login user may, and else through a program under root.
func (h *instance) exchange(ctx context.Context, socket, command string) (string, error) {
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
