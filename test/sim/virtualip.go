package sim

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// virtualIP is an address that keepalived, or kube-vip's static pod, moves between the nodes.
type virtualIP struct {
	manager          string
	proxied, unicast bool
	// holder is nil while no host can hold it.
	holder *host
}

// managerState is what has been done to a host's keepalived or kube-vip.
type managerState int

const (
	// noManager is also the state of a kube-vip that runs whenever its node's static pods do.
	noManager managerState = iota
	managerStarted
	managerReleased
)

func (w *world) addVirtualIP() {
	if w.plane != nil || !w.oneIn(3) {
		return
	}
	nodes := w.hostsWhere(func(h *host) bool { return h.joined })
	w.vip = &virtualIP{manager: cluster.KubeVIP, holder: pick(w, nodes)}
	if w.oneIn(3) {
		return
	}
	w.vip.manager = cluster.Keepalived
	w.vip.proxied = w.oneIn(2)
	w.vip.unicast = w.oneIn(2)
	for _, h := range nodes {
		h.manager = managerStarted
	}
}

func (w *world) managerRuns(h *host) bool {
	if w.vip.manager == cluster.KubeVIP {
		return h.failure != off && h.joined && !h.stopped && h.manager != managerReleased
	}
	return h.failure != off && h.manager == managerStarted
}

func (w *world) servesVIP(h *host) bool {
	return h != nil && (w.vip.proxied && h.joined || w.ready(h))
}

// electHolder gives a free address to the worst host that could win it.
func (w *world) electHolder() {
	if w.vip == nil {
		return
	}
	able := w.hostsWhere(func(h *host) bool {
		return w.managerRuns(h) && (w.vip.manager == cluster.Keepalived || w.ready(h))
	})
	if slices.Contains(able, w.vip.holder) {
		return
	}
	w.vip.holder = nil
	for _, h := range able {
		if w.vip.holder == nil || !w.servesVIP(h) {
			w.vip.holder = h
		}
	}
}

func (w *world) observeVirtualIP() *cluster.VirtualIP {
	if w.vip == nil {
		return nil
	}
	v := &cluster.VirtualIP{Manager: w.vip.manager, Address: "10.0.1.1", Port: apiPort, Proxied: w.vip.proxied}
	runsAs := cluster.AsService
	if v.Manager == cluster.KubeVIP {
		runsAs = cluster.AsStaticPod
	}
	for _, h := range w.hostsWhere(w.overSSH) {
		if h == w.vip.holder {
			v.Holders = append(v.Holders, h.name)
		}
		if h.manager != noManager || v.Manager == cluster.KubeVIP && h.joined {
			v.Candidates = append(v.Candidates, cluster.VIPCandidate{
				Host:      h.name,
				RunsAs:    runsAs,
				Running:   w.managerRuns(h),
				Listening: h.joined,
				Released:  h.manager == managerReleased,
				Unicast:   w.vip.unicast,
			})
		}
	}
	if len(v.Candidates) == 0 {
		return nil
	}
	return v
}

func (t task) changeManager() error {
	h := t.on
	switch {
	case t.Action == plan.RemoveVIPPeer:
	case !t.overSSH(h), t.Target.MachineID != h.machineID:
		return errUnreachable
	case t.Action == plan.MoveVIP, t.Action == plan.StopStandby:
		return t.releaseManager()
	case t.Action == plan.RemoveVIP, t.vip.manager == cluster.KubeVIP:
		h.manager = noManager
	default:
		t.require(t.Action == plan.ResumeVIP || t.ready(h) || !t.informed(), "%s comes before it is ready", t.Key())
		h.manager = managerStarted
	}
	return nil
}

// releaseManager starts the manager again if no other host takes over, as the host's script does.
func (t task) releaseManager() error {
	before, held := t.on.manager, t.vip.holder == t.on
	t.on.manager = managerReleased
	t.electHolder()
	if held && t.vip.holder == nil {
		t.require(!t.informed(), "%s leaves the virtual IP to nobody", t.Key())
		t.on.manager = before
		return retry.Permanentf("no other host took it over")
	}
	return nil
}

// watchVirtualIP returns the check of what a step that is about to be taken does to the virtual IP.
func (t task) watchVirtualIP() (after func()) {
	if t.vip == nil {
		return func() {}
	}
	holder, served := t.vip.holder, t.servesVIP(t.vip.holder)
	return func() {
		// A node that has only half joined is rolled back whatever it holds.
		if !t.informed() || !served || holder != t.on || plan.Includes(t.scope.Joining, holder.name) {
			return
		}
		othersRun := slices.ContainsFunc(t.hosts, func(h *host) bool { return h != holder && t.managerRuns(h) })
		restarts := t.Has(plan.RestartsAPIServer | plan.RestartsMember)
		if restarts && (!othersRun || t.announcesOutage()) { // The plan warns of this outage.
			return
		}
		t.require(t.servesVIP(t.vip.holder), "%s took the API away from the virtual IP", t.Key())
		t.require(t.vip.holder == holder || t.Action == plan.MoveVIP, "%s moved the virtual IP", t.Key())
	}
}

func (w *world) lacksStandby(h *host) bool {
	return w.vip != nil && w.vip.manager == cluster.Keepalived && h.node != nil && h.manager == noManager
}

// abortLeftNoStandby is true if a node's join was aborted before it got keepalived, as the abort then says.
func (w *world) abortLeftNoStandby() bool {
	return w.abandoned && slices.ContainsFunc(w.hosts, w.lacksStandby)
}

func (w *world) vipTraceOn(h *host) string {
	switch {
	case h.manager == managerReleased && !h.missedByAbort: // cp-health then has the command that starts it.
		return "the manager of the virtual IP stopped"
	case h.manager == managerStarted && !h.joined:
		return "keepalived, although it has left"
	case w.lacksStandby(h) && !w.abandoned && w.edits == 0:
		return "no keepalived"
	}
	return ""
}
