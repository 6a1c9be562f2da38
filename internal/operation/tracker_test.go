package operation

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

func TestAStepThatALaterRoundRepeatsFinishesOnceInEach(t *testing.T) {
	step := func(action plan.Action, round string) plan.Step {
		return plan.Step{Action: action, Subject: "cp1", Round: round}
	}
	progress := tracker{clock: clock.Wall{}}
	for _, steps := range [][]plan.Step{
		{step("Drain", "a"), step("Stop", "a"), step("End", "a"), step("Drain", "b"), step("Stop", "b")},
		// While the backend is drained, the later round does not plan for that either.
		{step("Stop", "a"), step("End", "a"), step("Stop", "b")},
		{step("End", "a"), step("Drain", "b"), step("Stop", "b")},
		{step("Drain", "b"), step("Stop", "b")},
		nil,
	} {
		progress.update(steps)
	}
	var finished []string
	for _, p := range progress.past {
		finished = append(finished, fmt.Sprint(p.Action, " ", p.Round))
	}
	want := []string{"Drain a", "Stop a", "End a", "Drain b", "Stop b"}
	if !slices.Equal(finished, want) {
		t.Errorf("finished %q, want %q", finished, want)
	}
}
