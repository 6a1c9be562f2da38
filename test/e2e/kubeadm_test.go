//go:build e2e

package e2e

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestKubeadm is the life of one control plane with stacked etcd, behind HAProxy.
func TestKubeadm(t *testing.T) {
	r := up(t, lab.Kubeadm)
	hosts := r.hosts("cp5 cp4 cp3 cp2 cp1", "cp1", "")
	scale := func(r rig, args string) *process { return r.start("cp-scale --yes " + args + hosts + joinFlags) }

	r.step("a secret would be seen", secretsWouldBeSeen)
	r.step("the balancer", func(r rig) { balancerCommands(r, hosts) })
	r.step("etcd's own commands", func(r rig) { etcdCommands(r, hosts) })
	r.step("renews certificates, although killed, and drops no write", func(r rig) { renewsCertificates(r, hosts) })
	r.step("refuses hosts that are not ready, naming every fault at once", func(r rig) {
		r.on("cp4", "mv /usr/local/bin/kubelet /root/; mkdir -p /var/lib/etcd/member; systemd-run --unit squatter socat TCP-LISTEN:2379,fork,reuseaddr -")
		r.must(r.lab.Host("cp5").Cut(2380))
		r.on("cp1", "echo '{}' > "+manifests+"haproxy.yaml")
		scale(r, "--replicas 5").exits(1, "it has no kubelet", "leftovers: /var/lib/etcd", "port 2379 is in use", "cp5 cannot reach", "cp2 cannot reach", "haproxy.yaml").logged()
		r.on("cp1", "rm "+manifests+"haproxy.yaml")
		r.must(r.lab.Host("cp5").Mend())
		r.on("cp4", "mv /root/kubelet /usr/local/bin/; systemctl stop squatter")
		scale(r, "--replicas 4").exits(1, "--allow-even")
		scale(r, "--replicas 7").exits(1, "has 2 to spare")
		scale(r, "--replicas 1 --server https://"+r.lab.Host("cp1").Address+":6443").exits(1, "which is cp1 itself")
		r.tidy()
	})
	r.step("rolls a failed join back", func(r rig) {
		soakOnly(r)
		// The real kubeadm joins the host, member and all, and then is made to seem to fail.
		r.on("cp4", `mkdir -p /usr/local/sbin; printf '#!/bin/sh\n/usr/local/bin/kubeadm "$@" || exit\n[ "$1" != join ] || { echo "the last phase failed"; exit 1; }\n' >/usr/local/sbin/kubeadm; chmod +x /usr/local/sbin/kubeadm`)
		scale(r, "--replicas 5 --set-aside-leftovers").exits(1, "the last phase failed", "Remove the etcd member of cp4", "Nothing is left in flight").logged()
		r.on("cp4", "rm /usr/local/sbin/kubeadm; ls -d /var/lib/kubectl-cp/aside-*/etcd/member")
		r.equal("Nodes", r.nodes(), "cp1 cp2 cp3")
		r.equal("members", r.members(hosts), "cp1 cp2 cp3")
		r.equal("pool", r.pool(), "cp1 cp2 cp3")
		r.tidy()
	})
	r.step("grows to five, although killed during a join, and drops no write", func(r rig) {
		load := r.write(r.lab.Kubeconfig())
		killed := scale(r, "--replicas 5 --set-aside-leftovers").reaches("start   Join cp4")
		r.eventually(time.Minute, func() error { _, err := r.lab.Host("cp4").Shell(context.Background(), "pidof kubeadm"); return err })
		r.equal("pool", r.pool(), "cp1 cp2 cp3 (cp4)")
		r.holdsNoSecret("a command line on cp4", r.on("cp4", "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '"))
		killed.signal(syscall.SIGKILL)
		r.despiteKills("cp-scale --yes --replicas 5 --set-aside-leftovers"+hosts+joinFlags).exits(0, "did not finish", "verified snapshot", "Done").logged()
		r.holdsNoSecret("what the join left on cp4", r.on("cp4", "cat /var/lib/kubectl-cp/join* /run/kubectl-cp* 2>/dev/null || true"))
		load.settled().noneFailed()
		r.diagnoses(hosts, "Healthy")
		r.equal("pool", r.pool(), "cp1 cp2 cp3 cp4 cp5")
		r.tidy()
	})
	r.step("names the budget that blocks a drain, and puts the node back", func(r rig) {
		r.get("run guarded --image "+r.pauseImage("cp1"), "--overrides", `{"spec":{"nodeName":"cp1","hostNetwork":true}}`)
		r.get("create pdb guard --selector run=guarded --min-available 1")
		r.get("wait pod guarded --for condition=Ready --timeout 1m")
		scale(r, "--replicas 3").exits(1, "default/guarded", "--force")
		scale(r, "--replicas 3 --force --drain-timeout 3s").exits(1, "pod default/guarded may not go yet", "budget guard", "Uncordon cp1", "Nothing is left in flight").logged()
		r.get("delete pdb guard")
		r.tidy()
	})
	r.step("loses its two oldest, the leader among them, and drops no write", func(r rig) {
		r.kubectl("cp-etcd move-leader cp1 --yes" + hosts).exits(0)
		load := r.write(r.lab.Kubeconfig())
		r.despiteKills("cp-scale --yes --replicas 3 --force"+hosts).exits(0, "cp1 loses its roles: control plane, etcd member, worker", "leadership away from cp1").logged()
		load.settled().noneDropped(disruptions{leaderMoves: 1, apiServerStops: 2})
		r.equal("Nodes", r.nodes(), "cp3 cp4 cp5")
		r.equal("pool", r.pool(), "cp3 cp4 cp5")
		r.diagnoses(hosts, "Healthy")
		r.on("cp1", "ls /var/lib/kubectl-cp/aside-*/etcd/member/snap/db; ! pidof etcd kube-apiserver")
		r.tidy()
	})
	r.step("replaces a host that is off with one that it removed before", func(r rig) {
		soakOnly(r)
		r.must(r.lab.Host("cp4").Stop())
		r.diagnoses(hosts, "Unhealthy node.down@cp4")
		scale(r, "--replicas 3").exits(1, "--remove cp4")
		out := scale(r, "--replicas 3 --remove cp4").exits(0, "If it returns, run kubeadm reset").logged().stderr.String()
		if strings.Index(out, "done    Remove the etcd member of cp4") > strings.Index(out, "start   Join cp1") {
			r.Error("the new member came before the dead one had gone")
		}
		r.equal("members", r.members(hosts), "cp1 cp3 cp5")
		r.diagnoses(hosts, "Healthy")
		r.kubectl("cp-scale --replicas 3 --remove cp3 --dry-run"+hosts).exits(0, "Replace cp3 with cp2").logged()
		r.tidy()
	})
	r.step("swaps an expired node for a spare", func(r rig) { swapsTheOldest(r, hosts) })
	r.step("renews certificates that have expired", func(r rig) { renewsTheExpired(r, hosts) })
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
	load.stop().noneDropped(disruptions{closedAtBalancer: 2})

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
	r.tidy()
}
