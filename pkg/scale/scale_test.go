package scale_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// The question is "> scale", the number of replicas, and flags.
func TestScenarios(t *testing.T) {
	scenario.Run(t, "testdata/*.txt", func(t *testing.T, c *scenario.Cluster, words []string) string {
		d, err := scale.Decide(c.Snapshot(), scenario.Request(t, words[1:]), health.Options{})
		if err != nil {
			return scenario.Refusal(err)
		}
		text := fmt.Sprintf("%d to %d, leaving %v, unhealthy %v, tolerates %d then %d", d.From, d.To, d.Leaving,
			d.Unhealthy, d.ToleranceBefore, d.ToleranceAfter)
		if len(d.Joining) > 0 {
			text += fmt.Sprintf(", joining %v", d.Joining)
		}
		if len(d.Workers) > 0 {
			text += fmt.Sprintf(", workers %v", d.Workers)
		}
		for _, note := range d.Notes {
			text += "\n  " + note
		}
		return text
	})
}

func TestADecisionNeverLosesQuorum(t *testing.T) {
	random, degraded := rand.New(rand.NewPCG(3, 4)), 0
	for range 3000 {
		nodes := 3 + 2*random.IntN(3)
		c := scenario.CAPI(nodes, 0)
		faults, unhealthy := c.RandomFaults(random, random.IntN(3))
		request := scale.Request{Replicas: 1 + 2*random.IntN(4), PreferUnhealthy: random.IntN(2) == 0}
		for range random.IntN(3) {
			request.Remove = append(request.Remove, c.Hosts[random.IntN(nodes)].Name)
		}
		d, err := scale.Decide(c.Apply(faults...).Snapshot(), request, health.Options{})
		if err != nil {
			continue
		}
		degraded += len(d.Unhealthy)
		for _, name := range d.Leaving {
			before := c.Quorum()
			c.Leave(name)
			if !before || !c.Quorum() {
				t.Fatalf("%d nodes, %q, %+v: no quorum as %s of %v leaves", nodes, faults, request, name, d.Leaving)
			}
		}
		for _, name := range slices.Concat(unhealthy, request.Remove) {
			if c.Host(name) != nil {
				t.Fatalf("%d nodes, %q, %+v: %s stays", nodes, faults, request, name)
			}
		}
		if len(c.Hosts) != min(nodes, request.Replicas) {
			t.Fatalf("%d nodes, %+v: %v leave", nodes, request, d.Leaving)
		}
	}
	if degraded < 100 {
		t.Errorf("only %d decisions removed an unhealthy node, which proves little", degraded)
	}
}
