package sim

import (
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/lbsync"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// monitorDelay is how long the balancer's monitor takes to change its mind.
const monitorDelay = 4 * time.Second

// pool is the load balancer.
type pool struct {
	backends  []*backend
	monitored bool
}

type backend struct {
	cluster.Backend
	// agreed is when the monitor's verdict last was the truth.
	agreed time.Time
}

func (w *world) backendOf(h *host) *backend {
	if w.pool != nil {
		i := slices.IndexFunc(w.pool.backends, func(b *backend) bool { return b.Address == h.address })
		if i >= 0 {
			return w.pool.backends[i]
		}
	}
	return nil
}

func (w *world) enabled(h *host) bool { b := w.backendOf(h); return b != nil && b.Enabled }

func (w *world) serves(h *host) bool {
	return w.enabled(h) && w.backendOf(h).Health != cluster.Failed && w.ready(h)
}

func (w *world) monitor() {
	for _, h := range w.hosts {
		b := w.backendOf(h)
		if b == nil || !w.pool.monitored {
			continue
		}
		truth := cluster.Failed
		if w.ready(h) {
			truth = cluster.OK
		}
		if b.Health == truth || w.now.Sub(b.agreed) >= monitorDelay {
			b.Health, b.agreed = truth, w.now
		}
	}
}

func (w *world) readPool() *cluster.Balancer {
	if w.pool == nil {
		return nil
	}
	if w.now.Before(w.poolCut) {
		return &cluster.Balancer{Kind: "model", Answer: answer(cluster.NoResponse)}
	}
	seen := &cluster.Balancer{Kind: "model", Answer: answer(cluster.OK)}
	if w.pool.monitored {
		seen.Monitor = &cluster.Monitor{Type: "HTTPS"}
	}
	for _, b := range w.pool.backends {
		seen.Backends = append(seen.Backends, b.Backend)
	}
	return seen
}

func (w *world) setBackend(h *host, name string, state lb.State) error {
	if w.now.Before(w.poolCut) {
		return errUnreachable
	}
	b := w.backendOf(h)
	if b == nil {
		b = &backend{Backend: cluster.Backend{Name: name, Address: h.address, Port: apiPort}}
		w.pool.backends = append(w.pool.backends, b)
	}
	b.Enabled = state == lb.Up
	if state == lb.Absent {
		w.pool.backends = slices.DeleteFunc(w.pool.backends, func(other *backend) bool { return other == b })
	}
	return nil
}

func poolChange(words string, change func(lbsync.Pool) (*plan.Operation, error)) command {
	decide := func(s *cluster.Snapshot) (*plan.Operation, error) {
		changes, err := lbsync.NewPool(s, health.Options{})
		if err != nil {
			return nil, err
		}
		return change(changes)
	}
	return command{words: "lb " + words, lock: operation.Transient, decide: decide}
}

func syncPool() command {
	return poolChange("sync --prune", func(p lbsync.Pool) (*plan.Operation, error) {
		return p.Sync(lb.Policy{Prune: true})
	})
}

func promotion(name string) command {
	return poolChange("promote "+name, func(p lbsync.Pool) (*plan.Operation, error) { return p.Promote(name) })
}

func (w *world) poolCommand() command {
	name := pick(w, w.hosts).name
	return pick(w, []command{
		syncPool(),
		poolChange("drain "+name, func(p lbsync.Pool) (*plan.Operation, error) { return p.Drain(name) }),
		promotion(name),
	})
}
