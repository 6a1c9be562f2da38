package rollout

import (
	"fmt"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestEachSwapGetsItsOwnHost(t *testing.T) {
	s := scenario.Build("stacked 3", "spare cp5 cp4").Snapshot()
	var earlier []*batchPlan
	var got []string
	for _, leaver := range []string{"cp2", "cp1", "cp3"} {
		spare, reused := nextSpare(s, earlier)
		if reused != "" {
			spare = reused
		}
		earlier = append(earlier, &batchPlan{spare: spare, leaver: leaver})
		got = append(got, spare)
	}
	if fmt.Sprint(got) != "[cp4 cp5 cp1]" {
		t.Errorf("the swaps get %v", got)
	}
}

func TestASwapTakesNoOtherHostThanWasConfirmed(t *testing.T) {
	c := scenario.Build("stacked 3", "spare cp4 cp5")
	request := scale.Request{Replicas: 3, Remove: []string{"cp1"}}
	decision, err := scale.Decide(withOnlySpare(c.Snapshot(), "cp5"), request, health.Options{})
	if err != nil || fmt.Sprint(decision.Joining) != "[cp5]" {
		t.Errorf("%v join: %v", decision.Joining, err)
	}
	decision, err = scale.Decide(withOnlySpare(c.Apply("off cp5").Snapshot(), "cp5"), request, health.Options{})
	if err == nil {
		t.Errorf("%v join in its place", decision.Joining)
	}
}
