//go:build e2e

package e2e

import (
	"errors"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkRecovery times the outage of a cluster that loses two hosts of three, if recover is run at once.
func BenchmarkRecovery(tb *testing.B) {
	b := newBench(tb, up(tb, lab.Kubeadm).lab)
	b.must(errors.Join(b.lab.Host("cp1").Stop(), b.lab.Host("cp3").Stop()))
	began := time.Now()
	recovery := b.start("cp-etcd recover --yes --fenced cp1,cp3 --ssh=cp2 --ssh-config " + b.lab.SSHConfig() +
		" --lb-host " + lab.BalancerAddress())
	recovery.reaches("start   Stop the control plane")
	b.metric(time.Since(began).Seconds(), "plan-s")
	b.succeedsWithin(3*time.Minute, "create configmap back --request-timeout 2s")
	b.metric(time.Since(began).Seconds(), "api-s")
	recovery.exits(0, "Done").logged()
}
