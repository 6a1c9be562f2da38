package operation_test

import (
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestAResumedPlanTellsANodeThatHasLeftFromOneThatIsYetTo(t *testing.T) {
	c := scenario.Build("capi 3")
	decision, err := scale.Decide(c.Snapshot(), scale.Request{Replicas: 1}, health.Options{})
	if err != nil {
		t.Fatal(err)
	}
	op, err := machines.Scale(c.Snapshot(), decision, false)
	if err != nil {
		t.Fatal(err)
	}
	left := op.Spec.Scope().Leaving[0].Name
	proposal, err := operation.Propose(op, c.Apply("replicas 1", "leave "+left).Snapshot(), health.Options{})
	if err != nil || len(proposal.Nodes) != 3 {
		t.Fatal(proposal, err)
	}
	for _, node := range proposal.Nodes {
		if node.Gone != (node.Name == left) {
			t.Errorf("%s has left, and the plan shows %+v", left, node)
		}
	}
}
