//go:build e2e

package e2e

import (
	"syscall"
	"testing"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestKubeadm is the life of one lived-in control plane with stacked etcd, behind HAProxy.
func TestKubeadm(t *testing.T) {
	r := up(t, lab.Kubeadm)
	hosts := r.hosts("cp5 cp4 cp3 cp2 cp1", "w1 w2", "")
	step := func(name string, test func(rig, string)) { r.step(name, func(r rig) { test(r, hosts) }) }

	step("a hangup or a closed pipe rolls a run back", stopsOnSignals)
	step("a damaged record can be deleted", abortsADamagedRecord)
	r.step("a secret would be seen", secretsWouldBeSeen)
	step("the balancer", balancerCommands)
	step("refuses hosts that are not ready, naming every fault at once", refusesHostsThatAreNotReady)
	step("refuses peers that disagree", refusesPeersThatDisagree)
	step("refuses to remove a node that others need", refusesToRemoveWhatOthersNeed)
	step("etcd's own commands", etcdCommands)
	step("renews certificates, although killed, and drops no write", renewsCertificates)
	step("swaps the leader for a spare, although killed, and drops no write", swapsTheLeader)
}

// TestKubeadmResizes has the other ways in which the same control plane gains and loses nodes.
func TestKubeadmResizes(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.Kubeadm)
	hosts := r.hosts("cp5 cp4 cp3 cp2 cp1", "w1 w2", "")
	step := func(name string, test func(rig, string)) { r.step(name, func(r rig) { test(r, hosts) }) }
	r.get("cp-lb sync --yes --prune" + hosts)

	step("ends a join that cannot succeed, and rolls it back", endsAJoinThatCannotSucceed)
	step("aborts a join on Ctrl-C", abortsAJoinOnCtrlC)
	step("grows to five, although killed during a join, and drops no write", growsToFive)
	step("names the budget that blocks a drain, and puts the node back", namesTheBudgetThatBlocksADrain)
	step("puts a node back when a worker falls silent without it", findsAWorkerThatNoCheckSaw)
	step("loses its two oldest, the leader among them, and drops no write", shrinksToThree)
	step("swaps a node for one that it removed before, and drops no write", swapsTheLastOriginalNode)
	step("replaces a host that is off", replacesAHostThatIsOff)
	step("swaps an expired node for a spare", swapsTheOldest)
	step("renews certificates that have expired", renewsTheExpired)
	step("ends a restart that cannot succeed", endsARestartThatCannotSucceed)
}

func balancerCommands(r rig, hosts string) {
	lb := func(args string) *process { return r.kubectl("cp-lb " + args + hosts) }
	lb("status").exits(0, "(stray)", "HTTPS GET /readyz").logged()
	lb("sync --yes").exits(0, "Unchanged")
	lb("sync --yes --prune").exits(0, "Remove the stray cp4")
	r.equal("pool", r.pool(), "cp1 cp2 cp3")

	load := r.write(r.lab.Kubeconfig())
	r.despiteKills("cp-lb drain cp1 --yes" + hosts).exits(0)
	lb("drain cp2 --yes").exits(0)
	lb("drain cp3 --yes").exits(1, "no other serving")
	lb("sync --yes").exits(0, "Unchanged")
	r.diagnoses(hosts, "Healthy lb.disabled@cp1 lb.disabled@cp2")
	r.despiteKills("cp-lb promote cp1 --yes" + hosts).exits(0)
	lb("promote cp2 --yes").exits(0)
	load.stop().noneDropped(backendDrain)

	watch := r.start("cp-lb sync --watch --yes" + hosts).reaches("Unchanged")
	r.on("lb", "sed -i '/server cp3 /d' /etc/haproxy/haproxy.cfg; systemctl reload haproxy")
	watch.reaches("Done")
	r.equal("pool", r.pool(), "cp1 cp2 cp3")
	watch.signal(syscall.SIGTERM).exits(0)

	lb("monitor --type TCP --yes").exits(0).logged()
	lb("monitor").exits(0, "only that the port is open")
	lb("monitor --type HTTPS --url-path /metrics --yes").exits(1, "without credentials")
	lb("monitor --type HTTPS --timeout-seconds 9 --yes").exits(2, "shorter than its delay")
	load = r.write(r.lab.Kubeconfig())
	r.despiteKills("cp-lb monitor --type HTTPS --yes" + hosts).exits(0)
	load.settled().noneFailed()
	r.diagnoses(hosts, "Healthy")
	r.leavesNothingBehind()
}
