package sim

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// unnoticedCut is how long a learner can be cut off before its log shows it.
const unnoticedCut = 1000 * writeEvery

// consent is what an operation's names meant in truth when it was confirmed.
type consent struct {
	// members may be removed: the leavers', and those that the operation has added itself.
	members map[cluster.ID]bool
	// machines may be wiped, and are known by their machine IDs.
	machines           map[string]bool
	staying, unhealthy []*host
	// attempted holds the hosts for which it has set out to add a member.
	attempted map[*host]bool
}

// confirm binds an operation to the truth when it is first seen, before any of its steps.
func (w *world) confirm(op *plan.Operation, oneShot bool) {
	if w.consents[op.ID] != nil {
		return
	}
	c := &consent{members: map[cluster.ID]bool{}, machines: map[string]bool{}, attempted: map[*host]bool{}}
	w.consents[op.ID] = c
	scope := op.Spec.Scope()
	for _, t := range scope.Leaving {
		if oneShot {
			c.members[t.MemberID] = true
			continue
		}
		m := w.memberOn(w.host(t.Name))
		if m != nil && (!w.external || scope.OfEtcd) {
			c.members[m.ID] = true
		}
	}
	for _, h := range w.hosts {
		c.bind(h, scope)
	}
	if oneShot || op.Spec.Kind() == "RemoveHooks" {
		return
	}
	for _, h := range w.hosts {
		h.passedOver = h.failure == off
	}
	w.latest = c
	w.logf("confirmed: %v leave, %v join", plan.Names(scope.Leaving), plan.Names(scope.Joining))
}

func (c *consent) bind(h *host, scope plan.Scope) {
	t := scope.Find(h.name)
	switch {
	case plan.Includes(scope.Staying, h.name):
		c.staying = append(c.staying, h)
	case t != nil:
		c.machines[h.machineID] = true
		if t.Unhealthy {
			c.unhealthy = append(c.unhealthy, h)
		}
	}
}

// informed is false when something has happened since the step's gate ran, which no gate can allow for.
func (t task) informed() bool { return t.saw == t.changes }

// watch checks a step that is about to be taken, and returns the check of what it did.
func (t task) watch() (after func()) {
	t.require(t.oneShot || t.holder == t.process, "%s is taken without the lock", t.Key())
	t.checkMemberChange()
	if t.informed() {
		t.checkSurvivors()
		t.checkTraffic()
		t.checkClients()
	}
	quorum, apiServers, serving := t.etcd.Leader != nil, t.hostsWhere(t.ready), slices.ContainsFunc(t.hosts, t.serves)
	return func() {
		if !t.informed() {
			return
		}
		if t.Action == plan.PromoteLearner && t.on.failure == cut {
			return
		}
		if t.announcesOutage() && t.Has(plan.RestartsAPIServer|plan.RestartsMember) {
			return
		}
		t.require(!quorum || t.etcd.Leader != nil, "%s took the quorum away", t.Key())
		if t.Action == plan.SetEtcdServers && len(apiServers) == 1 &&
			apiServers[0] == t.on { // The plan warns of this outage.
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
	if t.Action != plan.RemoveMember && t.Action != plan.PromoteLearner {
		return
	}
	m := t.etcd.Member(t.Target.MemberIn(t.seen.Membership()).ID)
	if m == nil {
		return
	}
	t.require(t.consents[t.op.ID].members[m.ID] || t.raced(), "%s concerns a member that was not confirmed", t.Key())
	total, up := t.etcd.Voters()
	switch {
	case !t.informed():
	case t.Action == plan.PromoteLearner:
		t.require(m.Up || t.on.failure == cut &&
			t.now.Sub(t.on.failedAt) <= unnoticedCut, "%s gives a vote to a member that is down", t.Key())
	case m.Votes():
		t.require(!t.oneShot, "a repair removes a running voter")
		t.require(up-1 >= cluster.Majority(total-1), "%s would take the quorum away", t.Key())
		t.require(t.etcd.Leader != m, "%s removes the leader", t.Key())
	}
}

// raced is true when someone else added a learner at a joining host's own address after we had
// set out to. Nothing tells that one from ours, whose ID may have been lost with its reply.
func (t task) raced() bool {
	return t.on != nil && t.consents[t.op.ID].attempted[t.on]
}

// checkSurvivors is for the steps that only go forward. Undoing must be possible on an unhealthy cluster.
func (t task) checkSurvivors() {
	if !slices.Contains([]plan.Action{plan.DrainNode, plan.SetEtcdServers, plan.AddLearner, plan.SetReplicas,
		plan.SetRolloutAfter, plan.DeleteMachine, plan.Remediate}, t.Action) {
		return
	}
	for _, h := range t.consents[t.op.ID].staying {
		t.require(h.failure == "" ||
			h == t.on, "%s is taken while %s, which is to stay, has a fault: %s", t.Key(), h.name, h.failure)
	}
}

func (t task) checkTraffic() {
	switch t.Action {
	case plan.PromoteBackend:
		t.require(t.ready(t.on), "%s gives the balancer an apiserver that is not ready", t.Key())
	case plan.EnableBackend:
		if t.on.machine != nil && !t.oneShot { // A run that stops puts back what it has disabled, ready or not.
			return
		}
		b := t.backendOf(t.on)
		t.require(t.ready(t.on) || len(t.pool.backends) == 0 ||
			b != nil && b.Health == cluster.Failed, "%s enables a slot that the monitor does not hold down", t.Key())
	case plan.SetReplicas:
		stays := t.consents[t.op.ID].staying
		t.require(t.op.LoadBalancerKind == "" || len(t.scope.Leaving) == 0 ||
			slices.ContainsFunc(stays, t.serves), "%s leaves the controller to take the last serving backend", t.Key())
	case plan.StopAPIServer, plan.SetEtcdServers:
		t.require(t.op.LoadBalancerKind == "" || !t.serves(t.on), "%s stops an apiserver that gets requests", t.Key())
	}
}

func (t task) checkHostChange() {
	if t.Action != plan.Reset && t.Action != plan.UninstallEtcd && t.Action != plan.MoveStaleFiles {
		return
	}
	t.require(t.consents[t.op.ID].machines[t.on.machineID], "%s wipes a machine that was not confirmed", t.Key())
	if !t.external || t.scope.OfEtcd {
		t.require(t.etcd.Member(t.on.runsAs) == nil, "%s wipes a host whose member is in the cluster", t.Key())
	}
}

func (w *world) checkVictim(victim *host) {
	if w.edited(editedReplicas | editedMarks) {
		return
	}
	w.require(w.latest.machines[victim.machineID],
		"the controller was left to take %s, which was not confirmed", victim.name)
	for _, h := range w.latest.unhealthy {
		w.require(h == victim ||
			h.machine == nil, "the controller was left to take %s before %s, which is unhealthy", victim.name, h.name)
	}
}

// excused reports whether a refusal can be true. A host that was confirmed as unhealthy is no reason to stop midway.
func (w *world) excused(midway bool) bool {
	if w.edits != 0 || !w.apiUp() || w.abortLeftNoStandby() {
		return true
	}
	if !midway && slices.ContainsFunc(w.command.remove,
		func(name string) bool { return !w.kind.counts(w, w.host(name)) }) {
		return true
	}
	return slices.ContainsFunc(w.hosts, func(h *host) bool {
		switch {
		case h.failure == "":
			return false
		case !midway:
			return w.inUse(h) || h.writtenOff && w.plane == nil
		case slices.Contains(w.latest.unhealthy, h):
			return false
		case w.plane != nil: // A Node that the controller has left is ours to delete.
			return h.machine != nil
		}
		return w.inUse(h) || w.latest.machines[h.machineID]
	})
}

// strays is true when an operation may have ended with nobody to keep the balancer in sync, as it then says.
func (w *world) strays() bool { return w.abandoned && w.plane != nil }

// requireInSync is for an operation that has succeeded.
func (w *world) requireInSync() {
	w.requireClientsInSync()
	for _, h := range w.hosts {
		// Only a monitor keeps requests from a slot that has no host.
		// After an abort nobody deletes a Node that the controller has left, and a sync keeps its backend.
		orphan := w.strays() && h.node != nil
		w.require(h.joined || !w.enabled(h) || w.pool.monitored || !w.apiUp() || orphan,
			"the backend of %s is left", h.name)
		if w.kind.name != "ScaleEtcd" || h.failure == off {
			continue
		}
		member := w.memberOn(h) != nil
		w.require(slices.Contains(w.kubeadmServers, h.clientURL()) == member,
			"kubeadm's configuration is wrong about %s", h.name)
		for _, node := range w.hostsWhere(w.ready) {
			w.require(node.writtenOff || node.passedOver ||
				slices.Contains(node.servers, h.clientURL()) == member,
				"the apiserver on %s is wrong about %s", node.name, h.name)
		}
	}
}

func (w *world) requireNoTraces() {
	w.require(w.record == nil && !w.locked(), "the record or the lock is left")
	for _, h := range w.hosts {
		trace := w.traceOn(h)
		if trace != "" {
			w.require(false, "%s is left with %s", h.name, trace)
		}
	}
}

func (w *world) traceOn(h *host) string {
	switch {
	case h.machine != nil && (h.machine.HasPreDrainHook || h.machine.HasPreTerminateHook):
		return "a hook"
	// Marks stay while the controller has Machines to remove. After an abort, whoever has raised replicas or had
	// another Machine taken inherits them.
	case h.machine != nil && h.machine.MarkedByUs && !h.machine.Deleting &&
		(!w.abandoned || !w.edited(editedReplicas|editedMarks)):
		return "a mark"
	case h.machine != nil && h.machine.SkipsDrain && !h.machine.Deleting:
		return "the annotation that skips its drain"
	case h.writtenOff || h.failure != "" || h.machine != nil && h.machine.Deleting:
		return ""
	}
	return w.traceOnHealthy(h)
}

func (w *world) traceOnHealthy(h *host) string {
	m := w.memberOn(h)
	switch {
	case h.token:
		return "a token"
	case m != nil && m.Learner && w.plane == nil && w.latest != nil && w.latest.members[m.ID]:
		return "a learner"
	case w.vipTraceOn(h) != "":
		return w.vipTraceOn(h)
	case h.diverted && !h.awaitsSync:
		return "its clients diverted"
	case h.stopped:
		return "its apiserver stopped"
	case h.node != nil && (h.node.cordoned || h.node.drained && !h.node.drainedByUser):
		return "a cordon or a drain"
	case h.joined != (h.node != nil) && w.plane == nil, h.installed && m == nil:
		return "half a role"
	case w.pool != nil && w.ready(h) && !w.enabled(h) && !h.awaitsSync && (h.node == nil || !h.node.drainedByUser) &&
		(w.plane == nil || !w.edited(editedReplicas|editedMarks)):
		return "no place in the balancer"
	}
	return ""
}
