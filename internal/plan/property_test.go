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
	orders := [][]plan.Action{
		{plan.Drain, plan.Withdraw, plan.StopAPIServer, plan.MoveLeader, plan.RemoveMember, plan.Reset, plan.DeleteNode, plan.Drop},
		{plan.Admit, plan.Join, plan.Promote},
		{plan.InstallEtcd, plan.AddLearner, plan.StartEtcd, plan.PromoteMember},
		{plan.Withdraw, plan.Repoint, plan.Promote},
		{plan.RemoveMember, plan.RetireEtcd},
	}
	random, planned := rand.New(rand.NewPCG(7, 8)), 0
	for range 1500 {
		request := scale.Request{Replicas: 1 + random.IntN(5), PreferUnhealthy: true, AllowEven: true, ExternalEtcd: random.IntN(2) == 0}
		c := scenario.Stacked(1 + random.IntN(5))
		if request.ExternalEtcd {
			c = scenario.External(2, 1+random.IntN(5))
		}
		faults, _ := c.RandomFaults(random, random.IntN(3))
		c.Apply("balancer", "spare cp6 cp7 cp8 e6 e7 e8").Apply(faults...)
		intent, err := decide(c.Snapshot(), request)
		if err != nil || intent.From == intent.To {
			continue
		}
		planned++
		p := planner(t, intent, c)
		steps, err := p.Remaining()
		if err != nil || p.Gate(steps[0]) != nil || len(p.Unwind()) > 0 || p.InFlight() != "" {
			t.Fatalf("%q, %+v: a plan that was just agreed to cannot start cleanly: %v", faults, request, err)
		}
		for i, step := range steps {
			if (step.Action == plan.RemoveMember || step.Action == plan.Reset) && !slices.Contains(plan.Names(intent.Leaving), step.Subject) {
				t.Fatalf("%q, %+v: %s was not confirmed", faults, request, step.Key())
			}
			for _, later := range steps[i+1:] {
				for _, order := range orders {
					if at := slices.Index(order, later.Action); later.Subject == step.Subject && at >= 0 && at <= slices.Index(order, step.Action) {
						t.Fatalf("%q, %+v: %s comes before %s", faults, request, step.Key(), later.Key())
					}
				}
			}
		}
	}
	if planned < 300 {
		t.Errorf("only %d requests were planned, which proves little", planned)
	}
}
