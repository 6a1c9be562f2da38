//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// BenchmarkPlanning times cp-rollout's report on 1,000 and on 10,000 Machines, in a real API.
func BenchmarkPlanning(tb *testing.B) {
	const few, many, each = 50, 500, 20
	b := newBench(tb, up(tb, lab.CAPI).lab)
	b.makeInert()
	proxy, requests := b.countingProxy("mgmt")
	var peak int
	plan := func(namespace string, clusters int) func() time.Duration {
		b.addClusters(namespace, clusters, each)
		line := "cp-rollout --expired --max-age 30d --dry-run --as-of +31d -n " + namespace
		requests.Store(0)
		b.get(line + proxy)
		b.metric(float64(requests.Load()), fmt.Sprint(clusters*each, "-machines-requests"))
		return func() time.Duration {
			p := b.start(line)
			peak = max(peak, p.peakKiB())
			return p.exits(0, fmt.Sprintf("%d machines: %[1]d due", clusters*each)).took
		}
	}
	times := interleave(5, plan("few", few), plan("many", many))
	b.milliseconds("1000-machines", times[0])
	b.milliseconds("10000-machines", times[1])
	b.ratio("x-linear", times[1], times[0]*many/few)
	b.metric(float64(peak)*1024/1e6, "peak-MB")
}

// makeInert leaves Cluster API's kinds with no controller, and lets a new object bring its status.
func (b bench) makeInert() {
	b.must(b.lab.StopControllers(context.Background()))
	b.get("delete validatingwebhookconfigurations,mutatingwebhookconfigurations --all")
	for _, kind := range []string{"machines", "machinesets"} {
		definition := "crd/" + kind + ".cluster.x-k8s.io"
		last := len(strings.Fields(b.get("get -o jsonpath={.spec.versions[*].name} "+definition))) - 1
		patch := fmt.Sprintf(`[{"op":"remove","path":"/spec/versions/%d/subresources"}]`, last)
		b.get("patch --type json "+definition, "-p", patch)
	}
}

// addClusters gives each a MachineSet, whose Machines have the status of a real one.
func (b bench) addClusters(namespace string, clusters, each int) {
	const head = `apiVersion: cluster.x-k8s.io/v1beta2, kind: %s,
		metadata: {name: %s, namespace: %s, labels: {cluster.x-k8s.io/cluster-name: c%d}`
	spec := func(i int) string {
		return fmt.Sprintf(`{clusterName: c%d, bootstrap: {dataSecretName: none},
			infrastructureRef: {apiGroup: %s, kind: LabMachine, name: none}}`, i, lab.InfrastructureGroup)
	}
	b.get("create namespace " + namespace)
	b.create(clusters, func(i int) string {
		return fmt.Sprintf(`{`+head+`}, spec: {paused: false}}`, "Cluster", fmt.Sprint("c", i), namespace, i)
	})
	b.create(clusters, func(i int) string {
		return fmt.Sprintf(`{`+head+`},
			spec: {clusterName: c%[4]d, replicas: %[5]d, selector: {}, template: {spec: %[6]s}},
			status: {observedGeneration: 1}}`,
			"MachineSet", fmt.Sprintf("set-%04d", i), namespace, i, each, spec(i))
	})
	owners := strings.Fields(b.get("get machinesets -o jsonpath={.items[*].metadata.uid} -n " + namespace))
	status := b.get("get machines -o jsonpath={.items[0].status}")
	b.create(clusters*each, func(n int) string {
		i := n / each
		return fmt.Sprintf(`{`+head+`, ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet,
				name: set-%04[4]d, uid: %[5]s, controller: true}]},
			spec: %[6]s, status: %[7]s}`,
			"Machine", fmt.Sprint("m", n), namespace, i, owners[i], spec(i), status)
	})
}
