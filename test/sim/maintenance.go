package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// maintenance is a restart, a reboot or a change of one flag, with what it has done.
type maintenance struct {
	job        plan.Kind
	components []string
	// refused is true if no component starts with the new flag.
	refused bool
	options maint.RebootOptions
	workers []*worker

	// reached holds HOST/COMPONENT for each that has been restarted, or that has the flag.
	reached map[string]bool
	// backups holds the same for each whose old manifest a host still keeps.
	backups map[string]bool
	// once holds OPERATION/HOST/WHAT for what a host must not do twice, and canaries each operation's first host.
	once     map[string]bool
	canaries map[string]string
	recorded bool
}

// worker is a Node outside the control plane. No fault strikes it.
type worker struct {
	name                                     string
	wasCordoned, cordoned, drained, rebooted bool
}

func maintenanceKinds() []kind {
	var all []kind
	for _, job := range []plan.Kind{maint.Restart, maint.Reboot, maint.Reconfigure} {
		build := func(w *world) { w.buildMaintenance(job) }
		all = append(all, kind{job, build, func(w *world, h *host) bool { return w.inUse(h) }})
	}
	return all
}

func (w *world) buildMaintenance(job plan.Kind) {
	members := 0
	if w.oneIn(4) {
		members = pick(w, []int{1, 3})
	}
	w.populate(pick(w, []int{1, 2, 3, 3, 3, 5}), members)
	w.hosts[0].pinned = w.oneIn(2)
	m := &maintenance{
		job: job, reached: map[string]bool{}, backups: map[string]bool{}, once: map[string]bool{},
		canaries: map[string]string{},
	}
	w.maintenance = m
	m.components = pick(w, [][]string{
		maint.Components(), {maint.Etcd}, {maint.APIServer}, {maint.Scheduler}, {maint.APIServer, maint.Scheduler},
	})
	m.refused = job == maint.Reconfigure && w.oneIn(3)
	if job == maint.Reboot {
		m.components = maint.Components()
		m.options = maint.RebootOptions{RunsCommand: w.oneIn(2), MaxUnavailable: 1 + w.random.IntN(3)}
		m.options.Drain.Timeout = 2 * time.Minute
		for i := range w.random.IntN(5) {
			cordoned := w.oneIn(4)
			m.workers = append(m.workers, &worker{name: fmt.Sprint("w", i), wasCordoned: cordoned, cordoned: cordoned})
		}
	}
	if w.oneIn(6) {
		h := pick(w, w.hosts)
		w.fail(h, pick(w, w.failuresOf(h)), never())
	}
	w.command = command{words: fmt.Sprintf("rollout %s %v, refused: %t", job, m.components, m.refused)}
	w.command.decide = w.decideMaintenance
}

// decideMaintenance stands in for the preflight checks.
func (w *world) decideMaintenance(s *cluster.Snapshot) (*plan.Operation, error) {
	m := w.maintenance
	spec := &maint.Spec{Job: m.job, Reboot: m.options}
	for _, h := range maint.ForRestart(maint.ControlPlaneHosts(s), m.components) {
		h.Pinned = w.host(h.Name).pinned && len(s.Nodes) > 1
		for _, component := range h.Components {
			if m.job == maint.Reconfigure && !m.reached[h.Name+"/"+component] {
				h.Edits = append(h.Edits, maint.Edit{Component: component})
			}
		}
		if m.job != maint.Restart {
			h.Components = nil
		}
		if m.job != maint.Reconfigure || len(h.Edits) > 0 {
			spec.Hosts = append(spec.Hosts, h)
		}
	}
	for _, n := range m.workers {
		t := plan.Target{Name: n.name, Host: n.name, NodeUID: n.name, Worker: true, Cordoned: n.cordoned}
		spec.Hosts = append(spec.Hosts, maint.Host{Target: t})
	}
	spec.Flags.Records = m.job == maint.Reconfigure && !m.recorded
	if len(spec.Hosts) == 0 && !spec.Flags.Records {
		return nil, plan.NothingToDo("every host has it")
	}
	return maint.New(s, spec, health.Options{})
}

// maintain reports whether the step is one of a restart, a reboot or a change of flags.
func (t task) maintain() (isMaintenance bool, err error) {
	m := t.maintenance
	switch {
	case m == nil || t.oneShot:
		return false, nil
	case t.Target != nil && t.Target.Worker:
		return true, t.maintainWorker()
	case t.Action == plan.RecordFlags && !t.apiInReach():
		return true, errUnreachable
	case t.Action == plan.RecordFlags:
		t.require(t.unreached() == "" || t.edits != 0, "%s comes although %s", t.Key(), t.unreached())
		m.recorded = true
		return true, nil
	}
	handler := map[plan.Action]func() error{
		plan.RestartEtcd: t.restart, plan.RestartAPIServer: t.restart, plan.RestartControllers: t.restart,
		plan.RunCommand: t.runCommand, plan.RebootHost: t.reboot,
		plan.ReconfigureEtcd: t.reconfigure, plan.ReconfigureAPIServer: t.reconfigure,
		plan.ReconfigureController: t.reconfigure, plan.RevertFlags: t.revert, plan.KeepFlags: t.keep,
	}[t.Action]
	if t.Action == plan.StopAPIServer && t.overSSH(t.on) {
		t.require(!t.on.pinned || t.on.diverted || !t.ready(t.on), "%s cuts a worker off", t.Key())
		t.restarted(maint.APIServer, maint.ControllerManager, maint.Scheduler)
	}
	switch {
	case handler == nil:
		return false, nil
	case t.Action != plan.RebootHost && !t.overSSH(t.on), t.Target.MachineID != t.on.machineID:
		return true, errUnreachable
	}
	return true, handler()
}

func (t task) restarted(components ...string) {
	for _, component := range components {
		if t.maintenance.job == maint.Restart {
			t.maintenance.reached[t.on.name+"/"+component] = true
		}
	}
}

func (t task) restart() error {
	t.checkOthersAreWell()
	t.checkInterruption()
	components, _ := t.Params.([]string)
	switch t.Action {
	case plan.RestartEtcd:
		components = []string{maint.Etcd}
	case plan.RestartAPIServer:
		components = []string{maint.APIServer}
	}
	t.restarted(components...)
	t.interrupt()
	return nil
}

// checkOthersAreWell lets only the turn of an unhealthy host go ahead beside another's fault.
func (t task) checkOthersAreWell() {
	for _, h := range t.hosts {
		// A member that a repair has removed is nobody's fault any more.
		isWell := h.failure == "" || t.external && t.memberOn(h) == nil && (h.failure == etcdDown || h.failure == cut)
		t.require(!t.informed() || t.Target.Unhealthy || h == t.on || isWell || !t.inUse(h),
			"%s is taken while %s has a fault: %s", t.Key(), h.name, h.failure)
	}
}

// firstTime reports whether the operation has not yet done that to the target.
func (t task) firstTime(what string) bool {
	key := t.onceKey(what)
	first := !t.maintenance.once[key]
	t.maintenance.once[key] = true
	return first
}

func (t task) onceKey(what string) string { return t.op.ID + "/" + t.Target.Name + "/" + what }

func (t task) runCommand() error {
	t.require(t.on.node == nil || t.on.node.cordoned, "%s runs on a node that takes pods", t.Key())
	t.firstTime("command")
	return nil
}

func (t task) reboot() error {
	h, m := t.on, t.maintenance
	if t.overSSH(h) && !t.Params.(plan.RebootParams).Resumed && t.firstTime("reboot") {
		t.require(!m.options.RunsCommand || !t.firstTime("command"), "%s comes before the command", t.Key())
		t.require(h.node == nil || h.node.cordoned, "%s reboots a node that was not drained", t.Key())
		t.require(t.vip == nil || t.vip.holder != h || !t.informed() || len(t.hostsWhere(t.managerRuns)) == 1,
			"%s reboots the holder of the virtual IP", t.Key())
		t.checkOthersAreWell()
		t.checkInterruption()
		back := t.now.Add(pick(t.world, []time.Duration{time.Minute, time.Minute, time.Minute, 24 * time.Hour}))
		if t.faultsLeft == 0 {
			back = t.now.Add(time.Minute)
		}
		t.fail(h, off, back)
		h.stopped, h.readyAt = false, back.Add(10*time.Second)
		for _, component := range m.components {
			m.reached[h.name+"/"+component] = true
		}
		t.settle()
	}
	for range 20 {
		if t.overSSH(h) && !m.once[t.onceKey("reboot")] {
			t.op.Status.Forget(t.Action, t.Subject)
			return errors.New("it has not been told")
		}
		if t.overSSH(h) && (t.apiUp() || !t.announcesOutage()) {
			return nil
		}
		t.spend(30 * time.Second)
		if t.hazard(withinStep) != nil {
			return errUnreachable
		}
	}
	return retry.Permanentf("it has not come back")
}

func (t task) trialKey() string {
	return t.on.name + "/" + t.Params.(plan.FlagsParams).Change.Component
}

func (t task) reconfigure() error {
	m := t.maintenance
	if m.reached[t.trialKey()] {
		return nil
	}
	t.checkOthersAreWell()
	t.checkInterruption()
	if m.canaries[t.op.ID] == "" {
		m.canaries[t.op.ID] = t.on.name
	}
	t.require(!m.refused || m.canaries[t.op.ID] == t.on.name, "%s tries a flag that the canary has refused", t.Key())
	t.interrupt()
	if m.refused { // The host has put the old manifest back by itself, and the action has waited for the component.
		t.spend(10 * time.Second)
		return retry.Permanentf("it exits as it starts")
	}
	m.reached[t.trialKey()], m.backups[t.trialKey()] = true, true
	return nil
}

func (t task) revert() error {
	m := t.maintenance
	if !m.backups[t.trialKey()] {
		return nil
	}
	m.reached[t.trialKey()], m.backups[t.trialKey()] = false, false
	// It does to the cluster what the change did.
	actions := map[string]plan.Action{maint.Etcd: plan.ReconfigureEtcd, maint.APIServer: plan.ReconfigureAPIServer}
	t.Action = actions[t.Params.(plan.FlagsParams).Change.Component]
	total, up := t.etcd.Voters()
	t.require(!t.informed() || !t.Has(plan.RestartsMember) || !t.votes(t.on) || total < 3 ||
		up-1 >= cluster.Majority(total) || t.etcd.Leader == nil, "a revert on %s takes the quorum away", t.on.name)
	t.interrupt()
	t.spend(10 * time.Second)
	return nil
}

func (t task) keep() error {
	for _, component := range t.Params.([]string) {
		t.maintenance.backups[t.on.name+"/"+component] = false
	}
	return nil
}

func (t task) maintainWorker() error {
	m := t.maintenance
	n := m.workers[slices.IndexFunc(m.workers, func(n *worker) bool { return n.name == t.Target.Name })]
	usesAPI := slices.Contains([]plan.Action{plan.Cordon, plan.DrainNode, plan.Uncordon, plan.VerifyNode}, t.Action)
	if usesAPI && !t.apiInReach() {
		return errUnreachable
	}
	switch t.Action {
	case plan.Cordon, plan.DrainNode:
		n.cordoned, n.drained = true, t.Action == plan.DrainNode
	case plan.Uncordon:
		t.require(!n.wasCordoned, "%s uncordons a node that was cordoned before", t.Key())
		n.cordoned, n.drained = false, false
	case plan.BeginCommand, plan.RunCommand:
		t.require(n.drained, "%s runs on a node that takes pods", t.Key())
	case plan.BeginReboot, plan.RebootHost:
		t.require(n.drained || !t.firstTime("reboot"), "%s reboots a node that was not drained", t.Key())
		t.firstTime("reboot")
		n.rebooted = true
	}
	out := plan.Filter(m.workers, func(n *worker) bool { return n.cordoned && !n.wasCordoned })
	t.require(len(out) <= m.options.MaxUnavailable, "%s leaves %d workers unavailable", t.Key(), len(out))
	return nil
}

// unreached names a component that the job has not reached, or one that has a flag with which it cannot start.
func (w *world) unreached() string {
	m := w.maintenance
	for _, h := range w.hostsWhere(w.inUse) {
		for _, component := range m.components {
			runs := h.joined && component != maint.Etcd || component == maint.Etcd && h.runsAs != 0
			if runs && m.reached[h.name+"/"+component] == m.refused {
				return fmt.Sprintf("%s on %s is not as asked", component, h.name)
			}
		}
	}
	return ""
}

// maintenanceMissed is [world.missed] for a restart, a reboot or a change of flags.
func (w *world) maintenanceMissed() string {
	m := w.maintenance
	for _, n := range m.workers {
		if !n.rebooted || n.cordoned != n.wasCordoned {
			return "the worker " + n.name + " was not rebooted, or is not as it was"
		}
	}
	if m.job == maint.Reconfigure && m.recorded == m.refused {
		return "kubeadm-config is not as asked"
	}
	return w.unreached()
}
