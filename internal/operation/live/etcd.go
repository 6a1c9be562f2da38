package live

import (
	"context"

	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/etcdmaint"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// repair leaves the load balancer out, since one that is down must not slow a repair of etcd.
func repair(lock operation.LockMode, decide operation.Decide) operation.Request {
	return operation.Request{Lock: lock, View: operation.View{SkipBalancer: true}, Decide: decide}
}

// MoveLeader is the request of cp-etcd move-leader. With no name, the newest member takes over.
func (c *Cluster) MoveLeader(to string) operation.Request {
	return repair(operation.Transient, func(_ context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
		return etcdmaint.MoveLeader(s, to, c.Hints())
	})
}

// RemoveMember is the request of cp-etcd remove.
func (c *Cluster) RemoveMember(name string, saveSnapshot bool) operation.Request {
	return repair(operation.BestEffort, func(_ context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
		return etcdmaint.Remove(s, name, saveSnapshot, c.Hints())
	})
}

// SaveSnapshot is the request of cp-etcd snapshot. The notes are shown with its plan.
func (c *Cluster) SaveSnapshot(from string, notes ...string) operation.Request {
	request := repair(operation.NoLock, func(_ context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
		op, err := etcdmaint.Save(s, from, c.Hints())
		if err == nil {
			op.AddNote(notes...)
		}
		return op, err
	})
	request.AnyDistribution = len(c.EtcdEndpoints) > 0
	return request
}

// Disarm is the request of cp-etcd disarm. Its gate needs the members' hashes if the alarm names none of them.
func (c *Cluster) Disarm() operation.Request {
	return repair(operation.BestEffort, func(ctx context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
		if etcdmaint.DisarmNeedsHashes(s) {
			c.Prompter.Notify("Comparing the members' data, since the alarm names none of them.")
			s = c.Observe(ctx, operation.View{Deep: true, SkipBalancer: true})
		}
		return etcdmaint.Disarm(s, c.Hints())
	})
}

// Defragment is the request of cp-etcd defrag.
func (c *Cluster) Defragment() operation.Request {
	decide := func(ctx context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
		op, err := etcdmaint.Defragment(s, c.Hints())
		if err != nil {
			return nil, err
		}
		var stopping []*plan.Target
		spec := op.Spec.(*etcdmaint.DefragSpec)
		for _, m := range spec.Members {
			if m.StopAPIServer {
				stopping = append(stopping, m.Step.Target)
			}
		}
		c.markPinned(ctx, s, op, stopping)
		notes, err := preflight.Defragmentation(ctx, inspect.Inspector{Clients: c.Set, Snapshot: s}, spec.Compact)
		op.AddNote(notes...)
		return op, err
	}
	return operation.Request{Lock: operation.BestEffort, Decide: decide}
}
