//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkRecovery times the outage of a cluster that loses two hosts of three, if the cure is begun at once.
func BenchmarkRecovery(tb *testing.B) {
	outage := func(name string, cure func(bench) (finish func())) {
		tb.Run(name, func(tb *testing.B) {
			b := newBench(tb, up(tb, lab.Kubeadm).lab)
			b.must(errors.Join(b.lab.Host("cp1").Stop(), b.lab.Host("cp3").Stop()))
			began := time.Now()
			finish := cure(b)
			b.awaitWrite()
			b.metric(time.Since(began).Seconds(), "api-s")
			finish()
		})
	}
	outage("ours", func(b bench) func() {
		recovery := b.start("cp-etcd recover --yes --fenced cp1,cp3 --ssh=cp2 --ssh-config " + b.lab.SSHConfig() +
			" --lb-host " + lab.BalancerAddress())
		return func() { recovery.exits(0, "Done").logged() }
	})
	outage("usual", func(b bench) func() {
		b.on("cp2", `sed 's/- etcd$/&\n    - --force-new-cluster/' `+manifests+"etcd.yaml >/root/edited;"+
			"mv /root/edited "+manifests+"etcd.yaml")
		return func() { b.get("delete node cp1 cp3") }
	})
}

// BenchmarkRestore times a restore in place, until a write succeeds again and every node's components are ready.
func BenchmarkRestore(tb *testing.B) {
	b := newBench(tb, up(tb, lab.Kubeadm).lab)
	hosts := b.hosts("cp1 cp2 cp3", "w1 w2", "")
	snapshot := filepath.Join(b.TempDir(), "snapshot.db")
	b.get("cp-etcd snapshot --yes " + snapshot + hosts)
	b.installEtcdTools(controlPlaneNodes()...)
	measure := func(name string, restore func()) {
		b.get("cp-health --wait 3m")
		b.get("create namespace afterwards")
		began := time.Now()
		restore()
		b.awaitWrite()
		b.onEveryNode(func(string) {})
		b.metric(time.Since(began).Seconds(), name+"-s")
		b.kubectl("get namespace afterwards").exits(1, "not found")
	}
	measure("ours", func() { b.get("cp-etcd restore --yes " + snapshot + hosts) })
	measure("usual", func() { b.restoreByHand(snapshot) })
}

func (b bench) awaitWrite() {
	b.succeedsWithin(3*time.Minute, "create configmap back --request-timeout 2s")
}

// restoreByHand follows etcd's "Disaster recovery".
func (b bench) restoreByHand(snapshot string) {
	content, err := os.ReadFile(snapshot)
	b.must(err)
	peer := func(node string) string { return "https://" + b.lab.Host(node).Address + ":2380" }
	var members []string
	for _, node := range controlPlaneNodes() {
		members = append(members, node+"="+peer(node))
		b.must(b.lab.Host(node).WriteFile("/root/snapshot.db", content, 0o600))
		b.on(node, "mkdir /root/manifests; mv "+manifests+"* /root/manifests/")
	}
	for _, node := range controlPlaneNodes() {
		b.awaitOnHost(node, "! "+allProcesses)
		b.on(node, fmt.Sprintf(`mv /var/lib/etcd/member /root/
			etcdutl snapshot restore /root/snapshot.db --data-dir /root/restored --name %s --initial-cluster %s \
				--initial-advertise-peer-urls %s --bump-revision 2000000000 --mark-compacted
			mv /root/restored/member /var/lib/etcd/`, node, strings.Join(members, ","), peer(node)))
	}
	for _, node := range controlPlaneNodes() {
		b.on(node, "mv /root/manifests/* "+manifests+"; systemctl restart kubelet")
	}
}

// installEtcdTools gives hosts the programs that the usual procedures need, and kubectl-cp does not.
func (b bench) installEtcdTools(hosts ...string) {
	_, dir, err := lab.Binaries(b.Context(), b.Output())
	b.must(err)
	for _, program := range []string{"etcdctl", "etcdutl"} {
		content, err := os.ReadFile(filepath.Join(dir, program))
		b.must(err)
		for _, host := range hosts {
			b.must(b.lab.Host(host).WriteFile("/usr/local/bin/"+program, content, 0o755))
		}
	}
}
