//go:build e2e

package e2e

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkMaintenance runs --deep, snapshots and a defragmentation on a database of 2 GB, under writers on every
// route to the API. If LAB_BASELINE names the bin directory of another build, that build is measured too.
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
	run := func(dir, plugin, args string) func() {
		return func() {
			var out syncBuffer
			cmd := b.command(b.Context(), filepath.Join(dir, plugin), strings.Fields(args)...)
			cmd.Stdout = &out
			cmd.Stderr = io.MultiWriter(&out, &progressReader{timeline: b.timeline})
			err := cmd.Run()
			b.Logf("%s %s\n%s", plugin, args, &out)
			if err != nil {
				b.Errorf("%s %s: %v", plugin, args, err)
			}
		}
	}
	compare := func(name, plugin, args string) {
		measure(name, run(pluginDir, plugin, args))
		baseline := os.Getenv("LAB_BASELINE")
		if baseline != "" {
			measure("baseline-"+name, run(baseline, plugin, args))
		}
	}
	snapshot := "snapshot --yes " + filepath.Join(b.TempDir(), "backup.db")

	measure("idle", func() { time.Sleep(10 * time.Second) })
	compare("deep", "kubectl-cp_health", "--deep"+hosts)
	measure("deep-kubeconfig", run(pluginDir, "kubectl-cp_health", "--deep"))
	measure("snapshot-ssh", run(pluginDir, "kubectl-cp_etcd", snapshot+hosts))
	measure("snapshot-kubeconfig", run(pluginDir, "kubectl-cp_etcd", snapshot))
	compare("defrag", "kubectl-cp_etcd", "defrag --yes"+hosts)
}
