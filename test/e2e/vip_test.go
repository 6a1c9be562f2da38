//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestKeepalived has HAProxy and keepalived on the control-plane nodes, as kubeadm's guide sets them up.
func TestKeepalived(t *testing.T) {
	r := up(t, lab.Keepalived)
	r.step("the layout is in place", hasTheGuidesLayout)
	var byHand int
	r.step("the control: stopping keepalived on the VIP's holder fails writes", func(r rig) {
		byHand = r.failuresFromStoppingKeepalived()
		if byHand == 0 {
			r.Error("no write failed, so the VIP's move cannot be measured")
		}
	})
	r.step("the control: cutting the holder's power fails writes", func(r rig) {
		soakOnly(r)
		if r.failuresFromCuttingPower() == 0 {
			r.Error("no write failed, so the VIP's move cannot be measured")
		}
	})
	r.step("the stand-in for kube-vip hands its Lease and its address over", kubeVIPHandsOver)
	workers := r.watchWorkers()
	r.step("the holder is replaced", func(r rig) { replacesTheHolder(r, byHand) })
	r.step("the other two are replaced", replacesTheOthers)
	workers.stayedReady()
	r.step("a killed move is rolled back", survivesAKillAndRollsBack)
	r.step("kube-vip is moved", movesKubeVIP)
	r.step("a dead node is removed", removesADeadNode)
}

func hasTheGuidesLayout(r rig) {
	r.equal("the VIP's holder", r.holderOf(lab.VIP, ""), "cp1")
	r.namesEndpoint("kubeadm-config -n kube-system", "controlPlaneEndpoint: "+lab.VIPEndpoint)
	r.namesEndpoint("cluster-info -n kube-public", lab.VIPEndpoint)
	for _, node := range []string{"cp1", "cp2", "cp3"} {
		r.holds(node, "systemctl is-active keepalived; ! grep 'stats socket' /etc/haproxy/haproxy.cfg")
		r.succeedsWithin(time.Minute, "wait --for condition=Ready -n kube-system pod/haproxy-"+node)
		r.holds(node, "/etc/keepalived/check_apiserver.sh")
	}
	for _, worker := range lab.WorkerNames() {
		r.holds(worker, "grep 'server: https://"+lab.VIPEndpoint+"' /etc/kubernetes/kubelet.conf")
	}
	r.holds("cp4", "test ! -e /etc/keepalived; ctr -n k8s.io images ls -q | grep haproxy")
	name, err := r.ssh(r.lab.Host("cp4").Address, "hostname")
	if err != nil || name != "cp4" {
		r.Errorf("ssh with the lab's ssh_config: %v: %s", err, name)
	}
}

// holderOf waits until exactly one host has the address, and it is not the former holder.
func (r rig) holderOf(address, former string) string {
	r.Helper()
	var holders []string
	r.eventually(time.Minute, func() (err error) {
		holders, err = r.lab.Holders(r.Context(), address)
		if err == nil && (len(holders) != 1 || slices.Contains(holders, former)) {
			return fmt.Errorf("%s is on %v", address, holders)
		}
		return err
	})
	return holders[0]
}

// failuresFromLosingHolder counts the writes through the VIP that fail when stop is applied to its holder.
// It then undoes that with start, which moves the VIP back if the holder has the highest priority.
func (r rig) failuresFromLosingHolder(stop, start func(holder string)) int {
	r.Helper()
	holder := r.holderOf(lab.VIP, "")
	load := r.writeThroughVIP().awaitAllWriters()
	stop(holder)
	successor := r.holderOf(lab.VIP, holder)
	load.awaitAllWriters().halt()
	r.Logf("the VIP moved from %s to %s, and %d writes failed:\n%s",
		holder, successor, len(load.failures), firstLines(load.failures))
	start(holder)
	r.eventually(2*time.Minute, func() error {
		now := r.holderOf(lab.VIP, "")
		if holder == "cp1" && now != holder {
			return fmt.Errorf("the VIP is still on %s", now)
		}
		return r.kubectl("get --raw /readyz --request-timeout 3s").failure()
	})
	return len(load.stop().failures)
}

// failuresFromStoppingKeepalived is the gentlest way to take the VIP off a host by hand.
func (r rig) failuresFromStoppingKeepalived() int {
	r.Helper()
	return r.failuresFromLosingHolder(
		func(holder string) { r.on(holder, "systemctl stop keepalived") },
		func(holder string) { r.on(holder, "systemctl start keepalived") })
}

func (r rig) failuresFromCuttingPower() int {
	r.Helper()
	return r.failuresFromLosingHolder(
		func(holder string) { r.must(r.lab.Host(holder).Stop()) },
		func(holder string) {
			r.must(r.lab.Host(holder).Start())
			r.succeedsWithin(2*time.Minute,
				"get --raw /readyz --request-timeout 3s --server https://"+r.lab.Host(holder).Address+":6443")
		})
}

func kubeVIPHandsOver(r rig) {
	soakOnly(r)
	const leaseHolder = "get lease plndr-cp-lock -n kube-system -o jsonpath={.spec.holderIdentity}"
	const readyz = "get --raw /readyz --request-timeout 3s --tls-server-name kubernetes --server https://" +
		lab.KubeVIP + ":6443"
	r.must(r.lab.StartKubeVIP(r.Context(), "cp2", "cp3"))
	first := r.holderOf(lab.KubeVIP, "")
	r.equal("the Lease's holder", r.get(leaseHolder), first)
	r.succeedsWithin(time.Minute, readyz)

	r.stopPod(first, "kube-vip")
	second := r.holderOf(lab.KubeVIP, first)
	r.equal("the Lease's holder", r.get(leaseHolder), second)
	// With no announcement, the client's neighbour entry would name the first holder for longer than this.
	r.succeedsWithin(10*time.Second, readyz)
	r.stopPod(second, "kube-vip")
}
