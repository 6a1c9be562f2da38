package plan_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestEveryPlanOnHostsKeepsTheOrder(t *testing.T) {
	random, planned := rand.New(rand.NewPCG(7, 8)), 0
	for range 1500 {
		request := scale.Request{
			Replicas: 1 + random.IntN(5), PreferUnhealthy: true, AllowEven: true, ExternalEtcd: random.IntN(2) == 0,
		}
		c := scenario.Stacked(1 + random.IntN(5))
		if request.ExternalEtcd {
			c = scenario.External(2, 1+random.IntN(5))
		}
		faults, _ := c.RandomFaults(random, random.IntN(3))
		c.Apply("balancer", "spare cp6 cp7 cp8 e6 e7 e8").Apply(faults...)
		op, err := decide(c.Snapshot(), request)
		if err != nil || op.Spec.Scope().Size.From == op.Spec.Scope().Size.To {
			continue
		}
		planned++
		p := planner(op, c)
		steps, err := p.Remaining()
		if err != nil || p.Gate(steps[0]) != nil || len(p.Rollback()) > 0 || p.Incomplete() != "" {
			t.Fatalf("%q, %+v: a plan that was just confirmed cannot start cleanly: %v", faults, request, err)
		}
		problem := disorder(steps, op.Spec.Scope().Leaving)
		if problem != "" {
			t.Fatalf("%q, %+v: %s", faults, request, problem)
		}
	}
	if planned < 300 {
		t.Errorf("only %d requests were planned, which proves little", planned)
	}
}

func disorder(steps []plan.Step, leaving []plan.Target) string {
	orders := [][]plan.Action{
		{
			plan.DrainNode, plan.DrainBackend, plan.StopAPIServer, plan.MoveLeaderFrom, plan.RemoveMember, plan.Reset,
			plan.DeleteNode, plan.RemoveBackend,
		},
		{plan.AddDisabled, plan.Join, plan.PromoteBackend},
		{plan.InstallEtcd, plan.AddLearner, plan.StartEtcd, plan.PromoteLearner},
		{plan.DrainBackend, plan.SetEtcdServers, plan.PromoteBackend},
		{plan.RemoveMember, plan.UninstallEtcd},
	}
	for i, step := range steps {
		if (step.Action == plan.RemoveMember || step.Action == plan.Reset) && !plan.Includes(leaving, step.Subject) {
			return step.Key() + " was not confirmed"
		}
		for _, later := range steps[i+1:] {
			isViolated := func(order []plan.Action) bool {
				at := slices.Index(order, later.Action)
				return at >= 0 && at <= slices.Index(order, step.Action)
			}
			if later.Subject == step.Subject && slices.ContainsFunc(orders, isViolated) {
				return step.Key() + " comes before " + later.Key()
			}
		}
	}
	return ""
}
