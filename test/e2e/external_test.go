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
		const flag = "grep -z ^--etcd-servers= /proc/$(pidof kube-apiserver)/cmdline"
		places["the running apiserver on "+host] = r.on(host, flag)
		r.equal("manifests on "+host, strings.Fields(r.on(host, "ls -A "+manifests+" | grep -v kubelet-keep")),
			"[kube-apiserver.yaml kube-controller-manager.yaml kube-scheduler.yaml]")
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

const etcdSSL = "/etc/ssl/etcd/ssl/"

// privateKeys lists the files with a key wherever etcd or kubectl-cp may have put one.
func (r rig) privateKeys(host string) string {
	const search = "grep -rls 'PRIVATE KEY' /etc/ssl/etcd /var/lib/kubectl-cp | sort | xargs -r -n 1 basename"
	return strings.Join(strings.Fields(r.on(host, search)), " ")
}

// backsUp demands that the host's timer runs, and that its service saves the host's own member.
func (r rig) backsUp(host string) {
	r.Helper()
	r.holds(host, "systemctl is-enabled backup-etcd.timer && systemctl is-active backup-etcd.timer")
	r.holds(host, "grep -F //"+r.lab.Host(host).Address+":2379 /usr/local/bin/kube-scripts/backup_etcd.sh")
	r.holds(host, "grep -F admin-"+host+"-key.pem /usr/local/bin/kube-scripts/backup_etcd.sh")
	r.holds(host, "systemctl start backup-etcd.service && ls /var/lib/etcd-backup/timer/*/snapshot.db")
}

// TestExternalEtcd has Kubespray's layout and KubeKey's backup timer.
// cp2 is a control-plane node and becomes a member too. In make test, TestKubespray adds and removes a member.
func TestExternalEtcd(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.ExternalEtcd)
	hosts := r.hosts("cp1 cp2 cp3", "w1 w2", "e2 cp2 e1")
	scale := func(r rig, args string) *process { return r.kubectl("cp-scale --yes " + args + hosts) }
	r.kubectl("cp-lb sync --prune --yes" + hosts).exits(0)

	r.step("refuses stale files, a blocked port and a missing CA key", func(r rig) {
		r.on("e1", "mv "+etcdSSL+"ca-key.pem /root/")
		scale(r, "--etcd").exits(1, "key of etcd's CA was not found", "--etcd-ca-dir")
		r.on("e1", "mv /root/ca-key.pem "+etcdSSL)
		r.on("e2", "mkdir -p /var/lib/etcd/member")
		r.must(r.lab.Host("e2").Cut(2380))
		scale(r, "--etcd").exits(1, "stale files: /var/lib/etcd", "e2 cannot reach", "e1 cannot reach").logged()
		r.must(r.lab.Host("e2").Reconnect())
	})
	r.step("rolls back a learner that does not start", func(r rig) {
		scale(r, "--etcd --set-aside-leftovers --etcd-binary /bin/true").
			exits(1, "Start etcd on cp2", "Remove the etcd member of cp2", "Nothing is left in flight").logged()
		r.equal("members", r.members(hosts), "e1")
		r.equal("keys on cp2", r.privateKeys("cp2"), "node-cp1-key.pem node-cp2-key.pem")
		r.holds("cp2", "! systemctl is-enabled backup-etcd.timer")
		r.leavesNothingBehind()
	})
	r.step("grows to three, and drops no write", func(r rig) {
		scale(r, "--etcd --set-aside-leftovers --dry-run").says(0,
			"e2 gets backup-etcd.timer from e1", "e2 gets the certificate directory of e1, with the CA's key").logged()
		load := r.writeEverywhere()
		r.despiteKills("cp-scale --yes --etcd --set-aside-leftovers"+hosts).exits(0, "Scale etcd from 1 to 3").logged()
		// w1 knows only cp1, whose apiserver restarts.
		load.settled().noneDropped(apiServerStop)
		for _, host := range []string{"e2", "cp2"} {
			r.equal("keys on "+host, r.privateKeys(host), r.privateKeys("e1"))
			r.holds(host, "cd "+etcdSSL+"; ls ca-key.pem member-e1.pem member-e2.pem admin-cp2.pem")
			r.equal("readable keys on "+host, r.on(host, "find "+etcdSSL+" -name '*-key.pem' -perm /077"), "")
			r.backsUp(host)
		}
		r.usersAreWell()
		r.diagnoses(hosts, "Healthy")
		r.listsEverywhere("cp1 cp2", "e1 e2 cp2")
		scale(r, "--etcd").exits(0, "Unchanged")
		r.leavesNothingBehind()
	})
	r.step("every apiserver survives the loss of the first member", func(r rig) {
		r.on("e1", "systemctl stop etcd")
		for _, host := range []string{"cp1", "cp2"} {
			r.eventually(time.Minute, func() error {
				server := "https://" + r.lab.Host(host).Address + ":6443"
				name := fmt.Sprint(host, time.Now().UnixNano())
				return r.kubectl("create configmap --request-timeout 3s --server "+server, name).failure()
			})
		}
		r.diagnoses(hosts, "Unhealthy etcd.unreachable@e1")
		r.on("e1", "systemctl start etcd")
		r.diagnoses(hosts, "Healthy")
	})
	r.step("the control plane grows, and loses a node whose member stays", func(r rig) {
		r.get("delete statefulset,pvc --all -n " + lab.WorkloadNamespace) // Its volume is on cp2.
		r.get("delete pv --all")
		load := r.writeEverywhere()
		scale(r, "--replicas 3 --set-aside-leftovers"+joinFlags).exits(0).logged()
		scale(r, "--replicas 2 --remove cp2").exits(0, "Its etcd member and data stay").logged()
		load.settled().noneDropped(apiServerStop)
		r.equal("Nodes", r.nodes(), "cp1 cp3")
		r.resolvesEndpointTo("w1", "cp1 cp3")
		// The later steps expect w1 to know only cp1.
		r.must(r.lab.Host("w1").Repoint(r.Context(), r.lab.Host("cp1").Address))
		r.on("cp2", "test -s /var/lib/etcd/member/snap/db")
		r.backsUp("cp2")
		r.usersAreWell()
		r.diagnoses(hosts, "Healthy")
	})
	r.step("refuses to leave --etcd-servers-overrides naming a removed member", func(r rig) {
		url := "https://" + r.lab.Host("e2").Address + ":2379"
		addFlag := `s|^\( *\)- --etcd-servers=.*|&\n\1- --etcd-servers-overrides=/events#` + url + "|"
		r.on("cp1", "sed '"+addFlag+"' "+manifests+"kube-apiserver.yaml >/root/edited")
		// The kill only spares the test the apiserver's half minute of grace.
		r.on("cp1", "old=$(pidof kube-apiserver); mv /root/edited "+manifests+"kube-apiserver.yaml; kill -9 $old")
		r.diagnoses(hosts, "Healthy")
		scale(r, "--etcd --remove e2 --dry-run").says(1, "--etcd-servers-overrides names "+url+", on e2")
	})
	r.step("shrinks to the newest member, and drops no write", func(r rig) {
		// e2 is made like a member that was added by hand.
		r.on("e2", "rm "+etcdSSL+"ca-key.pem")
		r.on("e2", "systemctl disable --now backup-etcd.timer; rm -r /usr/local/bin/kube-scripts")
		r.kubectl("cp-etcd move-leader e1 --yes" + hosts).exits(0)
		scale(r, "--etcd --replicas 1 --dry-run").says(0,
			"backup-etcd.timer is disabled on e1", "get the key of etcd's CA and backup-etcd.timer from e1").logged()
		load := r.writeEverywhere()
		r.despiteKills("cp-scale --yes --etcd --replicas 1"+hosts).
			exits(0, "leadership away from e1", "delete e1 from the group etcd").logged()
		load.settled().noneDropped(leaderMove, apiServerStop)
		r.equal("members", r.members(hosts), "e2")
		r.listsEverywhere(r.nodes(), "e2")
		r.holds("e2", "ls "+etcdSSL+"ca-key.pem")
		r.backsUp("e2")
		for _, host := range []string{"e1", "cp2"} {
			r.holds(host, "! systemctl is-enabled etcd && ! systemctl is-enabled backup-etcd.timer")
			data := r.on(host, "find /var/lib/etcd /var/lib/kubectl-cp -name db -o -name '*.wal' || true")
			r.equal("data on "+host, data, "")
			want := ""
			if strings.Contains(r.nodes(), host) {
				want = "node-cp1-key.pem node-cp2-key.pem" // These are for its apiserver.
			}
			r.equal("keys on "+host, r.privateKeys(host), want)
		}
		r.usersAreWell()
		// The removed hosts could join again.
		r.kubectl("cp-scale --etcd --dry-run"+hosts).exits(0, "Scale etcd from 1 to 3")
		r.leavesNothingBehind()
	})
	r.step("NOSPACE is named, and fixed by the commands in its hint", func(r rig) {
		r.on("e2", "echo ETCD_QUOTA_BACKEND_BYTES=33554432 >>/etc/etcd.env; systemctl restart etcd")
		const fill = "set -a; . /etc/etcd.env; " +
			"for i in $(seq 99); do head -c 1000000 /dev/zero | etcdctl put filler; done"
		_, err := r.lab.Host("e2").Shell(context.Background(), fill)
		if err == nil || !strings.Contains(err.Error(), "space exceeded") {
			r.Fatalf("filling etcd: %v", err)
		}
		r.diagnoses(hosts, "Unhealthy etcd.alarm@etcd")
		r.kubectl("cp-etcd disarm --yes"+hosts).exits(1, "still fills")
		r.kubectl("cp-etcd defrag --yes"+hosts).exits(0, "without the lock", "Compact").logged()
		r.kubectl("cp-etcd disarm --yes" + hosts).exits(0)
		r.succeedsWithin(time.Minute, "create configmap after-the-alarm")
	})
}

// TestExternalEtcdV4 has KubeKey v4's layout, where the CA's key is only in its work directory,
// and every host has a server.key.
func TestExternalEtcdV4(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.ExternalEtcdV4)
	hosts := r.hosts("cp1 cp2", "", "e1 e2")
	r.kubectl("cp-scale --etcd --yes" + hosts).exits(0).logged()
	r.listsEverywhere("cp1 cp2", "e1 e2")
	r.equal("keys on e2", r.privateKeys("e2"), "server.key")
	r.kubectl("cp-scale --etcd --yes --remove e1 --keep-data"+hosts).
		says(0, "e1 keeps /var/lib/etcd/member.removed-").logged()
	r.holds("e1", "ls /var/lib/etcd/member.removed-*/snap/db")
	r.equal("keys on e1", r.privateKeys("e1"), "")
}

// TestExternalEtcdV3 has KubeKey v3's layout, where the CA's key is on the hosts.
// Both new members are Kubernetes nodes.
func TestExternalEtcdV3(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.ExternalEtcdV3)
	hosts := r.hosts("cp1 cp2", "", "e1 cp1 cp2")
	r.kubectl("cp-scale --etcd --yes --no-snapshot --etcd-ca-dir " + r.TempDir() + hosts).exits(0).logged()
	r.listsEverywhere("cp1 cp2", "e1 cp1 cp2")
	r.on("cp2", "grep -x ETCD_NAME=etcd-cp2 /etc/etcd.env; systemctl is-enabled etcd")
	r.on("cp2", "cd "+etcdSSL+"; ls member-cp2.pem admin-cp2-key.pem")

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
