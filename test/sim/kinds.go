package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scaleetcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scalenodes"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// kind is a kind of operation, with the clusters that it applies to.
type kind struct {
	name plan.Kind
	// build makes the cluster and the command.
	build func(*world)
	// counts is true of the hosts whose number the command sets.
	counts func(*world, *host) bool
}

func kinds() []kind {
	isNode := func(_ *world, h *host) bool { return h.node != nil || h.machine != nil }
	return slices.Concat(maintenanceKinds(), []kind{
		{"ScaleNodes", (*world).buildKubeadm, isNode},
		{"ScaleEtcd", (*world).buildExternalEtcd, func(w *world, h *host) bool { return w.memberOn(h) != nil }},
		{"ScaleMachines", (*world).buildClusterAPI, isNode},
		{"ReplaceMachines", (*world).buildRollout, isNode},
	})
}

func (w *world) buildKubeadm() {
	members := 0
	if w.oneIn(4) {
		members = pick(w, []int{1, 3})
	}
	w.populate(pick(w, []int{1, 1, 2, 3, 3, 4, 5}), members)
	w.addSpares(func(h *host) { h.forNodes = true })
	w.addClients()
	r := scale.Request{Replicas: 1 + w.random.IntN(5), AllowEven: true, ConvertWorkers: true}
	w.request(r, func(s *cluster.Snapshot, d scale.Decision) (*plan.Operation, error) {
		options := scalenodes.Options{SaveSnapshot: true, DrainTimeout: 2 * time.Minute}
		options.Clients.Needed = len(w.clients) > 0
		return scalenodes.New(s, d, w.inspect(scalenodes.Bind(s, d), false), nil, options), nil
	})
}

func (w *world) buildExternalEtcd() {
	w.populate(1+w.random.IntN(3), pick(w, []int{1, 2, 3, 3, 5}))
	w.addSpares(func(h *host) { h.forEtcd = true })
	h := w.hosts[0]
	if w.oneIn(4) { // A node may be a spare for etcd, and may list one member only.
		h.forEtcd, h.servers = true, h.servers[len(h.servers)-1:]
	}
	r := scale.Request{Replicas: 1 + w.random.IntN(5), ExternalEtcd: true}
	w.request(r, func(s *cluster.Snapshot, d scale.Decision) (*plan.Operation, error) {
		targets := w.inspect(scaleetcd.Bind(s, d), true)
		var urls []string
		for _, t := range targets.Joining {
			urls = append(urls, w.host(t.Name).clientURL())
		}
		return scaleetcd.New(s, d, targets, urls, scaleetcd.Options{SaveSnapshot: true}, health.Options{})
	})
}

func (w *world) makePlane() {
	w.plane = &cluster.ControlPlane{
		Name: "plane", Replicas: pick(w, []int{1, 3, 3, 5}), Field: cluster.Field{UID: "plane", Path: "spec.replicas"},
	}
	w.populate(w.plane.Replicas, 0)
	w.addsBackends = w.pool != nil && w.pool.monitored && w.oneIn(2)
	for _, h := range w.hosts {
		w.giveMachine(h)
	}
}

func (w *world) buildClusterAPI() {
	w.makePlane()
	r := scale.Request{Replicas: pick(w, []int{1, 1, 3, 5})}
	w.request(r, func(s *cluster.Snapshot, d scale.Decision) (*plan.Operation, error) {
		return machines.Scale(s, d, false)
	})
}

// populate makes a healthy cluster. With no members of its own, etcd is stacked.
func (w *world) populate(nodes, members int) {
	w.external = members > 0
	if !w.oneIn(3) {
		w.pool = &pool{monitored: !w.oneIn(5)}
	}
	for range nodes {
		h := w.addHost("cp")
		h.forNodes, h.keys, h.joined = true, true, true
		w.register(h)
		if !w.external {
			h.runsAs = w.etcd.Found(h.peerURL()).ID
		}
		if w.pool != nil { // A backend under another name is a slot, which outlives its host.
			_ = w.setBackend(h, pick(w, []string{h.name, h.name, w.unique("slot")}), lb.Up)
		}
	}
	shared := w.oneIn(2)
	for i := range members {
		h := w.hosts[min(i, nodes-1)]
		if !shared || i >= nodes {
			h = w.addHost("e")
		}
		h.forEtcd, h.installed, h.runsAs = true, true, w.etcd.Found(h.peerURL()).ID
		w.kubeadmServers = append(w.kubeadmServers, h.clientURL())
	}
	for _, h := range w.hosts[:nodes] {
		h.servers = w.kubeadmServers
	}
	w.etcd.Leader = pick(w, w.etcd.Members)
	w.addVirtualIP()
}

func (w *world) addSpares(group func(*host)) {
	for range 5 {
		h := w.addHost("spare")
		group(h)
		h.staleFiles = w.oneIn(5)
		if h.forNodes && w.pool != nil && w.pool.monitored && w.oneIn(4) {
			_ = w.setBackend(h, h.name, lb.Up)
		}
	}
}

// inspect stands in for internal/preflight.
func (w *world) inspect(targets plan.Targets, ofEtcd bool) plan.Targets {
	for i := range targets.Joining {
		t := &targets.Joining[i]
		if w.host(t.Name).staleFiles || ofEtcd && w.host(t.Name).installed {
			t.StaleFiles = []string{"/var/lib/etcd"}
		}
		if !ofEtcd && w.oneIn(4) {
			t.MissingImages = []string{"pause"}
		}
	}
	return targets
}

func (w *world) counted() []*host {
	return w.hostsWhere(func(h *host) bool { return w.kind.counts(w, h) })
}

// request completes a request that a healthy cluster would grant, and may make a host unhealthy for good.
func (w *world) request(r scale.Request, bind func(*cluster.Snapshot, scale.Decision) (*plan.Operation, error)) {
	hosts := w.counted()
	chosen := pick(w, hosts)
	if w.oneIn(3) {
		w.fail(chosen, pick(w, w.failuresOf(chosen)), never())
	}
	h := pick(w, w.hosts)
	if w.oneIn(6) && w.enabled(h) && h.node != nil && len(w.hostsWhere(w.serves)) > 1 {
		// Someone has run cp-lb drain, and forgotten it.
		_ = w.setBackend(h, h.name, lb.Down)
		h.editNode(func(n *node) { n.drained, n.drainedByUser = true, true })
		h.cached = h.node
	}
	r.PreferUnhealthy = w.oneIn(2)
	if w.oneIn(2) && (w.plane == nil || r.Replicas < len(hosts)) {
		r.Remove = []string{chosen.name}
	}
	w.target = r.Replicas
	w.command = command{
		words:  fmt.Sprintf("scale %d --remove=%v --prefer-unhealthy=%t", r.Replicas, r.Remove, r.PreferUnhealthy),
		remove: r.Remove,
	}
	w.command.decide = func(s *cluster.Snapshot) (*plan.Operation, error) {
		decision, err := scale.Decide(s, r, health.Options{})
		if err != nil {
			return nil, err
		}
		if decision.Empty() && !r.ExternalEtcd {
			return nil, plan.NothingToDo("it has that size")
		}
		return bind(s, decision)
	}
}

// missed says how the cluster differs from what the command asks for.
func (w *world) missed() string {
	hosts := w.counted()
	switch {
	case w.upgrading != nil:
		return w.upgradeMissed()
	case w.maintenance != nil:
		return w.maintenanceMissed()
	case len(hosts) != w.target:
		return fmt.Sprintf("there are %d hosts", len(hosts))
	case w.plane != nil && w.plane.Replicas != w.target:
		return fmt.Sprintf("the field holds %d", w.plane.Replicas)
	case !w.external && len(w.etcd.Members) != w.target:
		return fmt.Sprintf("etcd has %d members", len(w.etcd.Members))
	case slices.ContainsFunc(hosts, func(h *host) bool { return slices.Contains(w.command.remove, h.name) }):
		return "the named host is still there"
	}
	return ""
}
