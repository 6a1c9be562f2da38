package live

import (
	"cmp"
	"context"
	"errors"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/octavia"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/lbsync"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// ErrNoBalancer is the error of a command that needs a load balancer, where none is known.
var ErrNoBalancer = operation.Usagef("no load balancer is known; " +
	"name it with --lb haproxy, --lb-id or --lb-exec, or in the inventory or the Cluster's annotations")

type poolDecision func(context.Context, lbsync.Pool, *cluster.Snapshot) (*plan.Operation, error)

func (c *Cluster) changePool(lock operation.LockMode, decide poolDecision) operation.Request {
	return operation.Request{Lock: lock,
		Decide: func(ctx context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
			if s.Balancer == nil {
				return nil, ErrNoBalancer
			}
			pool, err := lbsync.NewPool(s, c.Hints())
			if err != nil {
				return nil, err
			}
			return decide(ctx, pool, s)
		}}
}

// SyncPool is the request of cp-lb sync.
func (c *Cluster) SyncPool(policy lb.Policy) operation.Request {
	decide := func(ctx context.Context, pool lbsync.Pool, _ *cluster.Snapshot) (*plan.Operation, error) {
		op, err := pool.Sync(policy)
		if err != nil && !errors.As(err, new(plan.NothingToDo)) {
			return nil, err
		}
		monitor, readErr := c.monitorToRestore(ctx)
		if readErr != nil && op != nil {
			// Traffic to a node that is not ready matters more than the monitor, so the backends still change.
			op.AddNote("The monitor could not be checked: " + readErr.Error())
			return op, nil
		}
		if monitor == nil {
			return op, cmp.Or(readErr, err)
		}
		return pool.WithMonitor(op, *monitor)
	}
	return c.changePool(operation.Transient, decide)
}

// providerManaged is a load balancer whose provider can replace the monitor that the user chose.
type providerManaged interface {
	MonitorToRestore(context.Context) (*cluster.Monitor, error)
}

func (c *Cluster) monitorToRestore(ctx context.Context) (*cluster.Monitor, error) {
	managed, ok := c.Balancer.(providerManaged)
	if !ok {
		return nil, nil
	}
	return managed.MonitorToRestore(ctx)
}

// PromoteBackend is the request of cp-lb promote.
func (c *Cluster) PromoteBackend(node string) operation.Request {
	decide := func(_ context.Context, pool lbsync.Pool, _ *cluster.Snapshot) (*plan.Operation, error) {
		return pool.Promote(node)
	}
	return c.changePool(operation.BestEffort, decide)
}

// DrainBackend is the request of cp-lb drain.
func (c *Cluster) DrainBackend(node string) operation.Request {
	decide := func(_ context.Context, pool lbsync.Pool, _ *cluster.Snapshot) (*plan.Operation, error) {
		return pool.Drain(node)
	}
	return c.changePool(operation.Transient, decide)
}

// SetMonitor is the request of cp-lb monitor. edit makes the new monitor from the present one, which may be nil.
func (c *Cluster) SetMonitor(edit func(*cluster.Monitor) cluster.Monitor) operation.Request {
	decide := func(ctx context.Context, pool lbsync.Pool, s *cluster.Snapshot) (*plan.Operation, error) {
		monitor := edit(s.Balancer.Monitor)
		err := balancer.ValidateMonitor(monitor)
		if err != nil {
			return nil, operation.Usagef("%w", err)
		}
		cloud, isOctavia := c.Balancer.(*octavia.Balancer)
		if isOctavia {
			err = cloud.CheckMonitor(monitor)
		}
		if err != nil {
			return nil, err
		}
		op, err := pool.SetMonitor(monitor)
		if err != nil || monitor.Type != balancer.HTTPS {
			return op, err
		}
		return op, c.tryMonitor(ctx, s, monitor)
	}
	return c.changePool(operation.Transient, decide)
}

// tryMonitor refuses an HTTPS monitor that would fail a ready node.
func (c *Cluster) tryMonitor(ctx context.Context, s *cluster.Snapshot, monitor cluster.Monitor) error {
	for _, node := range s.Nodes {
		if !lb.Ready(&node) {
			continue
		}
		status, err := c.Observer.ProbeAnonymously(ctx, node.Name, monitor.URLPath)
		if err != nil {
			return plan.Refuse("Run it again, or with --ssh or -i INVENTORY.",
				"could not try %s on %s: %v", monitor.URLPath, node.Name, err)
		}
		if !balancer.Expects(monitor.ExpectedCodes, status) {
			return plan.Refuse("Choose a path that anonymous requests may read, such as /readyz, or use --type TCP.",
				"%s is ready, and answers %s with %d when asked without credentials, "+
					"so this monitor would take it down",
				node.Name, monitor.URLPath, status)
		}
	}
	return nil
}
