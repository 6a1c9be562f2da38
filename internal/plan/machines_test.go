package plan_test

import (
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestWithNoMachineToHoldTheMarksComeBeforeTheCount(t *testing.T) {
	c := scenario.Build("capi 3", "cut cp3")
	intent := confirm(t, c, scale.Request{Replicas: 1, PreferUnhealthy: true})
	steps, err := planner(t, intent, c.Apply("leave cp3")).Remaining()
	if got := keys(steps); err == nil && slices.Index(got, "set-count/") < slices.Index(got, "mark/cp1") {
		t.Errorf("steps %v let the controller choose", got)
	}
}

func TestAnUnknownKindIsRefused(t *testing.T) {
	if _, err := plan.For(&plan.Intent{Kind: "Teleport"}, scenario.Stacked(1).Snapshot(), health.Options{}); err == nil {
		t.Error("it was planned")
	}
}
