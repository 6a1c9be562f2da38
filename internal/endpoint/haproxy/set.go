package haproxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/proxy"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const (
	attempts     = 4
	pollInterval = 50 * time.Millisecond
	// detachTimeout is how long a server's deletion waits for its connections to go.
	detachTimeout = 2 * time.Second
)

var errReverted = errors.New("the change was reverted; is something else reloading or changing HAProxy?")

// set retries when someone else's edit or reload interferes.
func (h *instance) set(ctx context.Context, target cluster.Backend, state lb.State) (err error) {
	for range attempts {
		err = h.setOnce(ctx, target, state)
		if !errors.Is(err, proxy.ErrConflict) && !errors.Is(err, errReverted) {
			break
		}
	}
	return err
}

// setOnce writes the file before the state changes, so that what Read sees has been stored.
func (h *instance) setOnce(ctx context.Context, target cluster.Backend, state lb.State) error {
	v, err := h.observe(ctx)
	if err != nil {
		return err
	}
	names, err := v.edit(target, state)
	if err != nil {
		return err
	}
	if !h.hasSocket() {
		return h.reloadIfEdited(ctx, v)
	}
	if err := h.store(ctx, v, names, state); err != nil {
		return err
	}
	running, err := h.servers(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		s := running.named(name)
		if s != nil {
			if err := h.transition(ctx, s, state, v.backend.usualWeight()); err != nil {
				return err
			}
		}
	}
	return h.verify(ctx, names, state)
}

func (h *instance) reloadIfEdited(ctx context.Context, v *view) error {
	if v.backend.file() == v.text {
		return nil
	}
	return h.proxy.Apply(ctx, v.text, v.backend.file())
}

// store writes the edited file, and makes the process know any of the named servers that it lacks.
func (h *instance) store(ctx context.Context, v *view, names []string, state lb.State) error {
	isNew := func(name string) bool { return v.running.named(name) == nil }
	if state == lb.Absent || !slices.ContainsFunc(names, isNew) {
		return h.proxy.Write(ctx, v.text, v.backend.file())
	}
	dynamic, err := h.hasDynamicServers(ctx)
	if err != nil {
		return err
	}
	if dynamic {
		return h.registerAndWrite(ctx, v, names)
	}
	// The reload brings the servers in disabled, since it would presume enabled ones up before any check.
	if err := v.storeStates(); err != nil {
		return err
	}
	setEnabled := func(enabled bool) string {
		for _, name := range names {
			v.backend.setEnabled(name, enabled)
		}
		return v.backend.file()
	}
	disabled := setEnabled(false)
	if err := h.reload(ctx, v.text, disabled, v.running); err != nil {
		return err
	}
	return h.proxy.Write(ctx, disabled, setEnabled(state == lb.Up))
}

// edit changes the view's backend, and returns the names of the servers concerned.
func (v *view) edit(target cluster.Backend, state lb.State) ([]string, error) {
	b := v.backend
	if err := b.editable(); err != nil {
		return nil, err
	}
	names, err := b.serversAt(target, v.running)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 && state != lb.Absent {
		names = []string{b.freeName(target.Name, v.running)}
	}
	for _, name := range names {
		if state == lb.Absent {
			b.removeServer(name)
			continue
		}
		if b.server(name) < 0 {
			if err := b.addServer(name, target.Address, target.Port); err != nil {
				return nil, err
			}
		}
		b.setEnabled(name, state == lb.Up)
	}
	return names, nil
}

// registerAndWrite adds missing servers first. They start in maintenance, which harms nothing,
// and a backend that cannot take them then leaves the file as it was.
func (h *instance) registerAndWrite(ctx context.Context, v *view, names []string) (err error) {
	var added []string
	defer func() {
		if err != nil {
			for _, name := range added {
				_ = h.execute(ctx, "del server "+h.id(name), "deleted") // A retry adopts what is left.
			}
		}
	}()
	for _, name := range names {
		if v.running.named(name) != nil {
			continue
		}
		command, err := v.backend.addCommand(name)
		if err == nil {
			err = h.execute(ctx, command, "New server registered")
		}
		if err != nil {
			return err
		}
		added = append(added, name)
	}
	return h.proxy.Write(ctx, v.text, v.backend.file())
}

func (h *instance) id(name string) string { return h.location.Load().backend + "/" + name }

// transition brings a running server to a state. weight is for one that is to be enabled and has none.
func (h *instance) transition(ctx context.Context, s *server, state lb.State, weight string) error {
	for _, command := range s.commands(h.id(s.name), state, weight) {
		if err := h.execute(ctx, command, ""); err != nil {
			return err
		}
	}
	if state == lb.Up || state == lb.Down {
		return nil
	}
	if state == lb.Closed && !s.unreachable() {
		h.closeIdleSessions(ctx, s.name)
	}
	err := h.execute(ctx, "shutdown sessions server "+h.id(s.name), "")
	if err != nil || state == lb.Closed {
		return err
	}
	return h.deleteServer(ctx, s.name)
}

// deleteServer waits a moment for the connections that were shut down to detach. HAProxy does not shut down one that
// is already half closed, and with the server's host off, that one lasts until the server timeout. The server then
// stays in maintenance, where it gets no traffic, and goes at the next reload. So does any server before HAProxy 2.5.
func (h *instance) deleteServer(ctx context.Context, name string) error {
	dynamic, err := h.hasDynamicServers(ctx)
	if err != nil || !dynamic {
		return err
	}
	deadline := time.Now().Add(detachTimeout)
	for {
		reply, err := h.query(ctx, "del server "+h.id(name))
		if err != nil || strings.Contains(reply, "Server deleted") {
			return err
		}
		if !strings.Contains(reply, "still has connections") {
			return fmt.Errorf("del server %s: %q", h.id(name), firstLine(reply))
		}
		if time.Now().After(deadline) || !clock.Sleep(ctx, pollInterval) {
			return ctx.Err()
		}
	}
}

// commands lead from the server's state to the wanted one. Down is HAProxy's drain, in which checks
// go on. Leaving maintenance makes a server UP unchecked, so that goes through drain and health down.
func (s *server) commands(id string, state lb.State, weight string) []string {
	set := "set server " + id + " "
	if state == lb.Absent {
		return []string{set + "state maint"}
	}
	if state == lb.Up && s.enabled() {
		return nil
	}
	commands := []string{set + "state drain"}
	if s.checked() {
		commands = append(commands, "enable health "+id)
		// Not when draining: "on-marked-down shutdown-sessions" would cut the open connections.
		if s.inMaintenance() || state == lb.Up && !s.fullyUp() {
			commands = append(commands, set+"health down")
		}
	}
	if state != lb.Up {
		return commands
	}
	if s.weight == 0 {
		commands = append(commands, set+"weight "+weight)
	}
	return append(commands, set+"state ready")
}

// isIn takes a nil server for one that HAProxy does not have.
func (s *server) isIn(state lb.State) bool {
	if state == lb.Absent {
		return s == nil || s.inMaintenance()
	}
	return s != nil && s.enabled() == (state == lb.Up)
}

func (h *instance) verify(ctx context.Context, names []string, state lb.State) error {
	running, err := h.servers(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !running.named(name).isIn(state) {
			return fmt.Errorf("server %s: %w", name, errReverted)
		}
	}
	return nil
}
