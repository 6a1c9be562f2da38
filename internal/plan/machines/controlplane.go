// Package machines plans changes to the Machines of a KubeadmControlPlane.
//
// Cluster API's controller creates and deletes the Machines and their etcd members. These planners choose which
// Machines go, gate the moment at which the controller is told, and keep the load balancer in sync while it works.
package machines

import (
	"cmp"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const verifyTitle = "Verify that Machines, Nodes and members agree and are healthy"

// controlPlane is what this package's planners share.
type controlPlane struct{ *plan.State }

// observed reports whether the Cluster API objects could be read.
func (c controlPlane) observed() bool {
	return c.ControlPlane != nil && c.Observed(cluster.SourceMachines)
}

// machine returns a target's Machine, or nil once it is gone.
func (c controlPlane) machine(t plan.Target) *cluster.Machine {
	for _, node := range c.Nodes {
		if node.Machine != nil && node.Machine.UID == t.MachineUID {
			return node.Machine
		}
	}
	return nil
}

// present reports whether the target's Machine exists and is not being deleted.
func (c controlPlane) present(t plan.Target) bool {
	machine := c.machine(t)
	return machine != nil && !machine.Deleting
}

// newNodes returns the nodes whose Machines were created after the confirmation, oldest first.
func (c controlPlane) newNodes() []cluster.Node {
	known := slices.Concat(c.Scope.Leaving, c.Scope.Staying)
	nodes := plan.Filter(c.Nodes, func(node cluster.Node) bool {
		return node.Machine != nil && !plan.IncludesMachine(known, node.Machine.UID)
	})
	slices.SortStableFunc(nodes, func(a, b cluster.Node) int { return a.Created.Compare(b.Created) })
	return nodes
}

func (c controlPlane) controllerProgress() string {
	return cmp.Or(c.ControlPlane.Progress, "the controller has yet to act")
}

// problem says what keeps the final verification from passing.
func (c controlPlane) problem() string {
	for _, node := range c.Nodes {
		member := c.Members.OnHost(node.Name)
		if member != nil && member.Learner {
			return node.Name + " is still an etcd learner"
		}
	}
	return cmp.Or(plan.Problem(c.Report.Blockers()), c.ControlPlane.Busy)
}

// deletions follows the controller as it deletes the leaving Machines, beginning with the one that it is working on.
// controllerTold is false while the plan still has to tell it.
func (c controlPlane) deletions(controllerTold bool) []plan.Step {
	var gone, deleting, queued []plan.Step
	for _, t := range c.Scope.Leaving {
		machine := c.machine(t)
		if machine == nil {
			gone = append(gone, c.afterDeletion(t)...)
			continue
		}
		waiting := c.controllerProgress()
		if machine.Deleting {
			waiting = cmp.Or(machine.Progress, "its Machine is being deleted")
		}
		steps := slices.Concat(c.whileHooked(t, controllerTold), c.awaitDeletion(t, waiting))
		if machine.Deleting {
			deleting = append(deleting, steps...)
		} else {
			queued = append(queued, steps...)
		}
	}
	return slices.Concat(gone, deleting, queued)
}

func (c controlPlane) awaitDeletion(t plan.Target, waiting string) []plan.Step {
	wait := plan.WaitOn("gone", t, "Wait until %s has left", waiting)
	return append([]plan.Step{wait}, c.PreviewAfterRemoval(t, isSlot(t))...)
}

// afterDeletion deletes a Node that has outlived its Machine, and deals with its backend.
func (c controlPlane) afterDeletion(t plan.Target) []plan.Step {
	var steps []plan.Step
	if c.nodeIsLeft(t) {
		steps = append(steps, plan.Do(plan.DeleteNode, t, "Delete the Node %s, which the controller has left"))
	}
	return append(steps, c.AfterRemoval(t, isSlot(t))...)
}

// nodeIsLeft reports whether the target's Node still exists. The controller tries to delete it for only ten seconds,
// often on a connection to the apiserver that has just gone, and then stalls on it.
func (c controlPlane) nodeIsLeft(t plan.Target) bool {
	node := c.Node(t.Name)
	return node != nil && node.UID != "" && node.UID == t.NodeUID
}

func (c controlPlane) checkStayingArePresent() error {
	for _, t := range c.Scope.Staying {
		if !c.present(t) {
			return c.Diverged("%s is being removed, although it was confirmed to stay", t.Name)
		}
	}
	return nil
}

func (c controlPlane) refuseNewMachine() error {
	return c.Diverged("Machine %s has appeared since the plan was confirmed", c.newNodes()[0].Machine.Name)
}

func (c controlPlane) refusePaused() error {
	return plan.Refuse("Resume it.", "%s is paused", c.ControlPlane.Paused)
}

func (c controlPlane) refuseBusy() error {
	return plan.Refuse("Wait for it.", "%s is busy: %s", c.ControlPlane.Name, c.ControlPlane.Busy)
}

// gateEndpoint checks again just before the controller is told, since a provider reports a floating IP late.
func (c controlPlane) gateEndpoint(step plan.Step) error {
	for _, t := range c.Scope.Leaving {
		if step.Has(plan.DeletesMachines) && c.present(t) && c.machine(t).DeletionLosesEndpoint() {
			return plan.Refuse("Put a load balancer in front of the control plane.",
				"the cluster's API endpoint is an address of Machine %s, and would go with it", t.Machine)
		}
	}
	return nil
}

// checkStayingAreHealthy applies while the controller works. It cannot stop the controller,
// but it ends the wait with the reason rather than with a timeout.
func (c controlPlane) checkStayingAreHealthy() error {
	return plan.GateHealth(plan.Filter(c.Report.Blockers(), func(f health.Finding) bool {
		return plan.Includes(c.Scope.Staying, f.Subject) || f.Check == health.CheckEtcdQuorum
	}))
}
