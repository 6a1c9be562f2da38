package haproxy

import (
	"context"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const undoTimeout = time.Minute

// monitorChange is a new monitor for one host, worked out before any host is touched.
type monitorChange struct {
	*instance
	running servers
	// found is the file as it was, stored has the run-time states added, and wanted the monitor too.
	found, stored, wanted string
}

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
	return change, h.proxy.CheckReloadable(ctx)
}

// storeStates writes down what a reload would forget: servers added, and states set, at run time.
func (v *view) storeStates() error {
	b := v.backend
	if err := b.editable(); err != nil {
		return err
	}
	for _, s := range v.running {
		if v.isRemoved(s) {
			continue
		}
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
	return c.reload(ctx, c.found, c.wanted, c.running)
}

// undo reads the file first, since a change that reported failure may have happened.
func (c *monitorChange) undo(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	text, err := c.proxy.Read(ctx)
	if err != nil || text != c.wanted || text == c.found {
		return err
	}
	return c.reload(ctx, c.wanted, c.stored, c.running)
}

// reload replaces the file and reloads. A new worker presumes every enabled server up and checks no other, so
// it is then told what the old one knew about the servers.
func (h *instance) reload(ctx context.Context, from, to string, before servers) error {
	err := h.proxy.Apply(ctx, from, to)
	if err != nil || !h.hasSocket() {
		return err
	}
	running, err := h.servers(ctx)
	if err != nil {
		return err
	}
	for _, old := range before {
		s := running.named(old.name)
		switch {
		case s == nil || old.inMaintenance():
		case !old.enabled():
			err = h.transition(ctx, s, lb.Down, "")
		case old.health() == cluster.Failed && old.checked():
			err = h.execute(ctx, "set server "+h.id(s.name)+" health down", "")
		}
		if err != nil {
			return err
		}
	}
	return nil
}
