package plan

import (
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Every plan keeps the API endpoint in sync at four points in a node's life: [State.BeforeJoin], [State.AfterReady],
// [State.BeforeStop] and [State.AfterRemoval]. Their steps are the only ones that depend on the kind of endpoint.

// monitorTimeout allows for a monitor that wants ten good checks, half a minute apart.
const monitorTimeout = 6 * time.Minute

// BeforeJoin adds a disabled backend for a node whose apiserver has yet to start.
func (s *State) BeforeJoin(t Target) []Step {
	alreadyDisabled := s.BackendOf(t) != nil && !s.BackendEnabled(t)
	if !s.UsesBalancer(t) || s.Ready(t) || alreadyDisabled {
		return nil
	}
	return []Step{Do(AddDisabled, t, "Add %s to the load balancer, as down")}
}

// AfterReady ends when the load balancer sends requests to the node.
// willBeDisabled is true if an earlier step of the plan has yet to disable the backend.
func (s *State) AfterReady(t Target, willBeDisabled bool) []Step {
	if !s.UsesBalancer(t) {
		return nil
	}
	backend := s.BackendOf(t)
	switch {
	case willBeDisabled, !s.BackendEnabled(t), backend.Partial, s.AnnotatedAsDrained(t):
		return []Step{Do(PromoteBackend, t, "Promote %s in the load balancer")}
	case backend.Health == cluster.Failed:
		const title = "Wait until the load balancer sends requests to %s"
		return []Step{WaitOn("serving", t, title, "its monitor has yet to pass it").Within(monitorTimeout)}
	}
	return nil
}

// BeforeStop keeps new connections away from a node whose apiserver is about to stop or stall.
func (s *State) BeforeStop(t Target) []Step {
	if !s.BackendEnabled(t) {
		return nil
	}
	return []Step{Do(DrainBackend, t, "Drain %s in the load balancer")}
}

// AfterRemoval deals with the backend of a host that is gone. A slot is a backend that the pool keeps for whichever
// host gets that address next, which would get no traffic without it. Only a monitor keeps requests from an empty slot.
func (s *State) AfterRemoval(t Target, isSlot bool) []Step {
	backend := s.BackendOf(t)
	if backend == nil || s.Done(RemoveBackend, t.Name) {
		return nil
	}
	keepsSlot := isSlot && s.Balancer.Monitor != nil
	switch {
	case keepsSlot && backend.Enabled:
		return nil
	case keepsSlot && backend.Health == cluster.OK:
		const title = "Wait until the load balancer finds %s gone"
		return []Step{WaitOn("missed", t, title, "its monitor still passes it").Within(monitorTimeout)}
	}
	return s.PreviewAfterRemoval(t, isSlot)
}

// PreviewAfterRemoval is what [State.AfterRemoval] will return for a host that has yet to go.
func (s *State) PreviewAfterRemoval(t Target, isSlot bool) []Step {
	switch {
	case s.BackendOf(t) == nil:
		return nil
	case isSlot && s.Balancer.Monitor != nil:
		return []Step{Do(EnableBackend, t, "Leave the slot of %s to the load balancer's monitor")}
	}
	return []Step{Do(RemoveBackend, t, "Remove %s from the load balancer")}
}

// BalancerUnknown says why the operation's load balancer cannot be read, and is empty if it can or there is none.
func (s *State) BalancerUnknown() string {
	if s.Op.LoadBalancerKind != "" && s.Balancer != nil && !s.Balancer.Answer.OK() {
		return "the load balancer cannot be read: " + s.Balancer.Answer.Cause
	}
	return ""
}

// UsesBalancer reports whether the operation manages a backend for the target, in a load balancer that was read.
func (s *State) UsesBalancer(t Target) bool {
	return s.Op.LoadBalancerKind != "" && t.Backend != nil && s.Balancer != nil && s.Balancer.Answer.OK()
}

// BackendOf returns the target's backend as it is now, or nil.
func (s *State) BackendOf(t Target) *cluster.Backend {
	if !s.UsesBalancer(t) {
		return nil
	}
	node := &cluster.Node{Addresses: []string{t.Backend.Address}, APIPort: t.Backend.Port}
	backend, inPool := lb.BackendOf(s.Balancer, node)
	if !inPool {
		return nil
	}
	return &backend
}

// BackendEnabled reports whether the target's backend is enabled now.
func (s *State) BackendEnabled(t Target) bool {
	backend := s.BackendOf(t)
	return backend != nil && backend.Enabled
}

// AnnotatedAsDrained reports whether the target's node is recorded now as being out of the load balancer on purpose.
func (s *State) AnnotatedAsDrained(t Target) bool {
	node := s.Node(t.Name)
	return node != nil && node.BackendDrained
}

// DisabledByUs tells a backend that this operation has disabled, and must enable again, from one that a user has.
func (s *State) DisabledByUs(t Target) bool {
	return s.Begun(t, DrainBackend) && !s.Done(PromoteBackend, t.Name)
}
