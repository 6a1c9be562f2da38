package machines

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// isSlot is true for a backend that is not named after its Machine, and so is meant to outlive it.
func isSlot(t plan.Target) bool { return t.Backend != nil && t.Backend.Enabled && !t.OwnBackend }

// addNewBackends gives each new Machine a disabled backend as soon as it has an address, and enables it once ready.
func (c controlPlane) addNewBackends() []plan.Step {
	var steps []plan.Step
	for _, t := range c.newTargets() {
		switch {
		case c.Ready(t) && !t.BackendDrained:
			steps = append(steps, plan.WithoutWaits(c.AfterReady(t, false))...)
		case !c.Done(plan.PromoteBackend, t.Name):
			steps = append(steps, c.BeforeJoin(t)...)
		}
	}
	return steps
}

func (c controlPlane) newTargets() []plan.Target {
	var targets []plan.Target
	for _, node := range c.newNodes() {
		targets = append(targets, plan.Bind(c.Snapshot, node.Name))
	}
	return targets
}

// CheckAbort refuses to abort without the load balancer in which the operation has disabled a backend.
func (c controlPlane) CheckAbort() error {
	disabled := c.disabledBackends()
	if c.Op.LoadBalancerKind == "" || c.Balancer != nil || len(disabled) == 0 {
		return nil
	}
	withoutBalancer := c.Hints.CommandLine("scale", "--abort", "--lb", "none")
	return plan.Refuse("Give the same --lb flags as before. To leave it disabled: "+withoutBalancer,
		"%q has disabled %s in a load balancer (%s) that this run does not know, so any hook stays",
		c.Op.Summary, disabled[0].Name, c.Op.LoadBalancerKind)
}

// restoreBackends enables every backend that the operation has disabled, and then removes the pre-terminate hooks.
// No provider enables a backend again, so the controller could otherwise delete the last Machine that gets requests.
func (c controlPlane) restoreBackends() []plan.Step {
	unhook := plan.ForEach(c.Scope.Leaving, c.clearPreTerminateHook)
	disabled := c.disabledBackends()
	why := c.BalancerUnknown()
	if why != "" && len(disabled) > 0 {
		wait := plan.WaitForState(why)
		wait[0].Title = "Keep any hook until " + disabled[0].Name + " can be enabled in the load balancer"
		return append(wait, unhook...)
	}
	return slices.Concat(plan.ForEach(disabled, c.restoreBackend), c.awaitNewBackends(), unhook)
}

// disabledBackends goes by the record alone, since the load balancer may be unreachable. It leaves out the backend
// that was made for a Machine that is being deleted, which is never needed again.
func (c controlPlane) disabledBackends() []plan.Target {
	restored := func(name string) bool {
		return c.Done(plan.PromoteBackend, name) || c.Done(plan.EnableBackend, name) || c.Done(plan.RemoveBackend, name)
	}
	leaving := plan.Filter(c.Scope.Leaving, func(t plan.Target) bool {
		needed := c.present(t) || isSlot(t)
		return needed && c.Begun(t, plan.DrainBackend) && !restored(t.Name)
	})
	added := plan.Filter(c.newTargets(), func(t plan.Target) bool {
		// Until it has a Node, a new Machine goes by its own name.
		addedAsMachine := c.Op.Status.HasBegun(t.Machine, plan.AddDisabled) && !restored(t.Machine)
		return (c.Begun(t, plan.AddDisabled) || addedAsMachine) && !restored(t.Name) && !t.BackendDrained
	})
	return append(leaving, added...)
}

func (c controlPlane) restoreBackend(t plan.Target) []plan.Step {
	switch {
	case !c.UsesBalancer(t):
		return nil
	case c.machine(t) == nil:
		return withOptionalWaits(c.AfterRemoval(t, true))
	case c.present(t) && c.Ready(t):
		return withOptionalWaits(c.AfterReady(t, false))
	}
	var steps []plan.Step
	if c.present(t) && c.AnnotatedAsDrained(t) {
		steps = append(steps, plan.Do(plan.ClearDrained, t, "Clear the record that %s is drained"))
	}
	backend := c.BackendOf(t)
	if backend == nil || backend.Enabled && !backend.Partial {
		return steps
	}
	if c.Balancer.Monitor == nil {
		if !c.present(t) { // Nothing would keep requests from the empty slot.
			return steps
		}
		if !t.Unhealthy {
			steps = append(steps, plan.WaitUntilReady(t, "the load balancer has no monitor").AsOptional())
		}
	}
	const title = "Enable %s in the load balancer again, before any hook comes off"
	return append(steps, plan.Do(plan.EnableBackend, t, title))
}

// awaitNewBackends gives the monitor time to pass a ready new Machine, while a hook still keeps the old one running.
func (c controlPlane) awaitNewBackends() []plan.Step {
	waitsAtHook := slices.ContainsFunc(c.Scope.Leaving, func(t plan.Target) bool {
		machine := c.machine(t)
		return machine != nil && machine.HasPreTerminateHook && machine.Deleting
	})
	var steps []plan.Step
	for _, t := range c.newTargets() {
		if waitsAtHook && c.Ready(t) && c.BackendEnabled(t) && !t.BackendDrained {
			steps = append(steps, withOptionalWaits(c.AfterReady(t, false))...)
		}
	}
	return steps
}

func withOptionalWaits(steps []plan.Step) []plan.Step {
	for i := range steps {
		steps[i].Optional = steps[i].Action == plan.Wait
	}
	return steps
}
