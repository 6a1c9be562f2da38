package haproxy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const (
	reloadTimeout  = 10 * time.Second
	restoreTimeout = time.Minute
)

// monitorChange is a new monitor for one host, worked out before any host is touched.
type monitorChange struct {
	*instance
	running servers
	// found is the file as it was, stored has the run-time states added, and wanted the monitor too.
	found, stored, wanted string
	// masterSocket is empty where systemd does the reloading.
	masterSocket string
}

// masterScript finds the way to reload the worker "$1" and no other HAProxy on the host.
// It prints nothing for systemd, and else the master's socket.
const masterScript = `master=$(sed -n 's/^PPid:[[:space:]]*//p' "/proc/$1/status")
if [ -d /run/systemd/system ] && [ "$(systemctl show -p MainPID haproxy)" = "MainPID=$master" ]; then exit 0; fi
tr '\0' '\n' <"/proc/$master/cmdline" | sed -n '/^-S$/{n;s/^unix@//;s/,.*//;p;q;}' | grep '^/' && exit 0
echo "cannot reload: HAProxy runs neither as haproxy.service nor with a master socket (-W -S PATH)" >&2
exit 1`

func (h *instance) planMonitor(ctx context.Context, monitor cluster.Monitor) (*monitorChange, error) {
	v, err := h.observe(ctx)
	if err != nil {
		return nil, err
	}
	if err := v.storeStates(); err != nil {
		return nil, err
	}
	change := &monitorChange{instance: h, running: v.running, found: v.text, stored: v.backend.file()}
	v.backend.setMonitor(monitor)
	change.wanted = v.backend.file()

	worker, err := h.worker(ctx)
	if err != nil {
		return nil, err
	}
	socket, err := h.host.Run(ctx, host.Command{Script: masterScript, Args: []string{worker}})
	change.masterSocket = strings.TrimSpace(string(socket))
	return change, err
}

// storeStates writes down what a reload would forget: servers added, and states set, at run time.
func (v *view) storeStates() error {
	b := v.backend
	if err := b.editable(); err != nil {
		return err
	}
	for _, s := range v.running {
		if err := b.checkConsistent(s.name, v.running); err != nil {
			return err
		}
		if b.server(s.name) < 0 {
			if err := b.addServer(s.name, s.address, s.port); err != nil {
				return err
			}
		}
		b.setEnabled(s.name, s.enabled())
	}
	return nil
}

func (c *monitorChange) apply(ctx context.Context) error {
	if err := c.install(ctx, c.found, c.wanted); err != nil {
		return err
	}
	return c.reload(ctx)
}

// undo looks at the file first, since a write that reported failure may have happened.
func (c *monitorChange) undo(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), restoreTimeout)
	defer cancel()
	text, _, err := c.readFile(ctx)
	if err != nil || text != c.wanted || text == c.found {
		return err
	}
	if err := c.install(ctx, c.wanted, c.stored); err != nil {
		return err
	}
	return c.reload(ctx)
}

// reload believes only a new worker: the request gets the same reply whether or not it works.
func (c *monitorChange) reload(ctx context.Context) error {
	old, err := c.worker(ctx)
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	var requestErr error
	if c.masterSocket != "" {
		_, requestErr = c.exchange(waiting, c.masterSocket, "reload; quit") // The master hangs up as it restarts.
	} else if _, err := c.host.Run(waiting, host.Command{Script: "systemctl reload haproxy"}); err != nil {
		return err
	}
	for {
		worker, err := c.worker(waiting)
		if err == nil && worker != old {
			return c.restoreHealth(ctx)
		}
		if !clock.Sleep(waiting, pollInterval) {
			err := errors.New("no new worker took over after the reload; see HAProxy's log")
			return errors.Join(err, ctx.Err(), requestErr)
		}
	}
}

// restoreHealth corrects a new worker, which presumes every enabled server up and checks no other.
func (c *monitorChange) restoreHealth(ctx context.Context) error {
	for _, s := range c.running {
		if s.enabled() && s.health() == cluster.Failed && s.checked() {
			if err := c.execute(ctx, "set server "+c.id(s.name)+" health down", ""); err != nil {
				return err
			}
		}
	}
	now, err := c.servers(ctx)
	if err != nil {
		return err
	}
	for _, before := range c.running {
		s := now.named(before.name)
		if s != nil && !before.enabled() && !before.inMaintenance() {
			if err := c.transition(ctx, s, lb.Down, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

// worker returns the ID of the process behind the admin socket.
func (h *instance) worker(ctx context.Context) (string, error) {
	reply, err := h.query(ctx, "show info")
	if err != nil {
		return "", err
	}
	for text := range strings.Lines(reply) {
		if pid, found := strings.CutPrefix(text, "Pid: "); found {
			return strings.TrimSpace(pid), nil
		}
	}
	return "", fmt.Errorf("show info: %q", firstLine(reply))
}
