package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func confirm(t *testing.T, c *scenario.Cluster, request scale.Request) *plan.Intent {
	t.Helper()
	decision, err := scale.Decide(c.Snapshot(), request, health.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return plan.ScaleMachinesIntent(c.Snapshot(), decision, request.MarkOnly)
}

func planner(t *testing.T, intent *plan.Intent, c *scenario.Cluster) plan.Planner {
	t.Helper()
	p, err := plan.For(intent, c.Snapshot(), health.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func keys(steps []plan.Step) []string {
	var all []string
	for _, step := range steps {
		all = append(all, step.Key())
	}
	return all
}

// "> confirm" takes a count and flags, and "> done" an action that was seen to succeed.
// "> steps" prints what remains, and the first step's gate if it is shut. "> unwind" prints what a stop does.
func TestMachineScenarios(t *testing.T) {
	var intent *plan.Intent
	scenario.Run(t, "testdata/machines.txt", func(t *testing.T, c *scenario.Cluster, words []string) string {
		switch words[0] {
		case "confirm":
			intent = confirm(t, c, scenario.Request(t, words[1:]))
			return ""
		case "done":
			intent.MarkDone(plan.Step{Action: plan.Action(words[1])})
			return ""
		case "unwind":
			p := planner(t, intent, c)
			return fmt.Sprintf("unwind %v, in flight: %t", keys(p.Unwind()), p.InFlight() != "")
		}
		p := planner(t, intent, c)
		steps, err := p.Remaining()
		if err != nil {
			return scenario.Refusal(err)
		}
		text := fmt.Sprint("steps ", keys(steps))
		if len(steps) > 0 && p.Gate(steps[0]) != nil {
			text += "\n  gate " + scenario.Refusal(p.Gate(steps[0]))
		}
		return text
	})
}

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
