package live

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scaleetcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scalenodes"
	"github.com/kubectlcp/kubectl-cp/internal/preflight"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// ScaleOptions say how hosts and Machines join and leave.
type ScaleOptions struct {
	Actions              action.Options
	NoSnapshot, KeepData bool
	DrainTimeout         time.Duration
	DrainTimeoutGrows    bool
}

// Scale is the request of cp-scale.
func (c *Cluster) Scale(request scale.Request, o ScaleOptions) operation.Request {
	// A rollout does not ask for this, since it is there to replace Nodes with new ones.
	request.ConvertWorkers = true
	return operation.Request{Decide: func(ctx context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
		decision, err := scale.Decide(s, request, c.Hints())
		switch {
		case err != nil:
			return nil, err
		case request.ExternalEtcd:
			return c.scaleEtcd(ctx, s, decision, o)
		case c.Hosts != nil:
			return c.ScaleNodes(ctx, s, decision, o)
		case decision.Empty():
			return machines.RemoveHooks(s, alreadyScaled(decision))
		}
		op, err := machines.Scale(s, decision, request.MarkOnly)
		if err != nil {
			return nil, err
		}
		return op, c.PlanHandovers(ctx, op, s, false)
	}}
}

func alreadyScaled(d scale.Decision) plan.NothingToDo {
	return plan.NothingToDo(fmt.Sprintf("replicas already is %d, and the control plane is healthy", d.To))
}

// ScaleNodes checks the hosts of a decision on a kubeadm control plane, and returns its operation.
func (c *Cluster) ScaleNodes(
	ctx context.Context, s *cluster.Snapshot, d scale.Decision, o ScaleOptions,
) (*plan.Operation, error) {
	if d.Empty() {
		return nil, alreadyScaled(d)
	}
	found, err := preflight.Nodes(ctx, c.inspector(s, scalenodes.Bind(s, d), o))
	if err != nil {
		return nil, err
	}
	op := scalenodes.New(s, d, found.Targets, found.NotReady, scalenodes.Options{
		SaveSnapshot:      !o.NoSnapshot,
		DeleteData:        !o.KeepData,
		DrainTimeout:      o.DrainTimeout,
		DrainTimeoutGrows: o.DrainTimeoutGrows,
		Clients:           found.Clients,
	})
	op.AddNote(found.Notes...)
	op.NextSteps = append(op.NextSteps, found.NextSteps...)
	// KubeKey's group may keep spares. Kubespray would install a control plane on every host of its group.
	if c.Hosts.Inventory.Format == inventory.Ansible {
		c.suggestEdits(op, found.Targets, inventory.ControlPlane)
		if !s.Etcd.External {
			c.suggestEdits(op, found.Targets, inventory.Etcd, inventory.ControlPlane)
		}
	}
	return op, nil
}

func (c *Cluster) scaleEtcd(
	ctx context.Context, s *cluster.Snapshot, d scale.Decision, o ScaleOptions,
) (*plan.Operation, error) {
	found, err := preflight.Etcd(ctx, c.inspector(s, scaleetcd.Bind(s, d), o))
	if err != nil {
		return nil, err
	}
	options := scaleetcd.Options{SaveSnapshot: !o.NoSnapshot, DeleteData: !o.KeepData}
	options.WorkerProxies = found.Clients.EveryNode
	op, err := scaleetcd.New(s, d, found.Targets, found.ClientURLs, options, c.Hints())
	if err != nil {
		return nil, err
	}
	var restarting []*plan.Target
	spec := op.Spec.(*scaleetcd.Spec)
	for i := range spec.Restarting {
		restarting = append(restarting, &spec.Restarting[i])
	}
	c.markPinned(ctx, s, op, restarting)
	op.AddNote(found.Notes...)
	if len(d.Leaving) > 0 || len(d.Joining) > 0 && c.Hosts.Inventory.Format == inventory.Ansible {
		c.suggestEdits(op, found.Targets, inventory.Etcd)
	}
	return op, nil
}

// suggestEdits says which lines of the inventory to update, so that a role has the hosts that stay or join.
func (c *Cluster) suggestEdits(op *plan.Operation, targets plan.Targets, role inventory.Role, also ...inventory.Role) {
	var hosts []string
	for _, t := range slices.Concat(targets.Staying, targets.Joining) {
		if t.Host != "" {
			hosts = append(hosts, t.Host)
		}
	}
	for _, edit := range c.Hosts.Inventory.Edits(role, hosts, also...) {
		op.NextSteps = append(op.NextSteps, "To make the inventory match, edit "+edit.String())
	}
}

func (c *Cluster) inspector(s *cluster.Snapshot, targets plan.Targets, o ScaleOptions) inspect.Inspector {
	return inspect.Inspector{Settings: o.Actions.Settings, Clients: c.Set, Snapshot: s, Targets: targets}
}

// PlanHandovers adds to a new operation the handover of each pod that has opted in on a Machine that leaves.
// wholeGroup is true if a controller is to replace a whole group, which leaves no time for a handover.
func (c *Cluster) PlanHandovers(ctx context.Context, op *plan.Operation, s *cluster.Snapshot, wholeGroup bool) error {
	pods, err := inspect.PodHandovers(ctx, c.API, op.Spec.Scope().LeavingMachines(s), wholeGroup)
	for _, pod := range pods {
		op.Status.RequireHandover(pod)
	}
	return err
}
