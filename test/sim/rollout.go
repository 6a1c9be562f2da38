package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// buildRollout names the oldest Machine, or any that is sick for good.
func (w *world) buildRollout() {
	w.makePlane()
	for i, h := range w.hosts {
		h.born = w.now.Add(-time.Duration(100-i) * time.Hour)
	}
	victim := w.hosts[0]
	if w.remediates = w.oneIn(2); w.oneIn(3) {
		victim = pick(w, w.hosts)
		w.afflict(victim, pick(w, w.ailmentsOf(victim)), never())
	}
	w.target = w.plane.Replicas
	w.command = command{words: "rollout --node " + victim.name, remove: []string{victim.name}, decide: func(s *cluster.Snapshot) (*plan.Intent, error) {
		for _, v := range rollout.Decide([]rollout.ClusterMachines{rollout.MachinesOf(s, "", health.Options{})}, rollout.Policy{Nodes: []string{victim.name}}, s.Time) {
			if v.Selected() {
				return plan.ReplaceMachinesIntent(s, []rollout.Verdict{v}), nil
			} else if v.Machine == victim.name {
				return nil, errors.New(v.Reason)
			}
		}
		if w.missed() != "" {
			return nil, errors.New("no machine has that name")
		}
		return nil, nil
	}}
}

func (w *world) outdated() []*host {
	return w.hostsWhere(func(h *host) bool { return h.machine != nil && h.born.Before(w.rolloutAfter) })
}

func (w *world) group() cluster.Group {
	group := cluster.Group{Kind: cluster.KindControlPlane, UID: "plane", Replicas: w.plane.Replicas, Rollout: &cluster.Rollout{After: w.rolloutAfter}}
	if len(w.outdated()) > 0 {
		group.Obstacle = cluster.Obstacle{Message: "a rollout is under way"}
	}
	for _, h := range w.machines() {
		m := *h.machine
		m.Node, m.Created, m.Remediable = h.name, h.born, w.remediates
		group.Machines = append(group.Machines, m)
	}
	slices.SortStableFunc(group.Machines, func(a, b cluster.Machine) int { return a.Created.Compare(b.Created) })
	return group
}

func (t task) replace() error {
	if t.Action == plan.SetRollout {
		t.rolloutAfter = t.intent.After
		return nil
	}
	switch m := t.on.machine; {
	case m == nil && t.Action == plan.DeleteMachine:
	case m == nil:
		return apply.Final{Err: errors.New("no such Machine")}
	case t.Action == plan.SkipDrain, t.Action == plan.KeepDrain:
		m.SkipsDrain = t.Action == plan.SkipDrain
	case t.Action == plan.Reprieve:
		m.Remediating = false
	default: // Before v1.13 the controller carries a deletion out, whatever it costs.
		others := t.hostsWhere(func(h *host) bool { return h != t.on && t.votes(h) })
		t.require(!t.informed() || len(others) >= cluster.Majority(len(t.machines())-1), "%s would take the quorum away", t.Key())
		t.checkVictim(t.on)
		m.Remediating, m.Deleting = t.Action == plan.Remediate, t.Action == plan.DeleteMachine
	}
	return nil
}
