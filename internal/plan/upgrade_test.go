package plan_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// The cluster is at v1.34.3, and has the MachineDeployment md with two Machines. Besides done, begun, steps, gate and
// rollback, the questions are:
//
//	upgrade VERSION [WORD...]   the plan is confirmed, and its writes are printed. A word is TEMPLATE=NAME for the
//	                            control plane, DEPLOYMENT=NAME, control-plane-only, or a fact about the owners:
//	                            topology, held, git, on-delete or plane-done
//	md VERSION...               the versions of md's Machines; one that ends in ? is not available
func TestUpgradeScenarios(t *testing.T) {
	var op *plan.Operation
	scenario.Run(t, "testdata/upgrade/*.txt", func(t *testing.T, c *scenario.Cluster, words []string) string {
		verb, args := words[0], words[1:]
		switch verb {
		case "upgrade":
			c.Edit(addGroup).Edit(withDeployment("v1.34.3", "v1.34.3"))
			owners, request := upgradeRequest(args)
			var err error
			op, err = machines.Upgrade(c.Snapshot(), owners, request, health.Options{})
			return describeUpgrade(t, op, c, err)
		case "md":
			c.Edit(withDeployment(args...))
		case "done", "begun":
			record(&op.Status, args, verb == "done")
		case "rollback":
			return fmt.Sprintf("rollback %v, in flight: %q",
				keys(planner(op, c).Rollback()), planner(op, c).Incomplete())
		default:
			return remaining(t, planner(op, c), args)
		}
		return ""
	})
}

func withDeployment(versions ...string) func(*cluster.Snapshot) {
	return func(s *cluster.Snapshot) {
		group := cluster.Group{Kind: cluster.KindMachineDeployment, Name: "md", UID: "md", Replicas: 2}
		for _, text := range versions {
			version, starting := strings.CutSuffix(text, "?")
			group.Machines = append(group.Machines, cluster.Machine{Version: version, Available: !starting})
		}
		s.Groups = append(s.Groups[:1], group)
	}
}

func upgradeRequest(args []string) ([]cluster.VersionOwner, machines.UpgradeRequest) {
	has := func(word string) bool { return slices.Contains(args, word) }
	request := machines.UpgradeRequest{
		To: args[0], Templates: map[string]string{}, ControlPlaneOnly: has("control-plane-only"),
	}
	for _, arg := range args {
		if owner, name, found := strings.Cut(arg, "="); found {
			request.Templates[strings.TrimPrefix(owner, "TEMPLATE")] = name
		}
	}
	owner := func(kind, name, path string) cluster.VersionOwner {
		o := cluster.VersionOwner{
			Field: cluster.Field{Kind: kind, Name: name, UID: name, Path: path}, Version: "v1.34.3",
		}
		if kind != "Cluster" {
			o.Template, o.TemplateField.Path = "old", "infrastructureRef.name"
		}
		if has("git") {
			o.Field.GitOps = "Flux"
		}
		return o
	}
	owners := []cluster.VersionOwner{
		owner(cluster.KindControlPlane, "plane", "spec.version"),
		owner(cluster.KindMachineDeployment, "md", "spec.template.spec.version"),
	}
	owners[1].OnDelete = has("on-delete")
	if has("topology") {
		owners = []cluster.VersionOwner{owner("Cluster", "prod", "spec.topology.version")}
	}
	if has("held") {
		owners[0].Held = []string{"md"}
	}
	if has("plane-done") {
		owners[0].Version = request.To
	}
	return owners, request
}

func describeUpgrade(t *testing.T, op *plan.Operation, c *scenario.Cluster, err error) string {
	if refusal, ok := errors.AsType[*health.Refusal](err); ok {
		return scenario.Refusal(err) + "\n  " + refusal.Hint
	}
	if err != nil {
		return err.Error()
	}
	var lines []string
	_, steps := plannerOn(t, op, c.Snapshot())
	for _, step := range steps {
		if step.Action == plan.EditOwner {
			lines = append(lines, step.Title)
		}
	}
	return strings.Join(append(lines, op.NextSteps...), "\n")
}
