package sim

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// addClients gives some clusters two workers with lists of apiservers, and makes some hosts workers too.
// It goes by the hosts' ages, which are random already, and so draws no number that other kinds of seed would miss.
func (w *world) addClients() {
	if w.hosts[0].created.Hour()%2 == 0 {
		return
	}
	nodes := w.hostsWhere(func(h *host) bool { return h.joined })
	w.clients = [][]*host{nodes, slices.Clone(nodes)}
	for _, h := range w.hosts {
		h.worker = h.forNodes && !h.staleFiles && h.created.Hour()%3 == 0
	}
}

// changeClients lets a fault strike between one worker and the next.
func (t task) changeClients() error {
	if !t.apiInReach() {
		return errUnreachable
	}
	p := t.Params.(plan.ClientsParams)
	for i := range t.clients {
		for _, target := range p.Serving {
			h := t.host(target.Name)
			if !slices.Contains(t.clients[i], h) {
				t.require(!t.informed() || t.ready(h), "%s lists %s, which is not ready", t.Key(), h.name)
				t.clients[i] = append(t.clients[i], h)
			}
		}
		t.clients[i] = slices.DeleteFunc(t.clients[i], func(h *host) bool { return plan.Includes(p.Removed, h.name) })
		t.require(!t.informed() || slices.ContainsFunc(t.clients[i], t.ready), "%s cuts a worker off", t.Key())
		err := t.hazard(withinStep)
		if err != nil {
			return err
		}
	}
	return nil
}

func (t task) checkClients() {
	if t.Target == nil {
		return
	}
	endsPods := t.Action == plan.DrainNode || t.Action == plan.DeleteNode || t.Action == plan.MoveStaleFiles
	converts := t.Target.Worker && t.scope.Find(t.Target.Name) != nil
	t.require(!converts || !endsPods, "%s is taken on a worker that is to keep its pods", t.Key())
	if t.Action != plan.StopAPIServer || !plan.Includes(t.scope.Leaving, t.Target.Name) {
		return
	}
	for _, listed := range t.clients {
		hasOther := slices.ContainsFunc(listed, func(h *host) bool { return h != t.on && h.joined })
		t.require(hasOther || t.edited(editedHosts), "%s stops the last apiserver that a worker lists", t.Key())
	}
}

// requireClientsInSync excuses an abort, after which a node may have joined or left with no step for the clients.
func (w *world) requireClientsInSync() {
	for _, listed := range w.clients {
		for _, h := range w.hosts {
			inSync := slices.Contains(listed, h) == (h.node != nil)
			w.require(inSync || w.abandoned, "a worker's list is wrong about %s", h.name)
		}
	}
}
