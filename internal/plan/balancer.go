package plan

import (
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// monitorLimit allows for a monitor that wants ten good checks, half a minute apart.
const monitorLimit = 6 * time.Minute

// through binds the intent to the load balancer, or says what having none costs.
func (i *Intent) through(s *cluster.Snapshot, stopsAPIServers bool) {
	switch {
	case s.Balancer != nil:
		i.Through = s.Balancer.Kind
	case stopsAPIServers:
		i.Notes = append(slices.Clone(i.Notes), "No load balancer is known (--lb), so requests that it sends to a stopped apiserver fail until its own check notices.")
	}
}

func (b base) requireSameBalancer() error {
	if b.Through != "" && (b.Balancer == nil || b.Balancer.Kind != b.Through) {
		return refuse("Give the same --lb flags as before.", "the operation was confirmed with a load balancer (%s), and this run does not know it", b.Through)
	}
	return nil
}

func (b base) poolUnseen() string {
	if b.Through != "" && b.Balancer != nil && !b.Balancer.Answer.OK() {
		return "the load balancer cannot be read: " + b.Balancer.Answer.Cause
	}
	return ""
}

// balanced reports whether the target has a place in a pool that can be seen.
func (b base) balanced(t Target) bool {
	return b.Through != "" && t.Backend != nil && b.Balancer != nil && b.Balancer.Answer.OK()
}

// backend returns the target's backend as it is now, or nil.
func (b base) backend(t Target) *cluster.Backend {
	if !b.balanced(t) {
		return nil
	}
	if backend, pooled := lb.BackendOf(b.Balancer, &cluster.Node{Addresses: []string{t.Backend.Address}, APIPort: t.Backend.Port}); pooled {
		return &backend
	}
	return nil
}

func (b base) enabled(t Target) bool {
	backend := b.backend(t)
	return backend != nil && backend.Enabled
}

// outByUs tells our own drain, which we must end, from one that someone else has made since.
func (b base) outByUs(t Target) bool { return b.begun(t, Withdraw) && !b.done(Promote, t.Name) }

func (b base) ready(t Target) bool { node := b.Node(t.Name); return node != nil && lb.Ready(node) }

func (b base) admit(t Target) []Step {
	if !b.balanced(t) || b.ready(t) || b.backend(t) != nil && !b.enabled(t) {
		return nil
	}
	return []Step{do(Admit, t, "Add %s to the load balancer, as down")}
}

// promote ends when the balancer sends the target requests. If foreseen, earlier steps are yet to take it out.
func (b base) promote(t Target, foreseen bool) []Step {
	if !b.balanced(t) {
		return nil
	}
	var steps []Step
	backend, node := b.backend(t), b.Node(t.Name)
	if foreseen || !b.enabled(t) || backend.Partial || node != nil && node.BackendDrained {
		steps = append(steps, do(Promote, t, "Promote %s in the load balancer"))
	} else if backend.Health == cluster.Failed {
		steps = append(steps, await("serving", t, "Wait until the load balancer sends requests to %s", "its monitor has yet to pass it").within(monitorLimit))
	}
	return steps
}

func (b base) withdraw(t Target) []Step {
	if !b.enabled(t) {
		return nil
	}
	return []Step{do(Withdraw, t, "Drain %s in the load balancer")}
}

// vacate deals with the backend of a host that is gone. A slot is one that the pool keeps for
// whichever host gets that address: without it, the next such host would get no traffic.
func (b base) vacate(t Target, slot bool) []Step {
	switch backend := b.backend(t); {
	case backend == nil, b.done(Drop, t.Name):
		return nil
	case b.Balancer.Monitor == nil: // Nothing would keep requests from an empty slot.
	case slot && backend.Enabled:
		return nil
	case slot && backend.Health == cluster.OK:
		return []Step{await("missed", t, "Wait until the load balancer finds %s gone", "its monitor still passes it").within(monitorLimit)}
	}
	return b.willVacate(t, slot)
}

func (b base) willVacate(t Target, slot bool) []Step {
	switch backend := b.backend(t); {
	case backend == nil:
		return nil
	case slot && b.Balancer.Monitor != nil:
		return []Step{do(Enable, t, "Leave the slot of %s to the load balancer's monitor")}
	}
	return []Step{do(Drop, t, "Remove %s from the load balancer")}
}
