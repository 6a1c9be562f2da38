package scale_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestADecisionOnHostsAddsUpInAnyOrderOfTheInventory(t *testing.T) {
	random, degraded := rand.New(rand.NewPCG(5, 6)), 0
	for range 2000 {
		request := scale.Request{
			Replicas:        1 + random.IntN(5),
			PreferUnhealthy: random.IntN(2) == 0,
			AllowEven:       true,
			ExternalEtcd:    random.IntN(2) == 0,
		}
		c := scenario.Stacked(1 + random.IntN(5))
		if request.ExternalEtcd {
			c = scenario.External(1, 1+random.IntN(5))
		}
		for range random.IntN(3) {
			request.Remove = append(request.Remove, c.Hosts[random.IntN(len(c.Hosts))].Name)
		}
		faults, unhealthy := c.RandomFaults(random, random.IntN(3))
		s := c.Apply("spare cp6 cp7 cp8 e6 e7 e8").Apply(faults...).Snapshot()
		d, err := scale.Decide(s, request, health.Options{})
		if err != nil {
			continue
		}
		degraded += len(d.Unhealthy)
		if len(d.Staying)+len(d.Joining) != request.Replicas || len(d.Unhealthy) == d.From || !c.Quorum() {
			t.Fatalf("%q, %+v: %+v", faults, request, d)
		}
		for _, name := range slices.Concat(unhealthy, request.Remove) {
			if !slices.Contains(d.Leaving, name) {
				t.Fatalf("%q, %+v: %s stays", faults, request, name)
			}
		}
		slices.Reverse(s.Hosts)
		reversed, err := scale.Decide(s, request, health.Options{})
		if !cmp.Equal(d, reversed) {
			t.Fatalf("%q, %+v: %+v, and in reverse %+v, %v", faults, request, d, reversed, err)
		}
	}
	if degraded < 100 {
		t.Errorf("only %d decisions removed an unhealthy host, which proves little", degraded)
	}
}
