package live

import (
	"context"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// maintainMachines does a job by replacing Machines, which is the only way that Cluster API has.
func (c *Cluster) maintainMachines(ctx context.Context, s *cluster.Snapshot, m Maintenance) (*plan.Operation, error) {
	switch {
	case m.Job == maint.Restart && len(m.Components) > 0:
		return nil, operation.Usagef("under Cluster API a restart replaces whole Machines, so it takes no --component")
	case m.Job == maint.Reconfigure && len(m.Nodes) > 0:
		return nil, operation.Usagef("under Cluster API all Machines have the same flags, so --set takes no --node")
	}
	i := slices.IndexFunc(m.Nodes, func(name string) bool { return s.Node(name) == nil })
	if i >= 0 {
		return nil, operation.Usagef("no control-plane node or Machine is named %q", m.Nodes[i])
	}
	var change *plan.ConfigChange
	var err error
	if m.Job == maint.Reconfigure && s.ControlPlane != nil {
		request := preflight.FlagRequest{Changes: m.Changes, Files: m.Files, Components: m.Components}
		change, err = preflight.MachineFlags(ctx, inspect.Inspector{Clients: c.Set, Snapshot: s}, request)
	}
	if err != nil {
		return nil, err
	}
	op, err := machines.Restart(s, m.Nodes, change, c.Hints())
	if err != nil {
		return nil, err
	}
	return op, c.PlanHandovers(ctx, op, s, false)
}
