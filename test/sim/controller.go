package sim

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func (w *world) machines() []*host {
	return w.hostsWhere(func(h *host) bool { return h.machine != nil })
}

func (w *world) giveMachine(h *host) {
	h.machine = &cluster.Machine{Name: h.name, UID: w.unique("machine-"), Phase: "Running"}
}

// reconcile is one move of the KubeadmControlPlane controller.
func (w *world) reconcile() {
	all := w.machines()
	deleting := w.hostWhere(func(h *host) bool { return h.machine != nil && h.machine.Deleting })
	remediating := w.hostWhere(func(h *host) bool { return h.machine != nil && h.machine.Remediating })
	switch {
	case deleting != nil:
		w.tearDown(deleting)
	case remediating != nil:
		remediating.machine.Deleting = true
		w.changes++
	case len(all) > w.plane.Replicas:
		w.chooseVictim(all)
	case (len(all) < w.plane.Replicas || len(w.outdated()) > 0) && w.preflight(nil):
		h := w.addHost("cp")
		w.logf("the controller creates %s", h.name)
		w.giveMachine(h)
		h.created, h.join.stage = w.now, 1
		if w.addsBackends { // The provider reaches the balancer even when we do not.
			added := cluster.Backend{Name: h.name, Address: h.address, Port: apiPort, Enabled: true}
			w.pool.backends = append(w.pool.backends, &backend{Backend: added})
		}
		w.changes++
	}
}

// preflight takes a member that is cut off for healthy, as the real controller can.
func (w *world) preflight(victim *host) bool {
	return w.apiUp() && !slices.ContainsFunc(w.hosts, func(h *host) bool {
		return h != victim && w.inUse(h) && (h.join.stage > 0 || h.node == nil || h.failure != "" && h.failure != cut)
	})
}

// chooseVictim chooses at random among the marked, since the real order rests on failure domains.
func (w *world) chooseVictim(all []*host) {
	marked := w.hostsWhere(func(h *host) bool { return h.machine != nil && h.machine.MarkedForDeletion })
	outdated := w.outdated()
	if len(marked) > 0 {
		all = marked
	} else if len(outdated) > 0 {
		all = outdated
	}
	victim := pick(w, all)
	if !w.preflight(victim) {
		return
	}
	w.logf("the controller takes %s", victim.name)
	w.checkVictim(victim)
	victim.machine.Deleting = true
	w.changes++
}

func (w *world) tearDown(h *host) {
	if h.machine.HasPreDrainHook || h.machine.HasPreTerminateHook {
		return
	}
	w.changes++
	m := w.memberOn(h)
	if m != nil {
		_ = w.etcd.Remove(m.ID, w.now) // The next move tries again.
	} else {
		w.logf("%s is gone", h.name)
		h.wipe()
		h.machine, h.runsAs, h.failure, h.recoversAt = nil, 0, off, never()
		if !w.oneIn(6) { // It tries only briefly to delete the Node, and then stalls on it.
			h.node = nil
		}
	}
	w.settle()
}

// controllerStalled is true while the controller has been told to remove Machines, and cannot.
func (w *world) controllerStalled() bool {
	return w.plane != nil && len(w.machines()) > w.plane.Replicas
}
