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
	r := up(tb, lab.Kubeadm)
	r.allowReboots(controlPlaneNodes()...)
	compare := func(job string, byHand func(bench, string), flags func() string) {
		tb.Run(job, func(tb *testing.B) {
			b := newBench(tb, r.lab)
			m := maintenance{b.rig, " --ssh --lb-host " + lab.BalancerAddress()}
			b.repeat("ours", ourRuns, func() { m.rollout(flags()).exits(0, "Done").logged() })
			b.repeat("usual", theirRuns, func() { b.onEveryNode(func(node string) { byHand(b, node) }) })
		})
	}
	minutes := 60
	compare("restart", bench.restartByHand, func() string { return "--restart" })
	compare("reboot", bench.rebootByHand, func() string { return "--reboot" })
	compare("set", bench.setByHand, func() string {
		minutes++
		return fmt.Sprintf("--set apiserver.event-ttl=%dm", minutes)
	})
	compare("renew", bench.renewByHand, func() string {
		for _, node := range controlPlaneNodes() {
			r.shortenCertificate(node, pki+"apiserver.crt", 48*time.Hour)
		}
		return "--expired --certs-within 30d"
	})
}

// repeat reports what a procedure costs writers on every route, each time on a healthy cluster.
func (b bench) repeat(side string, runs int, procedure func()) {
	var t tally
	for range runs {
		b.get("cp-health --wait 3m")
		t.under(b.writeEverywhere(), procedure)
	}
	t.reportAs(b, side)
}

func (b bench) onEveryNode(work func(node string)) {
	for _, node := range controlPlaneNodes() {
		work(node)
		b.awaitOwnAPIServer(node)
		b.awaitReady([]string{node})
	}
}

func (b bench) awaitOwnAPIServer(node string) {
	server := "https://" + b.lab.Host(node).Address + ":6443"
	b.awaitOnHost(node, "kubectl --kubeconfig /etc/kubernetes/admin.conf --server "+server+" get --raw /readyz")
}

// restartByHand follows kubeadm's advice to move the manifests away and back. It waits no longer than it must.
func (b bench) restartByHand(node string) {
	b.on(node, "mkdir /root/manifests; mv /etc/kubernetes/manifests/* /root/manifests/")
	b.awaitOnHost(node, "! "+allProcesses)
	b.on(node, "mv /root/manifests/* /etc/kubernetes/manifests/; rmdir /root/manifests")
}

func (b bench) renewByHand(node string) {
	b.on(node, "kubeadm certs renew all")
	b.restartByHand(node)
}

func (b bench) rebootByHand(node string) {
	before := b.onEach(bootID, node)[node]
	// The operator's pod comes back to a cordoned node, which kubectl does not wait for.
	b.succeedsWithin(2*time.Minute, "drain --ignore-daemonsets "+node)
	_, _ = b.lab.Host(node).Shell(b.Context(), "systemctl --no-block reboot") // The shutdown may end the shell.
	b.awaitOnHost(node, bootID+" | grep -v "+before)
	b.succeedsWithin(2*time.Minute, "uncordon "+node)
}

func (b bench) setByHand(node string) {
	b.editFlagByHand(node, "event-ttl", fmt.Sprint(time.Now().Unix(), "s"))
}

// editFlagByHand returns once an apiserver runs with the flag.
func (b bench) editFlagByHand(node, name, value string) {
	const manifest = manifests + "kube-apiserver.yaml"
	flag := "--" + name + "=" + value
	b.on(node, "sed -e /--"+name+"=/d -e 's|- kube-apiserver$|&\\n    - "+flag+"|' "+manifest+" >/root/edited;"+
		"mv /root/edited "+manifest)
	b.awaitOnHost(node, "grep -qzxF -e "+flag+" /proc/$(pidof kube-apiserver)/cmdline")
}
