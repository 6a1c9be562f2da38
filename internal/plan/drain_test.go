package plan_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/drain"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func TestEveryNodeIsCordonedBeforeThePodsOfOneMove(t *testing.T) {
	spec := &drain.Spec{Nodes: []drain.Node{
		{
			Target: plan.Target{Name: "w1"}, Evicts: true,
			Handovers: []drain.Handover{{PodUID: "a", Title: "Hand a over"}},
		},
		{
			Target: plan.Target{Name: "w2"}, Evicts: true,
			Handovers: []drain.Handover{{PodUID: "b", Title: "Hand b over"}},
		},
	}}
	_, steps := plannerOn(t, &plan.Operation{Spec: spec}, scenario.Stacked(1).Snapshot())
	var got []string
	for _, step := range steps {
		got = append(got, step.Target.Name+": "+step.Title)
	}
	want := []string{
		"w1: Cordon w1", "w2: Cordon w2",
		"w1: Hand a over", "w1: Evict the other pods of w1",
		"w2: Hand b over", "w2: Evict the other pods of w2",
	}
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Error(diff)
	}
}

func TestDrainingAControlPlaneNodeWarnsWhileAnotherIsDown(t *testing.T) {
	for lines, want := range map[string]string{
		"stacked 3":                        "",
		"stacked 3; off cp1":               "",
		"stacked 3; off cp2":               "cp2 is down",
		"stacked 3; cut cp3":               "cp3 is down",
		"stacked 3; vanish cp2":            "the etcd member",
		"stacked 5; off cp2; off cp3":      "cp2, cp3 are down",
		"external 2 3; stop cp2 apiserver": "cp2 is down",
		"stacked 3; unseen cp2 etcd":       "cp2 could not be checked",
	} {
		snapshot := scenario.Build(strings.Split(lines, "; ")...).Snapshot()
		got := strings.Join(drain.ControlPlaneWarnings(snapshot, []string{"cp1"}, health.Options{}), "")
		if (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", lines, got, want)
		}
	}
}
