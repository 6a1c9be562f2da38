//go:build e2e

package e2e

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// TestNoFalseAlarmInAFleet checks 20 Clusters that share one control plane, at the default timeout.
func TestNoFalseAlarmInAFleet(t *testing.T) {
	soakOnly(t)
	const clusters, rounds = 20, 10
	b := bench{rig: up(t, lab.CAPI)}
	b.get("cp-scale wl --replicas 3 --yes")
	b.cloneCluster(clusters, clusters)
	b.succeedsWithin(3*time.Minute, "cp-health -A -l clone --probe-timeout 30s") // Until the Machines have their Nodes.
	verdicts := map[health.Status]int{}
	for range rounds {
		var list struct{ Items []health.Report }
		b.must(json.Unmarshal([]byte(b.kubectl("cp-health -A -l clone -o json").stdout.String()), &list))
		b.equal("Clusters", len(list.Items), clusters)
		for _, report := range list.Items {
			b.tally(verdicts, report)
		}
	}
	b.Log(verdicts)
}
