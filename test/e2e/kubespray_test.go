//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestKubespray has a proxy on each worker, etcd under systemd on the control-plane nodes, and a bastion.
func TestKubespray(t *testing.T) {
	r := up(t, lab.KubesprayCluster)
	r.step("the layout is in place", hasKubespraysLayout)
	r.step("the control: a worker whose proxy lists no running apiserver is cut off", aStaleProxyCutsAWorkerOff)
	r.step("the control: a worker that was briefly NotReady is noticed", aBriefNotReadyIsNoticed)
	replacesEveryNode(r)
	r.step("reaches etcd with the API down, on hosts that forbid forwarding", reachesEtcdWithNoAPI)
}

func reachesEtcdWithNoAPI(r rig) {
	const setting = "/etc/ssh/sshd_config.d/00-no-forwarding.conf"
	nodes := strings.Fields(r.nodes())
	for _, node := range nodes {
		r.on(node, "echo AllowTcpForwarding no >"+setting+"; systemctl reload ssh")
		r.holds(node, "sshd -T | grep -x 'allowtcpforwarding no'")
	}
	// No apiserver runs on the bastion.
	report, p := r.report(" --ssh=" + strings.Join(nodes, ",") + " --ssh-config " + r.lab.SSHConfig() +
		" --server https://" + r.lab.Host("bastion").Address + ":6443")
	p.logged()
	r.equal("members", len(report.Etcd.Members), 3)
	r.equal("live voters", report.Etcd.LiveVoters, 3)
	for _, node := range nodes {
		r.on(node, "rm "+setting+"; systemctl reload ssh")
	}
}

// ssh runs a script on a host with the system's ssh and the lab's ssh_config.
func (r rig) ssh(host, script string, options ...string) (string, error) {
	args := append([]string{"-F", r.lab.SSHConfig(), "-o", "BatchMode=yes"}, options...)
	out, err := r.command(r.Context(), "ssh", append(args, host, script)...).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// namesEndpoint demands that a ConfigMap, given as kubectl's arguments, names a host:port.
func (r rig) namesEndpoint(configMap, endpoint string) {
	r.Helper()
	r.kubectl("get configmap -o jsonpath={.data} "+configMap).says(0, endpoint)
}

func hasKubespraysLayout(r rig) {
	cp1 := r.lab.Host("cp1").Address + ":6443"
	r.namesEndpoint("kubeadm-config -n kube-system", "controlPlaneEndpoint: "+cp1)
	r.namesEndpoint("cluster-info -n kube-public", cp1)
	r.namesEndpoint("kube-proxy -n kube-system", "https://127.0.0.1:6443")
	for _, node := range []string{"cp1", "cp2", "cp3"} {
		r.holds(node, "set -a; . /etc/etcd.env; test $(etcdctl member list | grep -c ', started, etcd[123],') = 3")
		r.holds(node, "cd "+etcdSSL+"; ls ca-key.pem member-cp2.pem admin-cp3-key.pem node-cp1.pem node-cp3-key.pem")
		r.holds(node, "test -L /etc/kubernetes/pki; test ! -e "+manifests+"etcd.yaml")
	}
	for _, worker := range lab.WorkerNames() {
		r.holds(worker, "grep 'server: https://"+lab.LocalProxyEndpoint+"' /etc/kubernetes/kubelet.conf")
		r.holds(worker, "curl -fsS http://localhost:8081/healthz; pidof kube-proxy")
		r.awaitOutput(time.Minute, "get pods -n kube-system -l k8s-app=kube-nginx -o name", "nginx-proxy-"+worker)
	}

	for _, node := range []string{"cp3", "cp1"} {
		r.must(r.lab.PointKubeconfigAt(r.lab.Host(node)))
		r.kubectl("get nodes -v 6").says(0, "https://"+r.lab.Host(node).Address+":6443/")
	}

	users, err := r.ssh("cp4", "echo $(id -un) $(sudo -n id -un)")
	if err != nil || users != lab.SudoUser+" root" {
		r.Errorf("ssh through the bastion: %v: %s", err, users)
	}
	for refusal, options := range map[string][]string{
		"Connection refused": {"-o", "ProxyJump=none"},
		"Permission denied":  {"-l", "root"},
	} {
		out, _ := r.ssh("cp4", "true", options...)
		if !strings.Contains(out, refusal) {
			r.Errorf("ssh %v says %q, want %q", options, out, refusal)
		}
	}
}

// aStaleProxyCutsAWorkerOff shows what each worker would face if all the nodes were replaced and nginx not told.
func aStaleProxyCutsAWorkerOff(r rig) {
	const reload = "; kill -HUP $(pgrep -f '^nginx: master')"
	// No apiserver runs on the spare host.
	stale := `sed -i 's/server 10[0-9.]*:/server ` + r.lab.Host("cp4").Address + `:/' ` + lab.NginxConfig
	load := r.writeFromWorkers(lab.LocalProxyEndpoint).awaitAllWriters()
	r.on("w1", "cp "+lab.NginxConfig+" /root/; "+stale+reload)
	load.awaitFailureFrom("w1")
	r.on("w1", "cp /root/nginx.conf "+lab.NginxConfig+reload)
	load.awaitAllWriters().stop().except("w1").noneFailed()
}

func aBriefNotReadyIsNoticed(r rig) {
	soakOnly(r) // It tests the tests, which seldom change.
	workers := r.watchWorkers()
	// The kubelet corrects this at its next update.
	r.get("patch node w2 --subresource status -p", `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
	err := workers.check()
	if err == nil || !strings.Contains(err.Error(), "w2") || strings.Contains(err.Error(), "w1") {
		r.Errorf("the watch says %v, want it to name only w2", err)
	}
}
