//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkUpgrade compares cp-upgrade with the procedure in kubeadm's documentation. Each run has a lab of its own.
func BenchmarkUpgrade(tb *testing.B) {
	const runs = 3
	var ours, usual tally
	measure := func(name string, t *tally, procedure func(upgradeRig)) {
		passed := tb.Run(name, func(tb *testing.B) {
			b := newBench(tb, up(tb, lab.PreviousKubeadm).lab)
			u := newUpgradeRig(b.rig)
			t.under(u.writeEverywhere(), func() { procedure(u) })
			b.equal("versions", u.versions(upgradeHosts()), upgradedPlane+" w1://1.34 w2://1.34")
			u.usersAreWell()
			b.must(b.lab.MarkUpgraded(context.Background()))
		})
		if !passed {
			tb.FailNow()
		}
	}
	measure("run-by-hand", &usual, upgradeByHand)
	for i := range runs {
		measure(fmt.Sprint("run-", i+1), &ours, func(u upgradeRig) {
			u.kubectl(u.fromDir() + " --yes").exits(0).logged()
		})
	}
	tb.Run("all", func(tb *testing.B) {
		b := newBench(tb, nil)
		ours.reportAs(b, "ours")
		usual.reportAs(b, "usual")
		b.ratio("x-usual", ours.mean(), usual.mean())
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
			// The lab has no CoreDNS, which kubeadm looks for although its configuration says so.
			command = "apply --yes --ignore-preflight-errors CoreDNSUnsupportedPlugins,CoreDNSMigration " + u.to.Version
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
