package inspect

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/nodelocal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// Workers binds the Nodes that are not in the Snapshot to their hosts. Host is empty for one that the inventory does
// not list, and Unhealthy is true for one that is not Ready.
func (in Inspector) Workers(ctx context.Context) ([]plan.Target, error) {
	objects, err := in.ListNodes(ctx)
	hosts := hostsByAddress(in.Clients.Hosts.Inventory)
	var workers []plan.Target
	for i := range objects {
		object := &objects[i]
		if in.Snapshot.Node(object.Name) != nil {
			continue
		}
		node := in.clientNode(object, nodelocal.Change{}, hosts)
		t := plan.Target{
			Name:      object.Name,
			NodeUID:   string(object.UID),
			Worker:    true,
			Unhealthy: !node.Ready,
			Cordoned:  object.Spec.Unschedulable,
			MachineID: object.Status.NodeInfo.MachineID,
		}
		if node.Host.Host != nil {
			t.Host = node.Host.Name()
		}
		workers = append(workers, t)
	}
	return workers, err
}

// OnEveryNode calls visit for each Ready Node that the inventory lists, a few at a time. It returns the errors by the
// Node's name, and has one for each Ready Node that is not listed.
func (in Inspector) OnEveryNode(
	ctx context.Context, visit func(context.Context, nodelocal.Node) error,
) (map[string]error, error) {
	objects, err := in.ListNodes(ctx)
	hosts := hostsByAddress(in.Clients.Hosts.Inventory)
	errs := make([]error, len(objects))
	var visits errgroup.Group
	visits.SetLimit(nodesReadAtOnce)
	for i := range objects {
		node := in.clientNode(&objects[i], nodelocal.Change{}, hosts)
		switch {
		case !node.Ready:
		case node.Host.Host == nil:
			errs[i] = errNotInInventory
		default:
			visits.Go(func() error {
				ctx, cancel := context.WithTimeout(ctx, 3*readNodeTimeout)
				defer cancel()
				errs[i] = visit(ctx, node)
				return nil
			})
		}
	}
	_ = visits.Wait()
	failures := map[string]error{}
	for i, failure := range errs {
		if failure != nil {
			failures[objects[i].Name] = failure
		}
	}
	return failures, err
}

// NodeTargets binds the Snapshot's nodes that match.
func (in Inspector) NodeTargets(match func(name string) bool) []plan.Target {
	var targets []plan.Target
	for _, node := range in.Snapshot.Nodes {
		if match(node.Name) {
			targets = append(targets, plan.Bind(in.Snapshot, node.Name))
		}
	}
	return targets
}
