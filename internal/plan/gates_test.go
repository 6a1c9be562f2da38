package plan_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/certs"
	"github.com/kubectlcp/kubectl-cp/internal/plan/drain"
	"github.com/kubectlcp/kubectl-cp/internal/plan/workers"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

func TestGatesJudgeAStepByItsEffects(t *testing.T) {
	for _, test := range []struct {
		cluster         string
		action          plan.Action
		target, refusal string
	}{
		{"external 1 3; inventory", plan.UninstallEtcd, "e1", ""},
		{"external 1 3; inventory; off e2", plan.UninstallEtcd, "e1", "only 1 of 3"},
		{"external 1 2; inventory", plan.UninstallEtcd, "e1", "only 1 of 2"},
		{"external 1 2; inventory", plan.RemoveMember, "e1", ""},
		{"external 1 3; inventory; off e2", plan.RemoveMember, "e1", "only 1 of 2"},
		{"external 1 3; inventory; off e2", plan.RemoveMember, "e2", ""},
		{"external 1 3; inventory; off e2; off e3", plan.RemoveMember, "e2", "of etcd's 3 voters are healthy"},
		{"external 1 3; spare e4; off e2", plan.AddLearner, "e4", "no other may join"},
		{"stacked 3; off cp2", plan.Defragment, "cp1", "would stall another"},
		{"stacked 2; stop cp2 apiserver", plan.RestartControlPlane, "cp1", "only ready apiserver"},
		{"stacked 1", plan.RestartControlPlane, "cp1", ""},
		{"stacked 1; balancer", plan.DrainBackend, "cp1", "no other serving"},
	} {
		s := scenario.Build(strings.Split(test.cluster, "; ")...).Snapshot()
		op := &plan.Operation{Spec: &drain.Spec{}}
		op.UseLoadBalancer(s, false)
		state := plan.NewState(op, s, health.Options{})
		err := state.CheckEffects(plan.Do(test.action, plan.Bind(s, test.target), "%s"))
		if (err == nil) != (test.refusal == "") || !strings.Contains(fmt.Sprint(err), test.refusal) {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestARenewalRefusesTheHostsOfAnotherCluster(t *testing.T) {
	s := scenario.Build("stacked 3", "inventory", "file cp1 /etc/kubernetes/admin.conf 10").Snapshot()
	s.API.CAs = []string{"sha256:another"}
	_, err := certs.Renew(s, renewal(30, "cp1"), health.Options{})
	if !errors.As(err, new(*health.Refusal)) {
		t.Errorf("error %v, want a refusal", err)
	}
}

func TestARolloutIsRefusedOnceItWouldDeleteFirst(t *testing.T) {
	c := scenario.Build("capi 3")
	var op *plan.Operation
	askOfMachines(t, c, &op, "replace", []string{"cp1"})
	s := c.Snapshot()
	s.Groups[0].Rollout.DeletesFirst = true
	p, steps := plannerOn(t, op, s)
	err := p.Gate(steps[0])
	if !strings.Contains(fmt.Sprint(err), "delete before it creates") {
		t.Errorf("the gate of %s: %v", steps[0].Key(), err)
	}
}

func TestASurgeIsRefusedWhileSomeoneElseHasMarkedAWorkerThatStays(t *testing.T) {
	s, group := workerGroup(2)
	op := workers.Replace(s, []rollout.Verdict{{GroupUID: "md", UID: "w1", Method: rollout.Surge}})
	group.Machines[1].MarkedForDeletion = true
	p, steps := plannerOn(t, op, s)
	err := p.Gate(steps[0])
	if !strings.Contains(fmt.Sprint(err), "someone has marked w2") {
		t.Errorf("the gate of %s: %v", steps[0].Key(), err)
	}
}
