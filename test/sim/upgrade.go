package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	oldKubernetes, newKubernetes = "v1.33.4", "v1.34.3"
	oldEtcd, newEtcd             = "3.5.32", "3.6.5"
)

// upgrading is an upgrade, with the versions that it has yet to change.
type upgrading struct {
	request upgrade.Request
	options upgrade.Options
	// versions holds those of the hosts and of the workers.
	versions map[string]*versions
	workers  []*worker
	// configured is the version in kubeadm-config, and proxy that of kube-proxy.
	configured, proxy string
	// Until brokenUntil, the new apiserver does not start. canaries holds the first host of each operation to try it.
	brokenUntil time.Time
	canaries    map[string]string
	// prepared holds OPERATION/ACTION for the steps that must precede any change.
	prepared map[string]bool
}

type versions struct {
	plane, etcd, kubelet string
	// remoteKubelet is true if the kubelet goes through the endpoint, and so reaches every apiserver.
	remoteKubelet bool
}

func upgradeKinds() []kind {
	return []kind{
		{"UpgradeNodes", (*world).buildUpgrade, (*world).inUse},
		{"UpgradeMachines", (*world).buildMachineUpgrade, func(_ *world, h *host) bool { return h.machine != nil }},
	}
}

func (w *world) buildUpgrade() {
	members := 0
	if w.oneIn(4) {
		members = pick(w, []int{1, 3})
	}
	w.populate(pick(w, []int{1, 2, 3, 3, 3, 5}), members)
	w.hosts[0].pinned = w.oneIn(2)
	u := &upgrading{
		request:    upgrade.Request{To: newKubernetes, FromDir: true},
		options:    upgrade.Options{Backup: true, MaxUnavailable: 1 + w.random.IntN(3)},
		configured: oldKubernetes, proxy: oldKubernetes,
		versions: map[string]*versions{}, canaries: map[string]string{}, prepared: map[string]bool{},
	}
	w.upgrading = u
	u.options.Drain.Timeout = 2 * time.Minute
	switch {
	case w.oneIn(6):
		u.request.To, u.request.Etcd = "", newEtcd
	case w.external && w.oneIn(2):
		u.request.Etcd = newEtcd
	}
	for _, h := range w.hosts {
		v := &versions{plane: oldKubernetes, etcd: oldEtcd, kubelet: oldKubernetes, remoteKubelet: w.oneIn(3)}
		if u.request.To != "" && h.joined && w.oneIn(6) { // Somebody has begun by hand.
			v.plane, u.configured = newKubernetes, newKubernetes
		}
		u.versions[h.name] = v
	}
	for i := range w.random.IntN(5) {
		cordoned := w.oneIn(4)
		n := &worker{name: fmt.Sprint("w", i), wasCordoned: cordoned, cordoned: cordoned}
		u.workers = append(u.workers, n)
		u.versions[n.name] = &versions{kubelet: pick(w, []string{oldKubernetes, "v1.31.0"}), remoteKubelet: true}
	}
	if w.oneIn(4) {
		u.brokenUntil = w.now.Add(24 * time.Hour)
	}
	w.command = command{words: fmt.Sprintf("upgrade %s %s", u.request.To, u.request.Etcd), decide: w.decideUpgrade}
}

// buildMachineUpgrade has the controller model's rollout stand for that of a new version.
func (w *world) buildMachineUpgrade() {
	w.makePlane()
	w.target = w.plane.Replicas
	w.command = command{words: "upgrade " + newKubernetes}
	for i, h := range w.hosts {
		h.created = w.now.Add(-time.Duration(100-i) * time.Hour)
		w.command.remove = append(w.command.remove, h.name)
	}
	w.command.decide = func(s *cluster.Snapshot) (*plan.Operation, error) {
		owner := cluster.VersionOwner{Field: cluster.Field{Kind: cluster.KindControlPlane, UID: "plane"}}
		if !w.rolloutAfter.IsZero() {
			owner.Version = newKubernetes
		}
		request := machines.UpgradeRequest{To: newKubernetes, Backup: true}
		return machines.Upgrade(s, []cluster.VersionOwner{owner}, request, health.Options{})
	}
}

// observeVersions completes a Snapshot.
func (w *world) observeVersions(s *cluster.Snapshot) {
	if w.upgrading == nil {
		return
	}
	for i := range s.Nodes {
		node := &s.Nodes[i]
		v := w.upgrading.versions[node.Name]
		node.KubeletVersion = v.kubelet
		for _, c := range []cluster.Component{node.APIServer, node.ControllerManager, node.Scheduler} {
			if c.Pod != nil {
				c.Pod.Version = v.plane
			}
		}
	}
	for i, e := range s.Etcd.Endpoints {
		if e.Answer.OK() {
			s.Etcd.Endpoints[i].Version = w.upgrading.versions[e.Host].etcd
		}
	}
}

// decideUpgrade stands in for the survey.
func (w *world) decideUpgrade(s *cluster.Snapshot) (*plan.Operation, error) {
	u := w.upgrading
	survey := upgrade.Survey{
		Configured: u.configured, Addons: []upgrade.Addon{{Name: upgrade.KubeProxy, Version: u.proxy}},
	}
	var hosts upgrade.Hosts
	add := func(name string) {
		v := u.versions[name]
		survey.Nodes = append(survey.Nodes, upgrade.NodeInfo{Name: name, Kubelet: v.kubelet, OS: "linux", Ready: true})
		survey.Hosts = append(survey.Hosts, upgrade.Host{Name: name, FreeBytes: -1})
	}
	for _, node := range s.Nodes {
		t := plan.Bind(s, node.Name)
		t.Pinned = w.host(t.Name).pinned && len(s.Nodes) > 1
		hosts.Nodes = append(hosts.Nodes, t)
		add(node.Name)
	}
	for _, n := range u.workers {
		hosts.Workers = append(hosts.Workers,
			plan.Target{Name: n.name, NodeUID: n.name, Worker: true, Cordoned: n.cordoned})
		add(n.name)
	}
	hosts.Workers = survey.Upgraded(u.request, hosts.Workers)
	for _, member := range s.Membership().Members {
		if w.external && u.request.Etcd != "" {
			hosts.Members = append(hosts.Members, plan.Bind(s, member.Host))
		}
	}
	return upgrade.New(s, survey, hosts, u.request, u.options, health.Options{})
}

// upgradeStep reports whether the step is one of an upgrade.
func (t task) upgradeStep() (isUpgrade bool, err error) {
	u := t.upgrading
	switch {
	case t.Action == plan.EditOwner:
		t.rolloutAfter = cmp.Or(t.rolloutAfter, t.now)
		return true, nil
	case u == nil || t.oneShot:
		return false, nil
	case t.Target == nil:
		return true, t.upgradeCluster()
	}
	defer t.checkSkew()
	if t.Target.Worker {
		return true, t.upgradeWorker()
	}
	handler := map[plan.Action]func() error{
		plan.UpgradeMember: t.swapMember, plan.RevertMember: t.swapMember,
		plan.InstallManifests: t.swapManifests, plan.RevertManifests: t.swapManifests,
		plan.StartAPIServer: t.startUpgraded, plan.VerifyManifests: t.verifyManifests,
		plan.RunKubeadm: t.runKubeadm, plan.UpgradeKubelet: t.swapKubelet, plan.RevertKubelet: t.swapKubelet,
		plan.UpgradeKubeletAndPods: t.swapKubelet,
	}[t.Action]
	switch {
	case handler == nil:
		return false, nil
	case !t.overSSH(t.on), t.Target.MachineID != t.on.machineID:
		return true, errUnreachable
	}
	return true, handler()
}

func (t task) upgradeCluster() error {
	switch t.Action {
	case plan.EndRound:
		t.op.Status.ForgetTurns(t.Params.([]plan.Target))
	case plan.UpgradeAddon:
		if !t.apiInReach() {
			return errUnreachable
		}
		t.upgrading.proxy = newKubernetes
		t.checkSkew()
	default:
		t.upgrading.prepared[t.op.ID+"/"+string(t.Action)] = true
	}
	return nil
}

func (t task) requirePrepared(actions ...plan.Action) {
	for _, action := range actions {
		t.require(t.upgrading.prepared[t.op.ID+"/"+string(action)], "%s comes before %s", t.Key(), action)
	}
}

func (t task) swapMember() error {
	t.requirePrepared(plan.SaveBackup)
	v := t.upgrading.versions[t.on.name]
	if t.Action == plan.RevertMember {
		t.require(!t.votes(t.on) || !t.informed() || v.etcd == oldEtcd, "%s takes back a member that works", t.Key())
		v.etcd = oldEtcd
		return nil
	}
	if v.etcd != newEtcd {
		t.checkOthersAreWell()
		t.checkInterruption()
		v.etcd = newEtcd
		t.interrupt()
	}
	return nil
}

func (t task) isBroken() bool {
	return t.upgrading.versions[t.on.name].plane == newKubernetes && t.now.Before(t.upgrading.brokenUntil)
}

func (t task) swapManifests() error {
	t.requirePrepared(plan.SaveBackup, plan.FetchPrograms, plan.FetchImages, plan.CheckUpgrade)
	u, v := t.upgrading, t.upgrading.versions[t.on.name]
	wanted := newKubernetes
	if t.Action == plan.RevertManifests {
		wanted = oldKubernetes
	}
	if v.plane == wanted {
		return nil
	}
	if t.Action == plan.InstallManifests {
		t.checkOthersAreWell()
		t.checkInterruption()
	}
	v.plane = wanted
	if t.isBroken() {
		u.canaries[t.op.ID] = cmp.Or(u.canaries[t.op.ID], t.on.name)
		t.require(u.canaries[t.op.ID] == t.on.name, "%s tries an image that has failed on another node", t.Key())
	}
	if t.on.stopped {
		return nil
	}
	t.interrupt()
	if !t.isBroken() {
		return nil
	}
	v.plane = oldKubernetes
	t.op.Status.MarkDone(plan.RevertManifests, t.on.name)
	return retry.Permanentf("it exits whenever it starts; the previous one is back")
}

func (t task) startUpgraded() error {
	wasStopped := t.on.stopped
	if err := t.changeHost(); err != nil || !wasStopped || !t.isBroken() || t.upgrading.canaries[t.op.ID] == "" {
		return err
	}
	t.on.readyAt = t.upgrading.brokenUntil
	if t.Params == nil {
		return nil
	}
	t.op.Status.MarkDone(plan.StartAPIServer, t.on.name)
	t.op.Status.MarkDone(plan.RestartFailed, t.on.name)
	return retry.Permanentf("it exits whenever it starts")
}

func (t task) verifyManifests() error {
	if t.Waiting != "" {
		return retry.InProgressError(t.Waiting)
	}
	return nil
}

func (t task) runKubeadm() error {
	if !t.apiInReach() {
		return errUnreachable
	}
	if t.Target.Name == t.Params.(plan.UpgradeParams).Lead.Name {
		t.upgrading.configured = newKubernetes
	}
	t.require(t.upgrading.configured == newKubernetes, "%s comes before kubeadm upgrade apply", t.Key())
	return nil
}

// swapKubelet never takes a kubelet back, since here every new one works.
func (t task) swapKubelet() error {
	v := t.upgrading.versions[t.Target.Name]
	if t.Action != plan.RevertKubelet && v.kubelet != newKubernetes {
		t.requirePrepared(plan.FetchPrograms, plan.CheckUpgrade)
		t.require(t.on == nil || t.on.node == nil || t.on.node.cordoned, "%s comes on a node that takes pods", t.Key())
		v.kubelet = newKubernetes
		if !t.Target.Worker { // A kubelet of another minor release restarts the static pods.
			t.checkOthersAreWell()
			t.checkInterruption()
			t.interrupt()
		}
	}
	return nil
}

func (t task) upgradeWorker() error {
	u := t.upgrading
	n := u.workers[slices.IndexFunc(u.workers, func(n *worker) bool { return n.name == t.Target.Name })]
	if t.Action != plan.EndTurn && t.Action != plan.UpgradeKubelet && !t.apiInReach() {
		return errUnreachable
	}
	switch t.Action {
	case plan.Cordon, plan.DrainNode:
		n.cordoned, n.drained = true, t.Action == plan.DrainNode
	case plan.Uncordon:
		t.require(!n.wasCordoned, "%s uncordons a node that was cordoned before", t.Key())
		n.cordoned, n.drained = false, false
	case plan.RunKubeadm:
		return t.runKubeadm()
	case plan.UpgradeKubelet:
		t.require(n.drained, "%s comes on a node that takes pods", t.Key())
		return t.swapKubelet()
	}
	out := plan.Filter(u.workers, func(n *worker) bool { return n.cordoned && !n.wasCordoned })
	t.require(len(out) <= u.options.MaxUnavailable, "%s leaves %d workers unavailable", t.Key(), len(out))
	return nil
}

// checkSkew holds the cluster to Kubernetes' version skew policy after every step.
func (t task) checkSkew() {
	u := t.upgrading
	minor := func(text string) int { return int(version.MustParseGeneric(text).Minor()) }
	for _, h := range t.hostsWhere(func(h *host) bool { return h.joined }) {
		apiServer := minor(u.versions[h.name].plane)
		t.require(minor(u.proxy) <= apiServer, "%s leaves kube-proxy ahead of the apiserver on %s", t.Key(), h.name)
		for name, v := range u.versions {
			behind := apiServer - minor(v.kubelet)
			reaches := v.remoteKubelet || name == h.name
			t.require(!reaches || 0 <= behind && behind <= 3,
				"%s leaves the kubelet of %s at %s, and the apiserver on %s at 1.%d",
				t.Key(), name, v.kubelet, h.name, apiServer)
		}
	}
}

// upgradeMissed is [world.missed] for an upgrade in place.
func (w *world) upgradeMissed() string {
	u := w.upgrading
	to := cmp.Or(u.request.To, oldKubernetes)
	etcd := newEtcd
	if w.external && u.request.Etcd == "" {
		etcd = oldEtcd
	}
	for _, h := range w.hosts {
		v := u.versions[h.name]
		if h.joined && (v.plane != to || v.kubelet != to) || h.runsAs != 0 && v.etcd != etcd {
			return fmt.Sprintf("%s is at %v", h.name, *v)
		}
	}
	for _, n := range u.workers {
		if u.request.To != "" && u.versions[n.name].kubelet != to || n.cordoned != n.wasCordoned {
			return "the worker " + n.name + " is not upgraded, or is not as it was"
		}
	}
	if u.configured != to || u.proxy != to {
		return "kubeadm-config or kube-proxy is behind"
	}
	return ""
}
