//go:build e2e

package e2e

import (
	"testing"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestKubeKey has KubeKey's example of one control-plane node and two workers.
func TestKubeKey(t *testing.T) {
	soakOnly(t)
	r := up(t, lab.KubeKey)
	r.step("the layout is in place", func(r rig) {
		workers := r.watchWorkers()
		r.holds("cp1", "systemctl is-active etcd; getent ahostsv4 "+lab.EndpointName+" | grep -w 127.0.0.1")
		for _, worker := range lab.WorkerNames() {
			r.holds(worker, "getent hosts "+lab.EndpointName+" | grep -w "+r.lab.Host("cp1").Address)
		}
		r.writeFromWorkers(lab.EndpointName + ":6443").awaitAllWriters().stop().noneFailed()
		workers.stayedReady()
	})
	growsFromWorkersAndShrinksBack(r)
}
