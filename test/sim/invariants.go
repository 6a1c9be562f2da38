package sim

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// unnoticedCut is how long a learner can be cut off before its log shows it.
const unnoticedCut = 1000 * writeEvery

// consent is what an intent's names meant in truth when it was confirmed.
type consent struct {
	// members may be removed: the leavers', and those that the operation has added itself.
	members map[cluster.ID]bool
	// machines may be wiped, and are known by their machine IDs.
	machines      map[string]bool
	staying, sick []*host
	// attempted holds the hosts for which it has set out to add a member.
	attempted map[*host]bool
}

func (w *world) confirm(intent *plan.Intent, errand bool) {
	c := &consent{members: map[cluster.ID]bool{}, machines: map[string]bool{}, attempted: map[*host]bool{}}
	for _, t := range intent.Leaving {
		if h := w.host(t.Name); errand {
			c.members[t.Member] = true
		} else if m := w.memberOn(h); m != nil && (!w.external || intent.Kind == plan.ScaleEtcd) {
			c.members[m.ID] = true
		}
	}
	for _, h := range w.hosts {
		if !errand {
			h.passedOver = h.ailment == off
		}
		switch t := intent.Target(h.name); {
		case t == nil:
		case slices.Contains(plan.Names(intent.Staying), h.name):
			c.staying = append(c.staying, h)
		case t.Unhealthy:
			c.sick = append(c.sick, h)
			fallthrough
		default:
			c.machines[h.machineID] = true
		}
	}
	if w.consents[intent.ID] = c; !errand {
		w.latest = c
		w.logf("confirmed: %v leave, %v join", plan.Names(intent.Leaving), plan.Names(intent.Joining))
	}
}

// informed is false when something has happened since the step's gate looked, which no gate can allow for.
func (t task) informed() bool { return t.saw == t.changes }

// watch checks a step that is about to be taken, and returns the check of what it did.
func (t task) watch() (after func()) {
	t.require(t.errand || t.holder == t.process, "%s is taken without the lock", t.Key())
	t.checkMemberChange()
	if t.informed() {
		t.checkSurvivors()
		t.checkTraffic()
	}
	quorum, apiServers, serving := t.etcd.Leader != nil, t.hostsWhere(t.ready), slices.ContainsFunc(t.hosts, t.serves)
	return func() {
		if !t.informed() {
			return
		}
		if t.Action == plan.PromoteMember && t.on.ailment == cut {
			return
		}
		t.require(!quorum || t.etcd.Leader != nil, "%s took the quorum away", t.Key())
		if t.Action == plan.Repoint && len(apiServers) == 1 && apiServers[0] == t.on { // The plan warns of this outage.
			return
		}
		t.require(len(apiServers) == 0 || t.apiUp(), "%s took the API away", t.Key())
		t.require(!serving || slices.ContainsFunc(t.hosts, t.serves), "%s took the last serving backend away", t.Key())
		for _, h := range apiServers {
			t.require(h == t.on || t.ready(h), "%s broke the apiserver on %s", t.Key(), h.name)
		}
	}
}

// checkMemberChange judges what is asked of etcd, whose own refusal must not be what saves us.
func (t task) checkMemberChange() {
	if t.Action != plan.RemoveMember && t.Action != plan.PromoteMember {
		return
	}
	m := t.etcd.Member(t.On.Seat(t.seen.Membership()).ID)
	if m == nil {
		return
	}
	t.require(t.consents[t.intent.ID].members[m.ID] || t.raced(), "%s concerns a member that was not confirmed", t.Key())
	total, up := t.etcd.Voters()
	switch {
	case !t.informed():
	case t.Action == plan.PromoteMember:
		t.require(m.Up || t.on.ailment == cut && t.now.Sub(t.on.fell) <= unnoticedCut, "%s gives a vote to a member that is down", t.Key())
	case m.Votes():
		t.require(!t.errand, "a repair removes a running voter")
		t.require(up-1 >= cluster.Majority(total-1), "%s would take the quorum away", t.Key())
		t.require(t.etcd.Leader != m, "%s removes the leader", t.Key())
	}
}

// raced is true when someone else added a learner at a joining host's own address after we had
// set out to. Nothing tells that one from ours, whose ID may have been lost with its reply.
func (t task) raced() bool {
	return t.on != nil && t.consents[t.intent.ID].attempted[t.on]
}

// checkSurvivors is for the steps that only go forward. Undoing must be possible on a sick cluster.
func (t task) checkSurvivors() {
	if !slices.Contains([]plan.Action{plan.Drain, plan.Repoint, plan.AddLearner, plan.SetCount, plan.SetRollout, plan.DeleteMachine, plan.Remediate}, t.Action) {
		return
	}
	for _, h := range t.consents[t.intent.ID].staying {
		t.require(h.ailment == "" || h == t.on, "%s is taken while %s, which is to stay, has a fault: %s", t.Key(), h.name, h.ailment)
	}
}

func (t task) checkTraffic() {
	switch t.Action {
	case plan.Promote:
		t.require(t.ready(t.on), "%s gives the balancer an apiserver that is not ready", t.Key())
	case plan.Enable:
		if t.on.machine != nil && !t.errand { // A run that stops puts back what it has disabled, ready or not.
			return
		}
		b := t.backendOf(t.on)
		t.require(t.ready(t.on) || len(t.pool.backends) == 0 || b != nil && b.Health == cluster.Failed, "%s enables a slot that the monitor does not hold down", t.Key())
	case plan.SetCount:
		stays := t.consents[t.intent.ID].staying
		t.require(t.intent.Through == "" || len(t.intent.Leaving) == 0 || slices.ContainsFunc(stays, t.serves), "%s leaves the controller to take the last serving backend", t.Key())
	case plan.StopAPIServer, plan.Repoint:
		t.require(t.intent.Through == "" || !t.serves(t.on), "%s stops an apiserver that gets requests", t.Key())
	}
}

func (t task) checkHostChange() {
	if t.Action != plan.Reset && t.Action != plan.RetireEtcd && t.Action != plan.SetAside {
		return
	}
	t.require(t.consents[t.intent.ID].machines[t.on.machineID], "%s wipes a machine that was not confirmed", t.Key())
	if !t.external || t.intent.Kind == plan.ScaleEtcd {
		t.require(t.etcd.Member(t.on.runsAs) == nil, "%s wipes a host whose member is in the cluster", t.Key())
	}
}

func (w *world) checkVictim(victim *host) {
	if w.edited {
		return
	}
	w.require(w.latest.machines[victim.machineID], "the controller was left to take %s, which was not confirmed", victim.name)
	for _, h := range w.latest.sick {
		w.require(h == victim || h.machine == nil, "the controller was left to take %s before %s, which is sick", victim.name, h.name)
	}
}

// excused reports whether a refusal can be true. A host that was confirmed as sick is no reason to stop midway.
func (w *world) excused(midway bool) bool {
	named := slices.ContainsFunc(w.command.remove, func(name string) bool { return !w.kind.counts(w, w.host(name)) })
	return w.edited || !midway && named || !w.apiUp() || slices.ContainsFunc(w.hosts, func(h *host) bool {
		if midway && w.plane != nil && h.machine == nil { // A Node that the controller has left is ours to delete.
			return false
		}
		return h.ailment != "" && (w.inUse(h) || !midway && h.writtenOff && w.plane == nil || midway && w.latest.machines[h.machineID] && w.plane == nil) && (!midway || !slices.Contains(w.latest.sick, h))
	})
}

// strays is true when an operation may have ended with nobody to keep the balancer in step, as it then says.
func (w *world) strays() bool { return w.abandoned && w.plane != nil }

// requireInStep is for an operation that has succeeded.
func (w *world) requireInStep() {
	for _, h := range w.hosts {
		// Only a monitor keeps requests from a slot that has no host.
		w.require(h.joined || !w.enabled(h) || w.pool.monitored || !w.apiUp(), "the backend of %s is left", h.name)
		if w.kind.name != plan.ScaleEtcd || h.ailment == off {
			continue
		}
		member := w.memberOn(h) != nil
		w.require(slices.Contains(w.kubeadmServers, h.clientURL()) == member, "kubeadm's configuration is wrong about %s", h.name)
		for _, node := range w.hostsWhere(w.ready) {
			w.require(node.writtenOff || node.passedOver || slices.Contains(node.servers, h.clientURL()) == member, "the apiserver on %s is wrong about %s", node.name, h.name)
		}
	}
}

func (w *world) requireNoTraces() {
	w.require(w.record == nil && !w.locked(), "the record or the lock is left")
	for _, h := range w.hosts {
		if trace := w.traceOn(h); trace != "" {
			w.require(false, "%s is left with %s", h.name, trace)
		}
	}
}

func (w *world) traceOn(h *host) string {
	m, sound := w.memberOn(h), h.ailment == ""
	switch {
	case h.machine != nil && (h.machine.HasPreDrainHook || h.machine.HasPreTerminateHook):
		return "a hook"
	// Marks stay while the controller has Machines to remove. Whoever raises the count after an abort inherits them.
	case h.machine != nil && h.machine.MarkedByUs && !h.machine.Deleting && (!w.abandoned || !w.edited):
		return "a mark"
	case h.machine != nil && h.machine.SkipsDrain && !h.machine.Deleting:
		return "leave to skip its drain"
	case h.writtenOff || !sound || h.machine != nil && h.machine.Deleting:
		return ""
	case h.token:
		return "a token"
	case m != nil && m.Learner && w.plane == nil && w.latest != nil && w.latest.members[m.ID]:
		return "a learner"
	case h.stopped:
		return "its apiserver stopped"
	case h.node != nil && (h.node.cordoned || h.node.drained && !h.node.byHand):
		return "a cordon or a drain"
	case h.joined != (h.node != nil) && w.plane == nil, h.installed && m == nil:
		return "half a role"
	case w.pool != nil && w.ready(h) && !w.enabled(h) && !h.awaitsSync && (h.node == nil || !h.node.byHand) && (w.plane == nil || !w.edited):
		return "no place in the balancer"
	}
	return ""
}
