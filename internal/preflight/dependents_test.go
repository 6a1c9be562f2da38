package preflight

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func TestANodeThatIsDownIsRemovedWhoeverNeededIt(t *testing.T) {
	for state, refused := range map[cluster.State]bool{cluster.OK: true, cluster.NoResponse: false} {
		node := cluster.Node{Name: "cp1", APIServer: cluster.Component{Probe: cluster.ProbeResult{State: state}}}
		check := newChecker(inspect.Inspector{Snapshot: &cluster.Snapshot{Nodes: []cluster.Node{node}}})
		check.depends("endpoint", "cp1", "Repoint it.", "w1 needs it")
		if (check.verdict() != nil) != refused || !strings.Contains(check.said(), "w1 needs it") {
			t.Errorf("%s: %v, %s", state, check.verdict(), check.said())
		}
	}
}

func decode[T any](t *testing.T, text string) []T {
	t.Helper()
	var items []T
	err := yaml.UnmarshalStrict([]byte(text), &items)
	if err != nil {
		t.Fatal(err)
	}
	return items
}

func TestWhatCanBeOnNoOtherNode(t *testing.T) {
	nodes := decode[corev1.Node](t, `
- metadata: {name: cp1, uid: "1", labels: {kubernetes.io/hostname: cp1, zone: a, pool: system}}
- metadata: {name: cp2, uid: "2", labels: {kubernetes.io/hostname: cp2, zone: b, pool: system}}
  spec: {taints: [{key: dedicated, effect: NoSchedule}]}
- metadata: {name: w1, uid: "3", labels: {zone: b}}
  spec: {taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]}`)
	volume := func(name, phase, source, key, value string) string {
		const format = `
- metadata: {name: %s}
  status: {phase: %s}
  spec:
    %s
    claimRef: {namespace: shop, name: data}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}`
		return fmt.Sprintf(format, name, phase, source, key, value)
	}
	const local, cloud = "local: {path: /d}", "csi: {driver: d, volumeHandle: h}"
	volumes := decode[corev1.PersistentVolume](t, volume("local", "Bound", local, "kubernetes.io/hostname", "cp1")+
		volume("unused", "Available", local, "kubernetes.io/hostname", "cp1")+
		volume("elsewhere", "Bound", local, "kubernetes.io/hostname", "cp2")+
		volume("labelled", "Bound", local, "zone", "a")+
		volume("zonal", "Bound", cloud, "zone", "a"))
	pods := decode[corev1.Pod](t, `
- metadata: {name: free, ownerReferences: [&set {kind: ReplicaSet, controller: true}]}
- metadata: {name: system, ownerReferences: [*set]}
  spec: {nodeSelector: {pool: system}}
- metadata: {name: agent, ownerReferences: [*set]}
  spec: {nodeSelector: {kubernetes.io/hostname: cp1}, tolerations: [{operator: Exists}]}
- metadata: {name: daemon, ownerReferences: [{kind: DaemonSet, controller: true}]}
  spec: {nodeSelector: {kubernetes.io/hostname: cp1}}`)

	targets := plan.Targets{Leaving: []plan.Target{{Name: "cp1"}}}
	check := func(want string) {
		t.Helper()
		afterwards := nodesAfterwards(nodes, targets)
		workloads, agents := pinnedPods(pods, afterwards)
		got := fmt.Sprint(pinnedVolumes(volumes, &nodes[0], afterwards), workloads, agents)
		got = strings.ReplaceAll(got, " (claim shop/data)", "")
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	check("[local labelled zonal] [/system] [/agent]")
	successor := &plan.Registration{Labels: map[string]string{"zone": "a", "pool": "system"}}
	targets.Joining = []plan.Target{{Name: "cp4", Registration: successor}}
	check("[local labelled] [] [/agent]")
}
