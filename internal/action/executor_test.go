package action

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/drain"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
)

func TestEveryActionWithAHandlerDeclaresItsEffects(t *testing.T) {
	source, err := os.ReadFile("../plan/action.go")
	ofUpgrades, _ := os.ReadFile("../plan/upgradeactions.go")
	constants := regexp.MustCompile(`Action = "(.*)"`).FindAllStringSubmatch(string(source)+string(ofUpgrades), -1)
	if len(constants) < len(handlers()) {
		t.Fatalf("%d actions were found: %v", len(constants), err)
	}
	for _, match := range constants {
		action := plan.Action(match[1])
		_, handled := handlers()[action]
		_, declared := action.Effects()
		if handled != declared && action != plan.Wait {
			t.Errorf("%s has a handler: %t, and effects: %t", action, handled, declared)
		}
	}
}

func TestAnUnknownActionIsNotRetried(t *testing.T) {
	err := (&Executor{}).Do(t.Context(), &plan.Operation{}, plan.Step{Action: "teleport"}, nil)
	if !retry.IsPermanent(err) {
		t.Error(err)
	}
}

func TestAWriteToANodeNamesTheConfirmedUID(t *testing.T) {
	s := scenario.Build("stacked 3").Snapshot()
	target := plan.Bind(s, "cp1")
	target.Machine = "cp1"
	for _, action := range []plan.Action{plan.Cordon, plan.Uncordon, plan.DeleteNode} {
		bodies := make(chan string, 1)
		executor := executorAnswering(t, func(r *http.Request) string {
			body, _ := io.ReadAll(r.Body)
			bodies <- string(body)
			return `{"apiVersion": "v1", "kind": "Node"}`
		})
		err := executor.Do(t.Context(), &plan.Operation{Spec: &drain.Spec{}}, plan.Do(action, target, "%s"), s)
		if err != nil {
			t.Fatalf("%s: %v", action, err)
		}
		body := <-bodies
		if target.NodeUID == "" || !strings.Contains(body, target.NodeUID) {
			t.Errorf("%s sent %s", action, body)
		}
	}
}
