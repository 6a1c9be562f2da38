//go:build e2e

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkUpgrade compares the procedure in kubeadm's documentation with cp-upgrade, each on a lab of its own.
func BenchmarkUpgrade(tb *testing.B) {
	var theirs time.Duration
	measure := func(tb *testing.B, procedure func(upgradeRig)) (bench, time.Duration) {
		b := newBench(tb, up(tb, lab.PreviousKubeadm).lab)
		u := newUpgradeRig(b.rig)
		load := u.writeEverywhere()
		began := time.Now()
		procedure(u)
		took := time.Since(began)
		load.settled()
		b.equal("versions", u.versions(upgradeHosts()), upgradedPlane+" w1://1.34 w2://1.34")
		b.must(b.lab.MarkUpgraded(context.Background()))
		b.metric(float64(len(load.acknowledged)+len(load.failures)), "writes")
		b.metric(float64(len(load.failures)), "failed")
		b.metric(float64(load.slow), "over-1s")
		b.milliseconds("slowest", load.slowest)
		b.metric(took.Seconds(), "total-s")
		return b, took
	}
	tb.Run("kubeadm", func(tb *testing.B) { _, theirs = measure(tb, upgradeByHand) })
	tb.Run("ours", func(tb *testing.B) {
		b, ours := measure(tb, func(u upgradeRig) { u.get(u.fromDir() + " --yes") })
		if theirs > 0 {
			b.ratio("x-kubeadm", ours, theirs)
		}
	})
}

// upgradeByHand follows "Upgrading kubeadm clusters", with no pause between its commands.
func upgradeByHand(u upgradeRig) {
	install := func(host string, programs ...string) {
		for _, program := range programs {
			content, err := os.ReadFile(filepath.Join(u.to.Kubernetes, program))
			u.must(err)
			u.must(u.lab.Host(host).WriteFile("/usr/local/bin/"+program, content, 0o755))
		}
	}
	for _, host := range []string{"cp1", "cp2", "cp3", "w1", "w2"} {
		command := "node"
		if host == "cp1" {
			command = "apply --yes " + u.to.Version
		}
		install(host, "kubeadm")
		u.on(host, "kubeadm upgrade "+command+joinFlags)
		u.succeedsWithin(3*time.Minute, "drain --ignore-daemonsets --timeout 2m "+host)
		install(host, "kubelet", "kubectl")
		u.on(host, "systemctl daemon-reload; systemctl restart kubelet")
		u.succeedsWithin(time.Minute, "uncordon "+host)
		u.awaitOutput(time.Minute, "get node "+host, u.to.Version)
		if strings.HasPrefix(host, "cp") {
			u.succeedsWithin(time.Minute, "wait --for condition=Ready node/"+host)
		}
	}
	u.get("cp-health --wait 3m")
}
