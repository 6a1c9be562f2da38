package live

import (
	"context"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// markPinned marks those of the nodes whose apiservers an operation stops that another node knows as its only one.
func (c *Cluster) markPinned(ctx context.Context, s *cluster.Snapshot, op *plan.Operation, nodes []*plan.Target) {
	if len(nodes) == 0 {
		return
	}
	pinned, notes := preflight.Pinned(ctx, inspect.Inspector{Clients: c.Set, Snapshot: s})
	op.AddNote(notes...)
	for _, t := range nodes {
		t.Pinned = t.Pinned || slices.Contains(pinned, t.Name)
	}
}
