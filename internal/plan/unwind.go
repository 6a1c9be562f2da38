package plan

import (
	"cmp"
	"slices"
)

// What the planners share for undoing.

// untilPoolIsSeen keeps an unwinding from passing for complete while a backend may still be out.
func (b base) untilPoolIsSeen(steps []Step) []Step {
	if why := b.poolUnseen(); why != "" && len(steps) == 0 {
		return []Step{Blind(why)}
	}
	return steps
}

// whileSafe cuts the steps of an unwinding, which no gate holds back, at the first that is unsafe.
// A host whose member cannot be removed is left whole.
func (b base) whileSafe(steps []Step) []Step {
	if slices.ContainsFunc(steps, func(s Step) bool { return s.Action == RemoveMember && b.gateQuorum(s) != nil }) {
		return nil
	}
	if len(steps) > 0 && cmp.Or(b.gateAPIServers(steps[0]), b.gatePool(steps[0])) != nil {
		return nil
	}
	return steps
}

// reinstate puts a node that we drained back in the balancer. If foreseen, it is about to start again.
func (b base) reinstate(t Target, foreseen bool) []Step {
	node := b.Node(t.Name)
	if !b.balanced(t) || !t.Backend.Enabled || !b.outByUs(t) || node == nil || b.enabled(t) && !node.BackendDrained {
		return nil
	}
	if b.ready(t) && !foreseen {
		return b.promote(t, false)
	}
	var steps []Step
	if !t.Unhealthy && !b.Unreachable(t.Name) {
		steps = append(steps, await("ready", t, "Wait until the apiserver on %s is ready", node.APIServer.Probe.Cause).optional())
	}
	if node.BackendDrained && !t.Drained && !foreseen {
		steps = append(steps, do(Forget, t, "Let %s back into the load balancer at its next sync"))
	}
	return steps
}
