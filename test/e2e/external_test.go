//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// listsEverywhere demands that the apiservers, kubeadm and KubeKey know exactly these members.
func (r rig) listsEverywhere(apiServers, members string) {
	r.Helper()
	places := map[string]string{
		"kubeadm-config": r.get("get configmap kubeadm-config -n kube-system -o jsonpath={.data.ClusterConfiguration}"),
		"KubeKey's copy": r.on("cp1", "cat /etc/kubernetes/kubeadm-config.yaml"),
	}
	for _, host := range strings.Fields(apiServers) {
		places["the running apiserver on "+host] = r.on(host, "cat /proc/$(pidof kube-apiserver)/cmdline")
		r.equal("manifests on "+host, strings.Fields(r.on(host, "ls -A "+manifests+" | grep -v kubelet-keep")), "[kube-apiserver.yaml kube-controller-manager.yaml kube-scheduler.yaml]")
	}
	for place, text := range places {
		r.equal("members in "+place, strings.Count(text, ":2379"), len(strings.Fields(members)))
		for _, member := range strings.Fields(members) {
			if !strings.Contains(text, r.lab.Host(member).Address+":2379") {
				r.Errorf("%s lacks %s", place, member)
			}
		}
	}
}

// TestExternalEtcd has KubeKey v4's layout. cp2 is a control-plane node and becomes a member too.
func TestExternalEtcd(t *testing.T) {
	r := up(t, lab.ExternalEtcd)
	hosts := r.hosts("cp1 cp2 cp3", "", "e2 cp2 e1")
	scale := func(r rig, args string) *process { return r.kubectl("cp-scale --yes " + args + hosts) }
	r.kubectl("cp-lb sync --prune --yes" + hosts).exits(0)

	r.step("refuses leftovers, a blocked port and a missing CA key", func(r rig) {
		scale(r, "--etcd --etcd-ca-dir "+r.TempDir()).exits(1, "key of etcd's CA was not found", "--etcd-ca-dir")
		r.on("e2", "mkdir -p /var/lib/etcd/member")
		r.must(r.lab.Host("e2").Cut(2380))
		scale(r, "--etcd").exits(1, "leftovers: /var/lib/etcd", "e2 cannot reach", "e1 cannot reach").logged()
		r.must(r.lab.Host("e2").Mend())
	})
	r.step("rolls back a learner that does not start", func(r rig) {
		scale(r, "--etcd --set-aside-leftovers --etcd-binary /bin/true").exits(1, "Start etcd on cp2", "Remove the etcd member of cp2", "Nothing is left in flight").logged()
		r.equal("members", r.members(hosts), "e1")
		r.tidy()
	})
	r.step("grows to three, and drops no write", func(r rig) {
		load := r.write(r.lab.Kubeconfig())
		r.despiteKills("cp-scale --yes --etcd --set-aside-leftovers"+hosts).exits(0, "Scale etcd from 1 to 3").logged()
		load.settled().noneDropped(disruptions{apiServerStops: 2})
		r.diagnoses(hosts, "Healthy")
		r.listsEverywhere("cp1 cp2", "e1 e2 cp2")
		scale(r, "--etcd").exits(0, "Unchanged")
		r.tidy()
	})
	r.step("every apiserver survives the loss of the first member", func(r rig) {
		soakOnly(r)
		r.on("e1", "systemctl stop etcd")
		for _, host := range []string{"cp1", "cp2"} {
			r.eventually(time.Minute, func() error {
				return r.kubectl("create configmap --request-timeout 3s --server https://"+r.lab.Host(host).Address+":6443", fmt.Sprint(host, time.Now().UnixNano())).failure()
			})
		}
		r.diagnoses(hosts, "Unhealthy etcd.unreachable@e1")
		r.on("e1", "systemctl start etcd")
		r.diagnoses(hosts, "Healthy")
	})
	r.step("the control plane grows, and loses a node whose member stays", func(r rig) {
		soakOnly(r)
		load := r.write(r.lab.Kubeconfig())
		scale(r, "--replicas 3"+joinFlags).exits(0).logged()
		scale(r, "--replicas 2 --remove cp2").exits(0, "Its etcd member and data stay").logged()
		load.settled().noneDropped(disruptions{apiServerStops: 1})
		r.equal("Nodes", r.nodes(), "cp1 cp3")
		r.on("cp2", "test -s /var/lib/etcd/member/snap/db")
		r.diagnoses(hosts, "Healthy")
	})
	r.step("shrinks to the newest member, and drops no write", func(r rig) {
		soakOnly(r)
		r.kubectl("cp-etcd move-leader e1 --yes" + hosts).exits(0)
		load := r.write(r.lab.Kubeconfig())
		r.despiteKills("cp-scale --yes --etcd --replicas 1"+hosts).exits(0, "leadership away from e1", "delete e1 from the group etcd").logged()
		load.settled().noneDropped(disruptions{leaderMoves: 1, apiServerStops: 2})
		r.equal("members", r.members(hosts), "e2")
		r.listsEverywhere("cp1 cp3", "e2")
		r.on("e1", "ls /var/lib/kubectl-cp/aside-*/var/lib/etcd/member/snap/db; ! systemctl is-enabled etcd")
		r.kubectl("cp-scale --etcd --dry-run"+hosts).exits(0, "Scale etcd from 1 to 3") // The removed hosts could join again.
		r.tidy()
	})
	r.step("NOSPACE is named, and mended by the commands in its hint", func(r rig) {
		soakOnly(r)
		r.on("e2", "echo ETCD_QUOTA_BACKEND_BYTES=33554432 >>/etc/etcd.env; systemctl restart etcd")
		_, err := r.lab.Host("e2").Shell(context.Background(), "set -a; . /etc/etcd.env; for i in $(seq 99); do head -c 1000000 /dev/zero | etcdctl put filler; done")
		if err == nil || !strings.Contains(err.Error(), "space exceeded") {
			r.Fatalf("filling etcd: %v", err)
		}
		r.diagnoses(hosts, "Unhealthy etcd.alarm@etcd")
		r.kubectl("cp-etcd disarm --yes"+hosts).exits(1, "still fills")
		r.kubectl("cp-etcd defrag --yes"+hosts).exits(0, "without the lock", "Compact").logged()
		r.kubectl("cp-etcd disarm --yes" + hosts).exits(0)
		r.eventually(time.Minute, func() error { return r.kubectl("create configmap after-the-alarm").failure() })
	})
}

// TestExternalEtcdV3 has KubeKey v3's layout, where the CA's key is on the hosts. Both new members are Kubernetes nodes.
func TestExternalEtcdV3(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.ExternalEtcdV3)
	hosts := r.hosts("cp1 cp2", "", "e1 cp1 cp2")
	r.kubectl("cp-scale --etcd --yes --no-snapshot --etcd-ca-dir " + r.TempDir() + hosts).exits(0).logged()
	r.listsEverywhere("cp1 cp2", "e1 cp1 cp2")
	r.on("cp2", "grep -x ETCD_NAME=etcd-cp2 /etc/etcd.env; cd /etc/ssl/etcd/ssl; ls member-cp2.pem admin-cp2-key.pem; systemctl is-enabled etcd")

	r.must(r.lab.Host("e1").Stop())
	r.diagnoses(hosts, "Unhealthy lb.stray@balancer node.down@e1")
	// etcd's election can cost the scheduler its Lease, and a change is refused until a restarted one holds it again.
	var plan *process
	r.eventually(2*time.Minute, func() error {
		plan = r.kubectl("cp-scale --etcd --remove e1 --dry-run" + hosts)
		return plan.failure()
	})
	plan.exits(0, "Remove the etcd member of e1").logged()
}
