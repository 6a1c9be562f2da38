package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestAMemberOnNoKnownHostCanStay(t *testing.T) {
	c := scenario.Build("external 1 3", "inventory", "name e3 etcd3", "unlisted e3").Edit(func(s *cluster.Snapshot) {
		s.Etcd.Endpoints[2].Host = "" // The observer knows it only by its URL.
	})
	intent := confirm(t, c, scale.Request{ExternalEtcd: true, Remove: []string{"e1"}})
	if got := fmt.Sprint(intent.EtcdServers); got != "[https://10.0.0.102:2379 https://10.0.0.103:2379]" {
		t.Errorf("the apiservers are to list %s", got)
	}
	if got := remaining(t, planner(t, intent, c), nil); !strings.Contains(got, "remove-member/e1") {
		t.Error(got)
	}
}

func TestALeaverThatNeverAnsweredIsNamedInTheResult(t *testing.T) {
	c := scenario.Build("external 1 3", "inventory", "off e2")
	intent := confirm(t, c, scale.Request{ExternalEtcd: true, Remove: []string{"e2"}})
	if got := fmt.Sprint(intent.Afterwards); !strings.Contains(got, "e2 did not answer") {
		t.Errorf("the result says %s", got)
	}
	intent.Retired(intent.Leaving[0])
	if len(intent.Afterwards) > 0 {
		t.Errorf("after it returned and was cleaned up, the result says %s", intent.Afterwards)
	}
}

func TestDefragStartsTheAPIServerThatAKilledRunStopped(t *testing.T) {
	c := scenario.Build("stacked 3", "inventory", "remove-pod cp3 apiserver").Edit(func(s *cluster.Snapshot) {
		s.Host("cp3").APIServerStopped = true
	})
	findings := health.Evaluate(c.Snapshot(), health.Options{}).Findings
	if !slices.ContainsFunc(findings, func(f health.Finding) bool { return strings.Contains(f.Hint, "defrag") }) {
		t.Errorf("no finding names the command: %v", findings)
	}
	intent, _, err := plan.RepairsFor(c.Snapshot(), health.Options{}).Defragment()
	if err != nil {
		t.Fatal(err)
	}
	steps, _ := planner(t, intent, c).Remaining()
	want := []string{"stop-apiserver/cp3", "defragment/a3", "start-apiserver/cp3"}
	if !slices.Equal(keys(steps)[:3], want) {
		t.Error(keys(steps))
	}
}

func TestALeaverKeepsItsDataWhileAMemberThatStaysIsDown(t *testing.T) {
	c := scenario.Build("external 1 5", "inventory")
	intent := confirm(t, c, scale.Request{ExternalEtcd: true, Remove: []string{"e5"}})
	if intent.KeepsData(intent.Leaving[0], c.Snapshot().Membership()) {
		t.Error("it keeps its data although all is well")
	}
	if !intent.KeepsData(intent.Leaving[0], c.Apply("off e2").Snapshot().Membership()) {
		t.Error("it loses its data while e2 is down")
	}
}

func TestASnapshotsPodGoesToANodeThatCanStartIt(t *testing.T) {
	s := scenario.Build("stacked 3", "stop cp1 apiserver").Snapshot()
	for i, e := range s.Etcd.Endpoints {
		s.Etcd.Endpoints[i].Route = cluster.Route{Kind: cluster.RouteExec, Host: e.Host}
	}
	if source := plan.Source(s, ""); source.Host == "cp1" {
		t.Error("the snapshot comes from the node whose apiserver is down")
	}
}
