package plan

import "slices"

// The steps that keep a load balancer in step with Cluster API's controller.

// hooks keep each victim alive, once the controller takes it, until it has left the balancer.
func (m machines) hooks() []Step {
	var steps []Step
	for _, t := range m.Leaving {
		if m.present(t) && !m.machine(t).HasPreTerminateHook && m.backend(t) != nil {
			steps = append(steps, do(Hook, t, "Hook %s, so that it lives until it has left the load balancer"))
		}
	}
	return steps
}

func (m machines) handOff(t Target) []Step {
	machine := m.machine(t)
	if machine.Deleting && !machine.HasPreTerminateHook || !machine.HasPreTerminateHook && m.backend(t) == nil {
		return nil
	}
	var steps []Step
	if !machine.Deleting {
		steps = append(steps, await("taken", t, "Wait until the controller begins to delete %s", m.controller()))
	}
	if m.written() || !m.leads(t) {
		steps = append(steps, m.isolate(t)...)
	}
	return append(steps, unhook(t))
}

// isolate takes a node's traffic away, and leaves its apiserver running.
func (b base) isolate(t Target) []Step {
	steps := b.withdraw(t)
	if b.backend(t) != nil && !b.done(Disconnect, t.Name) {
		steps = append(steps, do(Disconnect, t, "Close the load balancer's connections to %s"))
	}
	return steps
}

func (m machines) leads(t Target) bool {
	leader := m.members.Leader()
	return leader != nil && leader.ID == t.Member && !m.Etcd.External
}

// shieldLeader comes before the count. etcd drops writes while its leadership moves, and the
// controller would move it at its busiest moment, before any hook has drained the leader's apiserver.
func (m machines) shieldLeader() []Step {
	i := slices.IndexFunc(m.Leaving, m.leads)
	if i < 0 || m.backend(m.Leaving[i]) == nil {
		return nil
	}
	return append(m.isolate(m.Leaving[i]), do(MoveLeader, m.Leaving[i], "Move etcd's leadership away from %s"))
}

func unhook(t Target) Step { return do(Unhook, t, "Take the hook off %s") }

func (m machines) unhooks() []Step {
	var steps []Step
	for _, t := range m.Leaving {
		if machine := m.machine(t); machine != nil && machine.HasPreTerminateHook {
			steps = append(steps, unhook(t))
		}
	}
	return steps
}

// abandonedHooks takes off those of a run whose record is lost, unless this operation would have set them itself.
func (m machines) abandonedHooks() []Step {
	steps := m.removeHooks(m.Staying)
	for i, t := range m.Leaving {
		heldByUs := i == 0 && m.staged()
		if machine := m.machine(t); machine != nil && machine.HasPreDrainHook && !heldByUs {
			steps = append(steps, release(t))
		}
	}
	return steps
}

// removeHooks takes both kinds of hook off the targets.
func (m machines) removeHooks(targets []Target) []Step {
	var steps []Step
	for _, t := range targets {
		machine := m.machine(t)
		if machine != nil && machine.HasPreDrainHook {
			steps = append(steps, release(t))
		}
		if machine != nil && machine.HasPreTerminateHook {
			steps = append(steps, unhook(t))
		}
	}
	return steps
}

// isSlot is true for a backend that is not named after its Machine, so was not made for it.
func (m machines) isSlot(t Target) bool {
	return t.Backend != nil && t.Backend.Enabled && !t.OwnBackend
}

// admissions follow each new Machine: down as soon as it has an address, and up once it is ready.
func (m machines) admissions() []Step {
	var steps []Step
	for _, node := range m.newcomers() {
		t := Bind(m.Snapshot, node.Name)
		switch {
		case m.ready(t) && !t.Drained:
			steps = append(steps, slices.DeleteFunc(m.promote(t, false), func(s Step) bool { return s.Action == Wait })...)
		case !m.done(Promote, t.Name):
			steps = append(steps, m.admit(t)...)
		}
	}
	return steps
}
