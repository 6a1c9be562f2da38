package plan

import "slices"

// restoreBackends enables every backend that the operation has disabled, and comes before any hook is taken off.
// No provider enables a member again, so the controller could otherwise delete the last Machine that gets requests.
func (m machines) restoreBackends() []Step {
	disabled := m.disabledByUs()
	if why := m.poolUnseen(); why != "" && len(disabled) > 0 {
		step := Blind(why)
		step.Title = "Keep any hook until " + disabled[0].Name + " can be enabled in the load balancer"
		return []Step{step}
	}
	var steps []Step
	for _, t := range disabled {
		steps = append(steps, m.restoreBackend(t)...)
	}
	return append(steps, m.awaitNewcomersServing()...)
}

// disabledByUs goes by the record alone, since the load balancer may be out of reach. It leaves out the backend
// that was made for a Machine that is being deleted, which is never needed again.
func (m machines) disabledByUs() []Target {
	var targets []Target
	for _, t := range m.Leaving {
		needed := m.present(t) || m.isSlot(t)
		if needed && m.begun(t, Withdraw) && !m.backendRestored(t.Name) {
			targets = append(targets, t)
		}
	}
	for _, node := range m.newcomers() {
		t := Bind(m.Snapshot, node.Name)
		// Until it has a Node, a new Machine goes by its own name.
		beforeItsNode := m.begun(Target{Name: t.Machine}, Admit) && !m.backendRestored(t.Machine)
		if (m.begun(t, Admit) || beforeItsNode) && !m.backendRestored(t.Name) && !t.Drained {
			targets = append(targets, t)
		}
	}
	return targets
}

func (m machines) backendRestored(name string) bool {
	return m.done(Promote, name) || m.done(Enable, name) || m.done(Drop, name)
}

func (m machines) restoreBackend(t Target) []Step {
	if !m.balanced(t) {
		return nil
	}
	if m.machine(t) == nil {
		return optionalWaits(m.vacate(t, true))
	}
	if m.present(t) && m.ready(t) {
		return optionalWaits(m.promote(t, false))
	}
	var steps []Step
	if m.present(t) && m.Node(t.Name) != nil && m.Node(t.Name).BackendDrained {
		steps = append(steps, do(Forget, t, "Clear the record that %s is drained"))
	}
	backend := m.backend(t)
	if backend == nil || backend.Enabled && !backend.Partial {
		return steps
	}
	if m.Balancer.Monitor == nil {
		if !m.present(t) { // Nothing would keep requests from the empty slot.
			return steps
		}
		if !t.Unhealthy {
			ready := await("ready", t, "Wait until the apiserver on %s is ready", "the load balancer has no monitor")
			steps = append(steps, ready.optional())
		}
	}
	return append(steps, do(Enable, t, "Enable %s in the load balancer again, before any hook comes off"))
}

// awaitNewcomersServing gives the monitor time to pass a ready successor, while a hook still keeps the old Machine.
func (m machines) awaitNewcomersServing() []Step {
	held := slices.ContainsFunc(m.Leaving, func(t Target) bool {
		machine := m.machine(t)
		return machine != nil && machine.HasPreTerminateHook && machine.Deleting
	})
	var steps []Step
	for _, node := range m.newcomers() {
		t := Bind(m.Snapshot, node.Name)
		if held && m.ready(t) && m.enabled(t) && !t.Drained {
			steps = append(steps, optionalWaits(m.promote(t, false))...)
		}
	}
	return steps
}

func optionalWaits(steps []Step) []Step {
	for i := range steps {
		steps[i].Optional = steps[i].Action == Wait
	}
	return steps
}
