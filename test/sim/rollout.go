package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// buildRollout names the oldest Machine, or any that is unhealthy for good.
func (w *world) buildRollout() {
	w.makePlane()
	for i, h := range w.hosts {
		h.created = w.now.Add(-time.Duration(100-i) * time.Hour)
	}
	victim := w.hosts[0]
	w.remediates = w.oneIn(2)
	if w.oneIn(3) {
		victim = pick(w, w.hosts)
		w.fail(victim, pick(w, w.failuresOf(victim)), never())
	}
	w.target = w.plane.Replicas
	decide := func(s *cluster.Snapshot) (*plan.Operation, error) {
		all := []rollout.ClusterMachines{rollout.MachinesOf(s, "", health.Options{})}
		for _, v := range rollout.Decide(all, rollout.Policy{Nodes: []string{victim.name}}, s.Time) {
			if v.Selected() {
				return machines.Replace(s, []rollout.Verdict{v}), nil
			}
			if v.Machine == victim.name {
				return nil, errors.New(v.Reason)
			}
		}
		if w.missed() != "" {
			return nil, errors.New("no machine has that name")
		}
		return nil, plan.NothingToDo("it is gone")
	}
	w.command = command{words: "rollout --node " + victim.name, remove: []string{victim.name}, decide: decide}
}

func (w *world) outdated() []*host {
	return w.hostsWhere(func(h *host) bool { return h.machine != nil && h.created.Before(w.rolloutAfter) })
}

func (w *world) group() cluster.Group {
	group := cluster.Group{
		Kind: cluster.KindControlPlane, UID: "plane", Replicas: w.plane.Replicas,
		Rollout: &cluster.Rollout{After: w.rolloutAfter},
	}
	if len(w.outdated()) > 0 {
		group.Obstacle = cluster.Obstacle{Message: "a rollout is under way"}
	}
	for _, h := range w.machines() {
		m := *h.machine
		m.Node, m.Created, m.Remediable = h.name, h.created, w.remediates
		group.Machines = append(group.Machines, m)
	}
	slices.SortStableFunc(group.Machines, func(a, b cluster.Machine) int { return a.Created.Compare(b.Created) })
	return group
}

func (t task) replace() error {
	if t.Action == plan.SetRolloutAfter {
		t.rolloutAfter = t.Params.(plan.RolloutParams).After
		return nil
	}
	m := t.on.machine
	switch {
	case m == nil && t.Action == plan.DeleteMachine:
	case m == nil:
		return retry.Permanentf("no such Machine")
	case t.Action == plan.SkipDrain, t.Action == plan.RestoreDrain:
		m.SkipsDrain = t.Action == plan.SkipDrain
	case t.Action == plan.CancelRemediation:
		m.Remediating = false
	default: // Before v1.13 the controller carries a deletion out, whatever it costs.
		others := t.hostsWhere(func(h *host) bool { return h != t.on && t.votes(h) })
		t.require(!t.informed() ||
			len(others) >= cluster.Majority(len(t.machines())-1), "%s would take the quorum away", t.Key())
		t.checkVictim(t.on)
		m.Remediating, m.Deleting = t.Action == plan.Remediate, t.Action == plan.DeleteMachine
	}
	return nil
}
