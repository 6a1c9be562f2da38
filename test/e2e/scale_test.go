//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// cp-scale on a cluster that has been lived in, as steps of TestKubeadm.

func (r rig) scale(hosts, args string) *process {
	r.Helper()
	return r.start("cp-scale --yes --ignore-preflight-errors SystemVerification " + args + hosts)
}

func refusesHostsThatAreNotReady(r rig, hosts string) {
	r.on("cp4", "mv /usr/local/bin/kubelet /root/; mkdir -p /var/lib/etcd/member")
	r.on("cp4", "systemd-run --unit squatter socat TCP-LISTEN:2379,fork,reuseaddr -")
	r.must(r.lab.Host("cp5").Cut(2380))
	r.on("cp1", "echo '{}' > "+manifests+"haproxy.yaml")
	r.scale(hosts, "--replicas 5").says(1,
		"it has no kubelet", "stale files: /var/lib/etcd", "port 2379 is in use",
		"cp5 cannot reach", "cp2 cannot reach", "haproxy.yaml",
	).logged()
	r.on("cp1", "rm "+manifests+"haproxy.yaml")
	r.must(r.lab.Host("cp5").Reconnect())
	r.on("cp4", "mv /root/kubelet /usr/local/bin/; systemctl stop squatter")
	r.scale(hosts, "--replicas 4").says(1, "--allow-even")
	r.scale(hosts, "--replicas 7").says(1, "has 2 to spare")
	r.scale(hosts, "--replicas 1 --server https://"+r.lab.Host("cp1").Address+":6443").says(1, "which is cp1 itself")
	r.leavesNothingBehind()
}

func refusesPeersThatDisagree(r rig, hosts string) {
	const grow = "--replicas 5 --set-aside-leftovers --dry-run"
	r.on("cp3", "cp "+lab.AuditPolicy+" /root/policy; echo 'omitManagedFields: true' >>"+lab.AuditPolicy)
	r.scale(hosts, grow).says(1, lab.AuditPolicy+" differs between cp1 and cp3", "--like NODE")
	r.scale(hosts, grow+" --like cp2").says(0, "cp4 is made like its peers")
	r.scale(hosts, grow+" --like cp9").says(1, "Name one of: cp1, cp2, cp3")
	r.on("cp3", "cat /root/policy >"+lab.AuditPolicy)
}

func refusesToRemoveWhatOthersNeed(r rig, hosts string) {
	swap := func(node string) *process {
		return r.scale(hosts, "--replicas 3 --set-aside-leftovers --dry-run --remove "+node)
	}
	swap("cp1").says(0, "On w1, the entry for "+lab.EndpointName+" in /etc/hosts is rewritten",
		"Point the API's clients at cp2, cp3, cp4").logged()
	swap("cp2").says(1, "data-cp2 (claim shop/data) can be on no other node", "--abandon-pinned").logged()
	r.on("w1", "systemctl stop ssh")
	swap("cp3").says(1, "w1 could not be asked", "List them in the inventory")
	r.on("w1", "systemctl start ssh")

	cp3 := r.lab.Host("cp3").Address
	replaceServer := func(old, replacement string) {
		r.on("cp1", fmt.Sprintf(`export KUBECONFIG=/etc/kubernetes/admin.conf
			kubectl get configmap -n kube-system kube-proxy -o yaml |
				sed 's#//%s:#//%s:#' | kubectl replace -f -`, old, replacement))
	}
	replaceServer(lab.EndpointName, cp3)
	swap("cp3").says(0, "The ConfigMap kube-system/kube-proxy gets "+lab.EndpointName+":6443 as the API's server")
	replaceServer(cp3, lab.EndpointName)

	r.must(r.lab.Host("w2").Repoint(r.Context(), "127.0.0.1"))
	r.on("w2", "mkdir /etc/nginx; printf 'upstream api {\n  server "+cp3+":6443;\n}\n' >/etc/nginx/nginx.conf")
	swap("cp3").says(1, "on w2, the local proxy (/etc/nginx/nginx.conf) lists no apiserver that stays")
	r.on("w2", "rm -r /etc/nginx")
	r.must(r.lab.Host("w2").Repoint(r.Context(), lab.BalancerAddress()))
	swap("cp3").says(0, "Replace cp3 with cp4").logged()
}

// secretDirs are where a node may hold the cluster's keys.
const secretDirs = "/etc/kubernetes/ /var/lib/kubectl-cp /var/lib/kubelet"

// isUntouchedSpare demands that an aborted join has left nothing of the cluster's on the host.
func (r rig) isUntouchedSpare(hosts, spare, ownKey string) {
	r.Helper()
	r.equal("the spare's encryption key", r.on(spare, "sha256sum "+lab.EncryptionConfig), ownKey)
	r.holds(spare, "! grep "+lab.EndpointName+" /etc/hosts")
	r.holds(spare, "test ! -e /var/lib/etcd/member; test ! -e "+lab.AuditPolicy)
	r.holds(spare, "! grep -rls 'PRIVATE KEY' "+secretDirs+" /run/kubectl-cp-join")
	r.equal("Nodes", r.nodes(), "cp1 cp2 cp3")
	r.equal("members", r.members(hosts), "cp1 cp2 cp3")
	r.equal("pool", r.pool(), "cp1 cp2 cp3")
	r.leavesNothingBehind()
}

func endsAJoinThatCannotSucceed(r rig, hosts string) {
	ownKey := r.on("cp4", "sha256sum "+lab.EncryptionConfig)
	const patch = `[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--no-such-flag"}]`
	r.on("cp4", "mkdir -p /var/lib/etcd/member /root/patches; echo '"+patch+"' >/root/patches/kube-apiserver+json.json")
	r.on("cp4", "mkdir -p "+manifests+"; echo '# The operator put this here.' >"+manifests+"notes.txt")
	r.scale(hosts, "--replicas 4 --allow-even --set-aside-leftovers --patches /root/patches").says(1,
		"kube-apiserver exits whenever it starts", "unknown flag: --no-such-flag", "Nothing is left in flight",
	).logged()
	r.on("cp4", "rm "+manifests+"notes.txt; ls -d /var/lib/kubectl-cp/aside-*/etcd/member")
	r.isUntouchedSpare(hosts, "cp4", ownKey)
}

func abortsAJoinOnCtrlC(r rig, hosts string) {
	ownKey := r.on("cp4", "sha256sum "+lab.EncryptionConfig)
	// This kubeadm begins a join, and never gets any further.
	const stuck = `#!/bin/sh
[ "$1" = join ] || exec /usr/local/bin/kubeadm "$@"
echo '[preflight] Stuck here'
while sleep 1; do :; done`
	r.must(r.lab.Host("cp4").WriteFile("/usr/local/sbin/kubeadm", []byte(stuck), 0o755))
	defer r.on("cp4", "rm /usr/local/sbin/kubeadm")
	joining := r.scale(hosts, "--replicas 4 --allow-even --no-snapshot --set-aside-leftovers").
		reaches("[preflight] Stuck here")
	joining.signal(syscall.SIGINT).says(1, "it was interrupted", "Nothing is left in flight").logged()
	r.isUntouchedSpare(hosts, "cp4", ownKey)
}

// customizeForJoin changes the cluster in ways that only a join notices.
func customizeForJoin(r rig) {
	// Hardened clusters show cluster-info to nobody.
	r.get("delete rolebinding -n kube-public kubeadm:bootstrap-signer-clusterinfo")
	// The balancer's address is now in the certificates alone, as if it had been added by hand.
	r.on("cp1", `export KUBECONFIG=/etc/kubernetes/admin.conf
		kubectl get configmap -n kube-system kubeadm-config -o yaml |
			sed 's/- `+lab.BalancerAddress()+`$/- other.example.com/' | kubectl replace -f - | grep replaced`)
	for _, host := range []string{"cp1", "cp2", "cp3"} {
		r.on(host, `cd /etc/systemd/system
			printf '[Timer]\nOnCalendar=2099-01-01\n[Install]\nWantedBy=timers.target\n' >k8s-certs-renew.timer
			printf '[Service]\nType=oneshot\nExecStart=/usr/local/bin/k8s-certs-renew.sh\n' >k8s-certs-renew.service
			printf '#!/bin/sh\nkubeadm certs check-expiration\n' >/usr/local/bin/k8s-certs-renew.sh
			chmod +x /usr/local/bin/k8s-certs-renew.sh
			systemctl enable --now k8s-certs-renew.timer`)
	}
}

func (r rig) isLikeItsPeers(host string) {
	r.Helper()
	r.holds(host, fmt.Sprintf("grep -q quota-backend-bytes=%d /proc/$(pidof etcd)/cmdline", lab.EtcdQuota))
	r.holds(host, "test -s "+lab.AuditLog+"; grep -q GOGC /proc/$(pidof kube-apiserver)/environ")
	r.holds(host, "test -L /etc/kubernetes/pki; test $(stat -c %a "+lab.EncryptionConfig+") = 600")
	r.holds(host, "systemctl is-active k8s-certs-renew.timer; test -x /usr/local/bin/k8s-certs-renew.sh")
	r.holds(host, "grep -A1 'control_plane_endpoint BEGIN' /etc/hosts | grep -x '127.0.0.1 "+lab.EndpointName+"'")
	server := "https://" + r.lab.Host(host).Address + ":6443"
	r.get("get --raw /readyz --server " + server + " --tls-server-name " + lab.BalancerAddress())
	const fields = `{.status.capacity.pods},{.spec.taints},{.metadata.labels.example\.com/pool}`
	r.equal("the pods, taints and pool of "+host, r.get("get node "+host+" -o jsonpath="+fields), "150,,system")
}

func (r rig) holdsNothingOfTheCluster(host string) {
	r.Helper()
	r.holds(host, "! grep -rlsE 'PRIVATE KEY|client-key-data|aescbc' "+secretDirs)
	r.holds(host, "! find /var/lib/etcd /var/lib/kubectl-cp -name db | grep .")
	r.holds(host, "! pidof etcd kube-apiserver")
	r.holds(host, "! systemctl is-enabled k8s-certs-renew.timer")
}

func swapsTheLeader(r rig, hosts string) {
	customizeForJoin(r)
	r.kubectl("cp-etcd move-leader cp1 --yes" + hosts).exits(0)
	load := r.writeEverywhere()
	r.despiteKills("cp-scale --yes --replicas 3 --remove cp1 --set-aside-leftovers"+hosts+joinFlags).
		says(0, "Replace cp1 with cp4", "verified snapshot", "leadership away from cp1").logged()
	load.settled().noneDropped(leaderMove, apiServerStop)
	r.equal("pool", r.pool(), "cp2 cp3 cp4")
	r.diagnoses(hosts, "Healthy")
	r.usersAreWell()
	r.resolvesEndpointTo("w1", "cp2 cp3 cp4")
	r.isLikeItsPeers("cp4")
	r.holdsNothingOfTheCluster("cp1")
	r.leavesNothingBehind()
}

func growsToFive(r rig, hosts string) {
	customizeForJoin(r)
	load := r.writeEverywhere()
	killed := r.scale(hosts, "--replicas 5 --set-aside-leftovers").reaches("start   Join cp4")
	r.eventually(time.Minute, func() error {
		const joining = "grep -q '^.preflight' /var/lib/kubectl-cp/join.log; pidof kubeadm"
		_, err := r.lab.Host("cp4").Shell(r.Context(), joining)
		return err
	})
	r.equal("pool", r.pool(), "cp1 cp2 cp3 (cp4)")
	r.holdsNoSecret("a command line on cp4", r.on("cp4", "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '"))
	killed.signal(syscall.SIGKILL)
	r.despiteKills("cp-scale --yes --replicas 5 --set-aside-leftovers"+hosts+joinFlags).says(0,
		"did not finish", "verified snapshot", "Done",
		"--audit-policy-file="+lab.AuditPolicy, "no taint", "the timers k8s-certs-renew.timer",
		"cp4 had its own "+lab.EncryptionConfig,
	).logged()
	r.holdsNoSecret("what the join left on cp4", r.on("cp4", "cat /var/lib/kubectl-cp/join* 2>/dev/null || true"))
	r.holds("cp4", "test ! -e /run/kubectl-cp-join")
	load.settled().noneFailed()
	r.diagnoses(hosts, "Healthy")
	r.equal("pool", r.pool(), "cp1 cp2 cp3 cp4 cp5")
	r.usersAreWell()
	r.resolvesEndpointTo("w1", "cp1 cp2 cp3 cp4 cp5")
	r.resolvesEndpointTo("w2", "lb")
	r.isLikeItsPeers("cp4")
	r.isLikeItsPeers("cp5")
	r.leavesNothingBehind()
}

// findsAWorkerThatNoCheckSaw sends w1 to cp1 by way of a relay, which no file on w1 shows.
func findsAWorkerThatNoCheckSaw(r rig, hosts string) {
	relay := "socat TCP-LISTEN:6443,fork,reuseaddr TCP:" + r.lab.Host("cp1").Address + ":6443"
	r.on("w2", "systemd-run --unit relay "+relay)
	r.must(r.lab.Host("w1").Repoint(r.Context(), r.lab.Host("w2").Address))
	r.scale(hosts, "--replicas 4 --allow-even --no-snapshot --force").says(1,
		"no heartbeat yet from w1 since the apiserver on cp1 stopped",
		"Start the apiserver on cp1 again", "Nothing is left in flight",
	).logged()
	r.must(r.lab.Host("w1").Repoint(r.Context(), lab.BalancerAddress()))
	r.on("w2", "systemctl stop relay")
	r.equal("members", r.members(hosts), "cp1 cp2 cp3 cp4 cp5")
	r.diagnoses(hosts, "Healthy")
	r.leavesNothingBehind()
}

func namesTheBudgetThatBlocksADrain(r rig, hosts string) {
	r.must(r.lab.Host("w1").Repoint(r.Context(), lab.BalancerAddress()))
	r.get("run guarded --image "+r.pauseImage("cp1"), "--overrides", `{"spec":{"nodeName":"cp1","hostNetwork":true}}`)
	r.get("create pdb guard --selector run=guarded --min-available 1")
	r.get("wait pod guarded --for condition=Ready --timeout 1m")
	const shrink = "--replicas 3 --abandon-pinned --no-snapshot"
	r.scale(hosts, shrink).says(1, "default/guarded", "--force")
	r.scale(hosts, shrink+" --force --drain-timeout 3s").says(1,
		"pod default/guarded may not go yet", "budget guard", "Uncordon cp1", "Nothing is left in flight",
	).logged()
	r.get("delete pdb guard")
	r.leavesNothingBehind()
}

func shrinksToThree(r rig, hosts string) {
	r.get("delete statefulset database -n " + lab.WorkloadNamespace)
	r.on("cp1", "mkdir -p /root/.kube; cp /etc/kubernetes/admin.conf /root/.kube/config")
	r.on("cp1", "cp -aL /etc/kubernetes/pki /etc/kubernetes/pki.old")
	r.kubectl("cp-etcd move-leader cp1 --yes" + hosts).exits(0)
	load := r.writeEverywhere()
	r.despiteKills("cp-scale --yes --replicas 3 --force --abandon-pinned"+hosts).says(0,
		"cp1 loses its roles: control plane, etcd member", "leadership away from cp1",
		"cp2 leaves, although the bound volumes data-cp2",
	).logged()
	load.settled().noneDropped(leaderMove, apiServerStop)
	r.equal("Nodes", r.nodes(), "cp3 cp4 cp5")
	r.equal("pool", r.pool(), "cp3 cp4 cp5")
	r.diagnoses(hosts, "Healthy")
	r.usersAreWell()
	r.holdsNothingOfTheCluster("cp1")
	r.holdsNothingOfTheCluster("cp2")
	r.holds("cp1", "test ! -e /root/.kube/config")
	r.leavesNothingBehind()
}

func swapsTheLastOriginalNode(r rig, hosts string) {
	load := r.writeEverywhere()
	r.scale(hosts, "--replicas 3 --remove cp3 --keep-data").
		says(0, "Replace cp3 with cp1", "cp3 keeps /var/lib/etcd/member.removed-").logged()
	load.settled().noneDropped(leaderMove, apiServerStop)
	r.equal("Nodes", r.nodes(), "cp1 cp4 cp5")
	zone := r.get(`get node cp1 -o jsonpath={.metadata.labels.topology\.kubernetes\.io/zone}`)
	r.equal("the zone of cp3's successor", zone, "zone-3")
	r.diagnoses(hosts, "Healthy")
	r.usersAreWell()
	r.isLikeItsPeers("cp1")
	r.on("cp3", "test -s /var/lib/etcd/member.removed-*/snap/db; rm -r /var/lib/etcd/member.removed-*")
	r.holdsNothingOfTheCluster("cp3")
	r.leavesNothingBehind()
}

func replacesAHostThatIsOff(r rig, hosts string) {
	r.must(r.lab.Host("cp4").Stop())
	r.diagnoses(hosts, "Unhealthy node.down@cp4")
	r.scale(hosts, "--replicas 3").says(1, "--remove cp4")
	replacement := r.scale(hosts, "--replicas 3 --remove cp4").
		says(0, awaitsTheLeader+" cp4", "If it returns, run kubeadm reset").logged()
	out := replacement.stderr.String()
	if strings.Index(out, "done    Remove the etcd member of cp4") > strings.Index(out, "start   Join cp2") {
		r.Error("the new member came before the dead one had gone")
	}
	r.equal("members", r.members(hosts), "cp1 cp2 cp5")
	r.diagnoses(hosts, "Healthy")
	r.usersAreWell()
	r.isLikeItsPeers("cp2")
	r.leavesNothingBehind()
}
