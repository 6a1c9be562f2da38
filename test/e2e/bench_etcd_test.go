//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkMaintenance runs --deep, snapshots, a defragmentation and a swap on a database of 2 GB, under writers on
// every route to the API.
func BenchmarkMaintenance(tb *testing.B) {
	b := newBench(tb, up(tb, lab.Kubeadm).lab)
	hosts := b.hosts("cp1 cp2 cp3", "w1 w2", "")
	b.must(b.lab.Host("w1").Repoint(b.Context(), lab.BalancerAddress()))
	b.kubectl("cp-lb sync --prune --yes" + hosts).exits(0)
	b.filler("cp1").fillTo(2e9)

	measure := func(name string, procedure func()) {
		var t tally
		t.under(b.writeEverywhere(), procedure)
		t.reportAs(b, name)
	}
	run := func(line string) func() {
		return func() { b.kubectl(line).exits(0).logged() }
	}
	snapshot := "cp-etcd snapshot --yes " + filepath.Join(b.TempDir(), "backup.db")

	b.milliseconds("health", interleave(5, b.timed("cp-health"+hosts))[0])
	measure("idle", func() { time.Sleep(10 * time.Second) })
	measure("deep", run("cp-health --deep"+hosts))
	measure("deep-kubeconfig", run("cp-health --deep"))
	measure("snapshot-ssh", run(snapshot+hosts))
	measure("snapshot-kubeconfig", run(snapshot))
	measure("defrag", run("cp-etcd defrag --yes"+hosts))
	measure("defrag-usual", func() {
		const tls = " --cacert " + pki + "etcd/ca.crt --cert " + pki + "etcd/peer.crt --key " + pki + "etcd/peer.key"
		b.installEtcdTools("cp1")
		b.on("cp1", "etcdctl defrag --cluster --command-timeout 5m --endpoints https://127.0.0.1:2379"+tls)
	})
	b.get("cp-health --wait 2m")
	withSpare := b.hosts("cp1 cp2 cp3 cp4", "w1 w2", "")
	measure("swap", run("cp-scale --yes --replicas 3 --remove cp3"+withSpare+joinFlags))
}
