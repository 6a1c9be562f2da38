//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// passes is each job on the whole control plane, with what shows that it has reached a node.
func passes() []struct{ name, flags, script string } {
	return []struct{ name, flags, script string }{
		{"restart", "--restart", allProcesses},
		{"reboot", "--reboot", bootID},
		{"set", "--set apiserver.event-ttl=2h", "pidof kube-apiserver"},
		{"unset", "--unset apiserver.event-ttl", "pidof kube-apiserver"},
	}
}

func (m maintenance) everyPass(run func(m maintenance, flags string)) {
	m.allowReboots(controlPlaneNodes()...)
	step := maintenanceSteps(m.rig, m.hosts)
	for _, pass := range passes() {
		step(pass.name, func(m maintenance) {
			before := m.onEach(pass.script, controlPlaneNodes()...)
			load := m.writeEverywhere()
			run(m, pass.flags)
			load.settled().noneDropped(apiServerStop, leaderMove)
			m.equal("nodes that it has reached", m.changedOn(pass.script, before), "cp1 cp2 cp3")
			m.equal("event-ttl in kubeadm-config", strings.Contains(m.kubeadmConfig(), "event-ttl"), pass.name == "set")
			m.usersAreWell()
			m.isBackInService()
		})
	}
}

// makesFullPasses makes each once. BenchmarkRoutineWork has the repetitions.
func (m maintenance) makesFullPasses() {
	soakOnly(m)
	m.everyPass(func(m maintenance, flags string) { m.rollout(flags).says(0, "Done").logged() })
}

func (m maintenance) isKilledAtEveryStep() {
	soakOnly(m)
	m.everyPass(func(m maintenance, flags string) { m.despiteKills(m.line(flags)).exits(0).logged() })
}

func (m maintenance) stopsAtAFailingHost() {
	soakOnly(m)
	all := append(controlPlaneNodes(), lab.WorkerNames()...)
	before := m.onEach(bootID, all...)
	m.rollout("--reboot --node w2", "--run", "echo no space left >&2; exit 3").
		says(1, "it exited with 3: no space left", "Nothing is left in flight").logged()
	m.isBackInService()

	m.get("cordon w2")
	const flags = "--reboot --node cp3,w1,w2 --max-unavailable 2"
	m.must(m.lab.Host("cp3").CheckConfined())
	m.rollout(flags+" --reboot-timeout 20s").says(1, "it has not come back in 20s", "cp3 has not been seen").logged()
	m.rollout("--restart").says(1, "is unfinished")
	m.equal("hosts with a new boot ID", m.changedOn(bootID, map[string]string{"w1": before["w1"]}), "")
	m.allowReboots("w1", "w2")
	m.eventually(time.Minute, func() error { return m.lab.Host("cp3").Stop() })
	m.must(m.lab.Host("cp3").Start())
	m.rollout(flags).says(0, "Wait for a new boot ID on w2").logged()
	m.equal("hosts with a new boot ID", m.changedOn(bootID, before), "cp3 w1 w2")
	m.equal("w2's cordon", m.get("get node w2 -o jsonpath={.spec.unschedulable}"), "true")
	m.get("uncordon w2")
	m.usersAreWell()
	m.isBackInService()
}

// startsWhatWasLeftStopped begins where an abort ends that could not reach the host.
func (m maintenance) startsWhatWasLeftStopped() {
	soakOnly(m)
	m.on("cp3", "cd /etc/kubernetes; mkdir kubectl-cp-stopped; mv manifests/kube-*.yaml kubectl-cp-stopped/;"+
		"sleep 2; kill -KILL $(pidof kube-apiserver) || true")
	m.awaitOutput(time.Minute, "cp-health -o json"+m.hosts, "--restart --node cp3")
	m.rollout("--restart --node cp3").says(0, "Start the apiserver and the controllers on cp3").logged()
	m.get("cp-health --wait 1m" + m.hosts)
	m.isBackInService()
}

// rebootsItsOwnHost uses the node's admin.conf, which names that node's own apiserver.
func (m maintenance) rebootsItsOwnHost() {
	soakOnly(m)
	own := m.lab.Host("cp2")
	for remote, local := range map[string]string{
		"/root/own/kubectl-cp_rollout": filepath.Join(pluginDir, "kubectl-cp_rollout"),
		"/root/own/key":                m.lab.SSHKey(),
		"/root/own/known_hosts":        m.lab.KnownHosts(),
	} {
		content, err := os.ReadFile(local)
		m.must(err)
		m.must(own.WriteFile(remote, content, 0o700))
	}
	command := "cd /root/own; HOME=/root ./kubectl-cp_rollout --yes --reboot --node cp2,w2 --ssh-key key " +
		"--known-hosts known_hosts --kubeconfig /etc/kubernetes/admin.conf" + m.hosts + " 2>&1 || echo exit $?"
	m.allowReboots("cp2", "w2")
	before := m.onEach(bootID, "cp2", "w2")
	first := m.on("cp2", command)
	m.Log(first)
	m.equal("it has stopped for its own reboot", strings.Contains(first, "runs on cp2, which reboots"), true)
	m.equal("hosts with a new boot ID", m.changedOn(bootID, before), "w2")
	m.awaitOnHost("cp2", "! grep "+before["cp2"]+" /proc/sys/kernel/random/boot_id && "+
		"kubectl --kubeconfig /etc/kubernetes/admin.conf get --raw /readyz")
	before = m.onEach(bootID, "cp2", "w2")
	second := m.on("cp2", command+"; rm -r /root/own")
	m.Log(second)
	m.equal("it has finished", strings.Contains(second, "Done: reboot w2, cp2"), true)
	m.equal("hosts that rebooted again", m.changedOn(bootID, before), "")
	m.isBackInService()
}

// TestMaintenanceOfOneNode has no API while it works, so the host must put a refused change back by itself.
func TestMaintenanceOfOneNode(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.Workers)
	step := maintenanceSteps(r, " --ssh="+r.lab.Host("cp1").Address)
	const (
		manifest = "cat /etc/kubernetes/manifests/kube-apiserver.yaml"
		outage   = "There is only one control-plane node, so the API is down"
	)
	step("a refused flag, with the run killed", func(m maintenance) {
		before := m.on("cp1", manifest)
		const refused = "--set apiserver.no-such-flag=1"
		const trial = "/var/lib/kubectl-cp/trial.v1/kube-apiserver"
		m.start(m.line(refused)).reaches("start   Restart").killWhen(func(*process) bool {
			return m.on("cp1", "ls "+trial+"/replaced 2>/dev/null || true") != ""
		})
		m.awaitOnHost("cp1", "grep -qx reverted "+trial+"/verdict")
		m.equal("the manifest that the host has put back", m.on("cp1", manifest), before)
		m.rollout(refused).says(1, "unknown flag: --no-such-flag").logged()
		m.equal("the manifest", m.on("cp1", manifest), before)
		m.leavesNothingBehind()
	})
	step("a flag that was broken by hand", func(m maintenance) {
		m.on("cp1", "cd /etc/kubernetes; sed 's/- kube-apiserver$/&\\n    - --by-hand=1/' manifests/kube-api* >new;"+
			"mv new manifests/kube-apiserver.yaml;"+
			"sleep 2; kill -KILL $(pidof kube-apiserver) || true")
		m.rollout("--unset apiserver.by-hand").says(0, "without the lock", "no --by-hand (was 1)").logged()
		m.leavesNothingBehind()
	})
	step("flags of the apiserver and of etcd", func(m maintenance) {
		m.rollout("--set apiserver.event-ttl=2h --set etcd.quota-backend-bytes=3000000000").says(0, outage).logged()
		m.holds("cp1", "grep -q event-ttl=2h /proc/$(pidof kube-apiserver)/cmdline")
		m.holds("cp1", "grep -q bytes=3000000000 /proc/$(pidof etcd)/cmdline")
	})
	step("a restart", func(m maintenance) {
		before := m.onEach(allProcesses, "cp1")
		m.rollout("--restart").says(0, outage).logged()
		m.equal("nodes with new processes", m.changedOn(allProcesses, before), "cp1")
	})
	step("a reboot, and the workers'", func(m maintenance) {
		all := []string{"cp1", "w1", "w2", "w3"}
		m.allowReboots(all...)
		before := m.onEach(bootID, all...)
		m.rollout("--reboot --workers --max-unavailable 2 --run true").says(0, outage).logged()
		m.equal("hosts with a new boot ID", m.changedOn(bootID, before), "cp1 w1 w2 w3")
		m.leavesNothingBehind()
	})
}

func TestMaintenanceOfExternalEtcd(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.ExternalEtcdV4)
	members := []string{"e1", "e2", "e3"}
	hosts := r.hosts("cp1 cp2", "", strings.Join(members, " "))
	r.kubectl("cp-rollout --restart --dry-run"+hosts).says(0, "etcd has only one voter, so the API is down")
	r.get("cp-scale --yes --etcd" + hosts)
	step := maintenanceSteps(r, hosts)
	underLoad := func(m maintenance, flags, script, want string) {
		before := m.onEach(script, members...)
		load := m.write(m.lab.Kubeconfig())
		m.rollout(flags).says(0, "Done").logged()
		load.settled().noneDropped(leaderMove)
		m.equal("hosts that it has reached", m.changedOn(script, before), want)
	}
	step("a restart", func(m maintenance) { underLoad(m, "--restart --component etcd", "pidof etcd", "e1 e2 e3") })
	step("a flag", func(m maintenance) {
		underLoad(m, "--set etcd.snapshot-count=20000", "pidof etcd", "e1 e2 e3")
		m.onEach("grep -q ETCD_SNAPSHOT_COUNT=20000 /proc/$(pidof etcd)/environ", members...)
	})
	step("refused flags", func(m maintenance) {
		before := m.onEach("cat /etc/etcd.env", members...)
		m.rollout("--set etcd.snapshot-count=many").
			says(1, `invalid value "many"`, "Nothing is left in flight").logged()
		m.rollout("--set etcd.no-such-flag=1").says(1, "it does not know that flag").logged()
		m.equal("the environment files", m.onEach("cat /etc/etcd.env", members...), before)
	})
	step("a reboot", func(m maintenance) {
		m.allowReboots("e2")
		underLoad(m, "--reboot --node e2", bootID, "e2")
	})
}

func TestMaintenanceOfClusterAPI(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.CAPI)
	step := maintenanceSteps(r, " wl")
	replaces := func(m maintenance, flags string, phrases ...string) (machine string) {
		before := m.machines("default")
		m.start(m.line(flags)).reaches("start   Wait until").signal(syscall.SIGKILL).logged()
		m.freeLocks(m.line(flags))
		m.rollout(flags).says(0, phrases...).logged()
		after := m.machines("default")
		if len(after) != 1 || after[0] == before[0] {
			m.Fatalf("the Machines were %v, and are %v", before, after)
		}
		return after[0]
	}
	step("an audit policy", func(m maintenance) {
		const policy, log = "/etc/kubernetes/audit.yaml", "/var/log/audit/api.log"
		file := m.localFile("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]\n")
		flags := "--set apiserver.audit-policy-file=" + policy + " --set apiserver.audit-log-path=" + log +
			" --file " + file + ":" + policy
		m.holds(replaces(m, flags, "The controller replaces every Machine"), "test -s "+log)
		m.rollout(flags).says(0, "already has that")
	})
	step("a restart", func(m maintenance) { replaces(m, "--restart", "the Machines are replaced") })
}
