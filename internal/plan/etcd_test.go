package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/etcdmaint"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestAMemberOnNoKnownHostCanStay(t *testing.T) {
	c := scenario.Build("external 1 3", "inventory", "name e3 etcd3", "unlisted e3").Edit(func(s *cluster.Snapshot) {
		s.Etcd.Endpoints[2].Host = "" // The observer knows it only by its URL.
	})
	op := confirm(t, c, scale.Request{ExternalEtcd: true, Remove: []string{"e1"}})
	got := fmt.Sprint(stepOf(t, op, c, plan.SetEtcdServers).Params.(plan.EtcdServersParams).URLs)
	if got != "[https://10.0.0.102:2379 https://10.0.0.103:2379]" {
		t.Errorf("the apiservers are to list %s", got)
	}
	got = remaining(t, planner(op, c), nil)
	if !strings.Contains(got, "remove-member/e1") {
		t.Error(got)
	}
}

func TestALeaverThatNeverAnsweredIsNamedInTheResult(t *testing.T) {
	c := scenario.Build("external 1 3", "inventory", "off e2")
	op := confirm(t, c, scale.Request{ExternalEtcd: true, Remove: []string{"e2"}})
	got := fmt.Sprint(planner(op, c).NextSteps())
	if !strings.Contains(got, "e2 did not answer") {
		t.Errorf("the result says %s", got)
	}
	op.Status.MarkDone(plan.UninstallEtcd, "e2")
	if len(planner(op, c).NextSteps()) > 0 {
		t.Errorf("after it returned and was cleaned up, the result says %s", planner(op, c).NextSteps())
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
	op, err := etcdmaint.Defragment(c.Snapshot(), health.Options{})
	if err != nil {
		t.Fatal(err)
	}
	steps, _ := planner(op, c).Remaining()
	want := []string{"stop-apiserver/cp3", "defragment/a3", "start-apiserver/cp3"}
	if !slices.Equal(keys(steps)[:3], want) {
		t.Error(keys(steps))
	}
}

func TestALeaverKeepsItsDataWhileAMemberThatStaysIsDown(t *testing.T) {
	c := scenario.Build("external 1 5", "inventory")
	op := confirm(t, c, scale.Request{ExternalEtcd: true, Remove: []string{"e5"}})
	if stepOf(t, op, c, plan.UninstallEtcd).Params.(plan.WipeParams).KeepData {
		t.Error("it keeps its data although all is well")
	}
	if !stepOf(t, op, c.Apply("off e2"), plan.UninstallEtcd).Params.(plan.WipeParams).KeepData {
		t.Error("it loses its data while e2 is down")
	}
}

func TestASnapshotsPodGoesToANodeThatCanStartIt(t *testing.T) {
	s := scenario.Build("stacked 3", "stop cp1 apiserver").Snapshot()
	for i, e := range s.Etcd.Endpoints {
		s.Etcd.Endpoints[i].Route = cluster.Route{Kind: cluster.RouteExec, Host: e.Host}
	}
	source := plan.SnapshotSource(s, "")
	if source.Host == "cp1" {
		t.Error("the snapshot comes from the node whose apiserver is down")
	}
}

func TestAPIServersArePausedOnlyWhereTheLeaderIsReachedWithoutThem(t *testing.T) {
	for name, c := range map[string]struct {
		lines []string
		route cluster.RouteKind
		want  string
	}{
		"over SSH":               {[]string{"stacked 3", "inventory"}, cluster.RouteSSH, "cp1 cp2 cp3"},
		"with certificates":      {[]string{"stacked 3", "inventory"}, cluster.RouteDirect, "cp1 cp2 cp3"},
		"an external etcd":       {[]string{"external 2 3", "inventory"}, cluster.RouteSSH, "cp1 cp2"},
		"a host that is off":     {[]string{"stacked 3", "inventory", "off cp3"}, cluster.RouteSSH, "cp1 cp2"},
		"through a port-forward": {[]string{"stacked 3", "inventory"}, cluster.RoutePortForward, ""},
		"through a pod":          {[]string{"stacked 3", "inventory"}, cluster.RouteExec, ""},
		"with no hosts":          {[]string{"stacked 3"}, cluster.RouteDirect, ""},
	} {
		s := scenario.Build(c.lines...).Snapshot()
		s.Membership().Leader().Endpoint.Route.Kind = c.route
		var paused []string
		for _, h := range plan.PausedForLeaderMove(s) {
			paused = append(paused, h.Name)
		}
		if got := strings.Join(paused, " "); got != c.want {
			t.Errorf("%s: %q are paused, want %q", name, got, c.want)
		}
	}
}
