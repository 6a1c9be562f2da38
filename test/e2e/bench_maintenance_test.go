//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkRoutineWork puts each job of cp-rollout beside the procedure by hand, on the lived-in lab. By hand, each
// node is waited for before the next, and the balancer is left to its own check.
func BenchmarkRoutineWork(tb *testing.B) {
	b := newBench(tb, up(tb, lab.Kubeadm).lab)
	m := maintenance{b.rig, " --ssh --lb-host " + lab.BalancerAddress()}
	b.allowReboots(controlPlaneNodes()...)
	minutes := 60
	nextTTL := func() string { minutes++; return fmt.Sprintf("event-ttl=%dm", minutes) }
	b.compare("restart", func() { b.onEveryNode(b.restartByHand) }, func() { m.rollout("--restart").exits(0) })
	b.compare("reboot", func() { b.onEveryNode(b.rebootByHand) }, func() { m.rollout("--reboot").exits(0) })
	b.compare("set", func() {
		flag := nextTTL()
		b.onEveryNode(func(node string) { b.setByHand(node, flag) })
	}, func() { m.rollout("--set apiserver." + nextTTL()).exits(0) })
}

func (b bench) compare(job string, byHand, ours func()) {
	measure := func(side string, runs int, procedure func()) time.Duration {
		var t tally
		var took time.Duration
		for range runs {
			b.get("cp-health --wait 3m")
			load := b.writeEverywhere()
			began := time.Now()
			procedure()
			took += time.Since(began) / time.Duration(runs)
			t.add(b, load.settled())
		}
		t.reportAs(b, job+"-"+side)
		b.milliseconds(job+"-"+side, took)
		return took
	}
	theirs := measure("by-hand", theirRuns, byHand)
	b.ratio(job+"-x-by-hand", measure("ours", ourRuns, ours), theirs)
}

func (b bench) onEveryNode(work func(node string)) {
	for _, node := range controlPlaneNodes() {
		work(node)
		b.awaitOnHost(node, "kubectl --kubeconfig /etc/kubernetes/admin.conf get --raw /readyz")
		b.awaitReady([]string{node})
	}
}

// restartByHand follows kubeadm's advice to move the manifests away and back. It waits no longer than it must.
func (b bench) restartByHand(node string) {
	b.on(node, "mkdir /root/manifests; mv /etc/kubernetes/manifests/* /root/manifests/")
	b.awaitOnHost(node, "! "+allProcesses)
	b.on(node, "mv /root/manifests/* /etc/kubernetes/manifests/; rmdir /root/manifests")
}

func (b bench) rebootByHand(node string) {
	before := b.onEach(bootID, node)[node]
	// The operator's pod comes back to a cordoned node, which kubectl does not wait for.
	b.succeedsWithin(2*time.Minute, "drain --ignore-daemonsets "+node)
	_, _ = b.lab.Host(node).Shell(b.Context(), "systemctl --no-block reboot") // The shutdown may end the shell.
	b.awaitOnHost(node, bootID+" | grep -v "+before)
	b.succeedsWithin(2*time.Minute, "uncordon "+node)
}

func (b bench) setByHand(node, flag string) {
	const manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
	b.on(node, "sed -e /--event-ttl/d -e 's/- kube-apiserver$/&\\n    - --"+flag+"/' "+manifest+" >/root/edited;"+
		"mv /root/edited "+manifest)
	b.awaitOnHost(node, "grep -q -e --"+flag+" /proc/$(pidof kube-apiserver)/cmdline")
}
