package machines

import "github.com/kubectlcp/kubectl-cp/internal/plan"

// A pre-terminate hook keeps a Machine running, once the controller deletes it, until it has left the load balancer.
// A pre-drain hook keeps the controller from choosing another Machine; see [scalePlanner.staged].

func (c controlPlane) addPreTerminateHooks() []plan.Step {
	var steps []plan.Step
	for _, t := range c.Scope.Leaving {
		if c.present(t) && !c.machine(t).HasPreTerminateHook && c.BackendOf(t) != nil {
			const title = "Hook %s, so that it lives until it has left the load balancer"
			steps = append(steps, plan.Do(plan.AddPreTerminateHook, t, title))
		}
	}
	return steps
}

// whileHooked takes the traffic away from a Machine that waits at our hook, or will, and then removes the hook.
func (c controlPlane) whileHooked(t plan.Target, controllerTold bool) []plan.Step {
	machine := c.machine(t)
	willBeHooked := !machine.Deleting && c.BackendOf(t) != nil
	if !machine.HasPreTerminateHook && !willBeHooked {
		return nil
	}
	var steps []plan.Step
	if !machine.Deleting {
		steps = append(steps, awaitDeletionStart(t, c.controllerProgress()))
	}
	// Until the controller is told, the plan has these steps for etcd's leader earlier on.
	if controllerTold || !c.isLeader(t) {
		steps = append(steps, c.isolate(t)...)
	}
	return append(steps, removePreTerminateHook(t))
}

func awaitDeletionStart(t plan.Target, waiting string) plan.Step {
	return plan.WaitOn("taken", t, "Wait until the controller begins to delete %s", waiting)
}

// isolate takes a node's traffic away, and leaves its apiserver running.
func (c controlPlane) isolate(t plan.Target) []plan.Step {
	steps := c.BeforeStop(t)
	if c.BackendOf(t) != nil && !c.Done(plan.CloseConnections, t.Name) {
		steps = append(steps, plan.Do(plan.CloseConnections, t, "Close the load balancer's connections to %s"))
	}
	return steps
}

func (c controlPlane) isLeader(t plan.Target) bool {
	leader := c.Members.Leader()
	return leader != nil && leader.ID == t.MemberID && !c.Etcd.External
}

func removePreTerminateHook(t plan.Target) plan.Step {
	return plan.Do(plan.RemovePreTerminateHook, t, "Take the hook off %s")
}

func removePreDrainHook(t plan.Target) plan.Step {
	return plan.Do(plan.RemovePreDrainHook, t, "Release %s")
}

// clearPreDrainHook removes the target's pre-drain hook if it has one.
func (c controlPlane) clearPreDrainHook(t plan.Target) []plan.Step {
	machine := c.machine(t)
	if machine == nil || !machine.HasPreDrainHook {
		return nil
	}
	return []plan.Step{removePreDrainHook(t)}
}

// clearPreTerminateHook removes the target's pre-terminate hook if it has one.
func (c controlPlane) clearPreTerminateHook(t plan.Target) []plan.Step {
	machine := c.machine(t)
	if machine == nil || !machine.HasPreTerminateHook {
		return nil
	}
	return []plan.Step{removePreTerminateHook(t)}
}

func (c controlPlane) clearHooks(t plan.Target) []plan.Step {
	return append(c.clearPreDrainHook(t), c.clearPreTerminateHook(t)...)
}
