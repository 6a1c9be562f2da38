package haproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// instance is the HAProxy on one host.
type instance struct {
	host    Host
	proxy   proxy.Proxy
	options Options
	// location is kept once known, because the servers by which the backend was recognised may all leave.
	location atomic.Pointer[location]
	// relayed is set once the socket has proved to need root.
	relayed atomic.Bool
}

type location struct {
	// socket is empty if HAProxy has no admin socket that the host can open. Every change then takes a reload.
	socket  string
	backend string
}

func (h *instance) hasSocket() bool { return h.location.Load().socket != "" }

// view is the file and the process at one moment.
type view struct {
	text    string
	backend *backend
	// running is empty without a socket.
	running servers
}

// observe reads the file and the process, in parallel once the file has said where the socket is.
func (h *instance) observe(ctx context.Context) (*view, error) {
	var v view
	readFile := func() (err error) {
		v.text, v.backend, err = h.readFile(ctx)
		return err
	}
	readProcess := func() (err error) {
		v.running, err = h.readProcess(ctx)
		return err
	}
	if h.location.Load() != nil {
		return &v, parallel(readFile, readProcess)
	}
	if err := readFile(); err != nil {
		return nil, err
	}
	return &v, readProcess()
}

func (h *instance) readProcess(ctx context.Context) (servers, error) {
	if h.hasSocket() {
		running, err := h.servers(ctx)
		exit, ok := errors.AsType[*host.ExitError](err)
		missing := ok && exit.Code == noSocketExitCode
		if !missing || !h.proxy.InContainer(ctx) {
			return running, err
		}
		// The socket is inside a pod that does not share it with the host.
		h.location.Store(&location{backend: h.location.Load().backend})
	}
	// The file tells the state only while HAProxy runs, and an operation must not begin if it cannot reload.
	return nil, h.proxy.CheckReloadable(ctx)
}

func (h *instance) readFile(ctx context.Context) (string, *backend, error) {
	text, err := h.proxy.Read(ctx)
	if err != nil {
		return "", nil, err
	}
	b, err := h.locate(parseConfig(text))
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", h.proxy.File, err)
	}
	return text, b, nil
}

func (h *instance) locate(c config) (_ *backend, err error) {
	known := h.location.Load()
	if known != nil {
		return c.backend(known.backend)
	}
	name := h.options.Backend
	if name == "" {
		if name, err = c.chooseBackend(); err != nil {
			return nil, err
		}
	}
	if err := validateName(name); err != nil {
		return nil, err
	}
	h.location.Store(&location{socket: cmp.Or(h.options.Socket, c.adminSocket()), backend: name})
	return c.backend(name)
}

// pool returns the servers as the process reports them, or as the file lists them if there is no socket.
func (h *instance) pool(v *view) ([]cluster.Backend, error) {
	if !h.hasSocket() {
		return v.backend.listedServers()
	}
	var pool []cluster.Backend
	for _, s := range v.running {
		if !v.isRemoved(s) {
			pool = append(pool, s.backend())
		}
	}
	return pool, nil
}

// isRemoved is true for a server that HAProxy could not delete at run time, and will forget at its next reload.
func (v *view) isRemoved(s server) bool { return s.inMaintenance() && v.backend.lacks(s.name) }
