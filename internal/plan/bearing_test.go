package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

func TestANarrowFindingBlocksOnlyWhatItBearsOn(t *testing.T) {
	type operation struct {
		scope  plan.Scope
		action plan.Action
	}
	three := []plan.Target{{Name: "cp1"}, {Name: "cp2"}, {Name: "cp3"}}
	remove := func(leaving plan.Target) operation {
		targets := plan.Targets{Leaving: []plan.Target{leaving}, Staying: three[:2]}
		return operation{plan.Scope{Targets: targets, Size: &plan.Size{From: 3, To: 2}}, plan.DrainNode}
	}
	operations := map[string]operation{
		"remove-cp3":  remove(plan.Target{Name: "cp3"}),
		"remove-cp1":  remove(plan.Target{Name: "cp1"}),
		"remove-dead": remove(plan.Target{Name: "cp1", Unhealthy: true}),
		"grow":        {plan.Scope{Targets: plan.Targets{Staying: three}, Size: &plan.Size{From: 3, To: 5}}, plan.Join},
		"grow-etcd":   {plan.Scope{Size: &plan.Size{From: 1, To: 3}, OfEtcd: true}, plan.AddLearner},
		"restart":     {plan.Scope{Restarting: three}, plan.RestartControlPlane},
		"reboot":      {plan.Scope{Restarting: three}, plan.DrainNode},
	}
	for fault, blocked := range map[string]string{
		"webhook a create:pods":                       "remove-cp1 remove-cp3 reboot",
		"webhook a create:pods;only-from cp2":         "",
		"webhook a create:configmaps":                 "",
		"refuses cp1,cp2 cp3;refuses cp3 cp1,cp2":     "remove-cp1 grow",
		"reads cp1,cp2 secrets undecodable":           "remove-cp3 grow",
		"candidate cp3 scheduler unauthorized":        "remove-cp1",
		"aggregates cp1,cp2,cp3 refused":              "",
		"endpoints 10.0.0.11 10.0.0.12 10.0.0.13 1.2": "",
	} {
		s := scenario.Build("stacked 3", "thorough").Apply(strings.Split(fault, ";")...).Snapshot()
		report := health.Evaluate(s, health.Options{})
		if report.Status != health.Unhealthy || len(report.Blockers()) > 0 {
			t.Errorf("%s: it is %s, and every change is blocked by %v", fault, report.Status, report.Blockers())
		}
		for name, op := range operations {
			err := plan.CheckBearing(&report, op.scope, plan.Changes(op.scope, []plan.Step{{Action: op.action}}))
			if want := strings.Contains(fmt.Sprintf(" %s ", blocked), " "+name+" "); (err != nil) != want {
				t.Errorf("%s: %s is refused with %v, want a refusal: %t", fault, name, err, want)
			}
		}
	}
}
