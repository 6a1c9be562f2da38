package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const (
	// handshakeTime lets a connection that was just made send its first request.
	handshakeTime = 500 * time.Millisecond
	// requestGrace is how long requests that are under way get before their connections are ended.
	requestGrace = 4 * time.Second
)

func (t task) set(ctx context.Context, state lb.State) error {
	return t.Balancer.Set(ctx, *t.target.Backend, state)
}

func (t task) addDisabled(ctx context.Context) error   { return t.set(ctx, lb.Down) }
func (t task) enableBackend(ctx context.Context) error { return t.set(ctx, lb.Up) }
func (t task) removeBackend(ctx context.Context) error { return t.set(ctx, lb.Absent) }
func (t task) clearDrained(ctx context.Context) error  { return t.recordDrain(ctx, false) }

func (t task) promoteBackend(ctx context.Context) error {
	err := t.set(ctx, lb.Up)
	if err != nil {
		return err
	}
	return t.clearDrained(ctx)
}

// drainBackend records the drain first, so that no sync can find the backend out and put it back.
func (t task) drainBackend(ctx context.Context) error {
	err := t.recordDrain(ctx, true)
	if err != nil {
		return err
	}
	// The clients of a broken apiserver are better off elsewhere, as are those of one that we cannot stop.
	// Any other apiserver finishes their requests when it stops, even if the rest of its node is unhealthy.
	if t.target.Unhealthy && (!t.apiServerServes() || t.target.Machine != "") {
		return t.set(ctx, lb.Closed)
	}
	defer clock.Sleep(ctx, handshakeTime)
	return t.set(ctx, lb.Down)
}

func (t task) recordDrain(ctx context.Context, drained bool) error {
	node := t.snapshot.Node(t.target.Name)
	// A drain of our own is cleared even if a stale read does not show it.
	if node == nil || node.BackendDrained == drained &&
		(drained || !t.op.Status.HasBegun(t.target.Name, plan.DrainBackend)) {
		return nil
	}
	if node.Machine != nil {
		err := t.Cluster.SetBackendDrained(ctx, node.Machine.Name, node.Machine.UID, drained)
		if err != nil || drained {
			return err
		}
	}
	if node.UID == "" {
		return nil
	}
	var value any
	if drained {
		value = "kubectl-cp"
	}
	return t.API.Conn().PatchNode(ctx, node.Name, node.UID, map[string]any{lb.DrainedAnnotation: value}, nil)
}

// closeConnections is for an apiserver that we cannot stop, and so cannot have tell its clients to move.
func (t task) closeConnections(ctx context.Context) error {
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	_ = until(ctx, requestGrace, "its connections end", func(ctx context.Context) (bool, error) {
		pool, err := t.Balancer.Read(ctx)
		return err == nil && !slices.ContainsFunc(pool.Backends, func(b cluster.Backend) bool {
			return balancer.SameEndpoint(b, *t.target.Backend) && (b.Connections == nil || *b.Connections > 0)
		}), err
	})
	progress.Report(ctx, "closing each of its connections between two requests")
	return t.set(ctx, lb.Closed)
}

// setMonitor watches the new monitor for as long as it would need to fail a node.
func (t task) setMonitor(ctx context.Context) error {
	monitor, old := params[cluster.Monitor](t), t.snapshot.Balancer.Monitor
	err := t.Balancer.SetMonitor(ctx, monitor)
	if err != nil {
		return retry.Permanent(err)
	}
	watched := slices.DeleteFunc(lb.Compare(t.snapshot, lb.Policy{}), func(e lb.Entry) bool { return !e.Serving() })
	var failed string
	trial, cancel := progress.Interruptible(ctx)
	defer cancel()
	trialTime := monitor.Delay*time.Duration(monitor.MaxRetriesDown) + monitor.Timeout
	_ = until(trial, trialTime, "the new monitor has had time to fail a node", func(ctx context.Context) (bool, error) {
		pool, err := t.Balancer.Read(ctx)
		if err != nil {
			return false, err
		}
		for _, e := range watched {
			if slices.ContainsFunc(pool.Backends,
				func(b cluster.Backend) bool {
					return balancer.SameEndpoint(b, e.Backend) &&
						b.Health == cluster.Failed
				}) {
				failed = e.Node
			}
		}
		return failed != "", nil
	})
	switch {
	case failed != "":
		err = fmt.Errorf("it failed %s, which is ready", failed)
	case trial.Err() != nil:
		err = fmt.Errorf("its trial was cut short (%w)", context.Cause(trial))
	default:
		return nil
	}
	// A TCP check is the nearest to one that cannot be set again.
	if old == nil || balancer.ValidateMonitor(*old) != nil {
		monitor.Type, monitor.URLPath, monitor.ExpectedCodes = balancer.TCP, "", ""
		old = &monitor
	}
	restoreErr := t.Balancer.SetMonitor(ctx, *old)
	if restoreErr != nil {
		return retry.Permanent(errors.Join(err, fmt.Errorf("and the old one could not be put back: %w", restoreErr)))
	}
	return retry.Permanentf("%w, so the monitor is %s again", err, old.Type)
}
