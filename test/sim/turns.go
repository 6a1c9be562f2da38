package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// This file models the steps that every operation made of turns has, and holds them to their promises.

// turnState is what turns have done to a host.
type turnState struct {
	// pinned is true if a worker knows only this node, and diverted while that worker uses the others.
	pinned, diverted bool
	// etcdBackAt is when its restarted member runs again.
	etcdBackAt time.Time
}

// takeTurnStep reports whether the action is one of a turn's.
func (t task) takeTurnStep() (isTurnStep bool, err error) {
	switch t.Action {
	case plan.EndTurn:
	case plan.DivertClients, plan.ReturnClients, plan.VerifyNode:
		if !t.apiInReach() {
			return true, errUnreachable
		}
		t.require(t.Action != plan.ReturnClients || t.ready(t.on) || !t.informed(),
			"%s gives the clients an apiserver that is not ready", t.Key())
		if t.Action != plan.VerifyNode {
			t.on.diverted = t.Action == plan.DivertClients
		}
	default:
		return false, nil
	}
	return true, nil
}

// announcesOutage reports whether the plan has said that the API will be down.
func (t task) announcesOutage() bool {
	return slices.ContainsFunc(t.op.Notes, func(note string) bool { return strings.Contains(note, "the API is down") })
}

// checkInterruption judges the moment at which a step ends a host's apiserver, its member, or both.
func (t task) checkInterruption() {
	h := t.on
	if !t.informed() || h.failure != "" {
		return
	}
	total, up := t.etcd.Voters()
	member := t.Has(plan.RestartsMember) && t.votes(h)
	if member && total >= 3 {
		t.require(up-1 >= cluster.Majority(total), "%s would take the quorum away", t.Key())
		t.require(t.etcd.Leader == nil || t.etcd.Leader.ID != h.runsAs, "%s restarts the leader", t.Key())
	}
	if t.announcesOutage() {
		return
	}
	t.require(!member || total >= 3, "%s takes the quorum away unannounced", t.Key())
	if !t.ready(h) || !t.Has(plan.RestartsAPIServer) && (t.external || !member) {
		return
	}
	t.require(!t.Has(plan.RestartsHost|plan.RestartsMember), "%s cuts the requests of a running apiserver", t.Key())
	t.require(len(t.hostsWhere(t.ready)) > 1, "%s ends the last apiserver", t.Key())
	t.require(t.op.LoadBalancerKind == "" || !t.serves(h), "%s ends an apiserver that gets requests", t.Key())
	t.require(!h.pinned || h.diverted, "%s cuts a worker off", t.Key())
}

// interrupt ends what the step's effects name for a while, and waits as the real actions do.
func (t task) interrupt() {
	const length = 10 * time.Second
	if t.Has(plan.RestartsMember) {
		t.on.etcdBackAt = t.now.Add(length)
	}
	if t.Has(plan.RestartsAPIServer) {
		t.on.readyAt = t.now.Add(length)
	}
	t.settle()
	for range 10 {
		if !t.apiUp() && t.announcesOutage() {
			t.spend(length)
		}
	}
}
