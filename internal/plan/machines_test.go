package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestWithNoMachineToHoldTheMarksComeBeforeTheCount(t *testing.T) {
	c := scenario.Build("capi 3", "cut cp3")
	intent := confirm(t, c, scale.Request{Replicas: 1, PreferUnhealthy: true})
	steps, err := planner(t, intent, c.Apply("leave cp3")).Remaining()
	got := keys(steps)
	mark := slices.Index(got, "mark/cp1")
	if err != nil || mark < 0 || slices.Index(got, "set-count/") < mark {
		t.Errorf("steps %v let the controller choose: %v", got, err)
	}
}

// askOfMachines answers these questions of a scenario:
//
//	replace NODE            cp-rollout's plan for that node is agreed to
//	hooks                   or the plan that takes abandoned hooks off
//	pod NAME NODE           the pod has opted in to a handover
//	interrupt               the run stops for a signal
//	recover own|other       what the next scheduled run does with the record
func askOfMachines(t *testing.T, c *scenario.Cluster, intent **plan.Intent, verb string, args []string) string {
	s := c.Snapshot()
	switch verb {
	case "replace":
		c.Edit(addGroup)
		s = c.Snapshot()
		estate := rollout.MachinesOf(s, "", health.Options{})
		verdicts := rollout.Decide([]rollout.ClusterMachines{estate}, rollout.Policy{Nodes: args}, s.Time)
		verdict := verdicts[slices.IndexFunc(verdicts, func(v rollout.Verdict) bool { return v.Node == args[0] })]
		if !verdict.Selected() {
			return "skipped: " + verdict.Reason
		}
		*intent = plan.ReplaceMachinesIntent(s, []rollout.Verdict{verdict})
	case "hooks":
		if *intent = plan.RemoveHooksIntent(s); *intent == nil {
			return "no hook"
		}
	case "pod":
		(*intent).RequireHandover(plan.PodHandover{Node: plan.Bind(s, args[1]), PodUID: args[0]})
	case "interrupt":
		(*intent).Interrupted = true
	case "recover":
		names := map[plan.Recovery]string{plan.LeaveAlone: "leave alone", plan.Finish: "finish", plan.GiveUp: "give up"}
		return names[plan.Recover(*intent, s, health.Options{}, args[0] == "own")]
	default:
		t.Fatalf("%q is no question", verb)
	}
	return ""
}

// addGroup adds the control plane's group, as an observation for a rollout does. A Machine beyond the
// count means that the controller has been told to replace the oldest.
func addGroup(s *cluster.Snapshot) {
	if s.ControlPlane == nil {
		return
	}
	group := cluster.Group{
		Kind: cluster.KindControlPlane, UID: "plane", Replicas: s.ControlPlane.Replicas, Rollout: &cluster.Rollout{},
	}
	for _, node := range s.Nodes {
		if node.Machine == nil {
			continue
		}
		machine := *node.Machine
		machine.Node, machine.Created = node.Name, node.Created
		group.Machines = append(group.Machines, machine)
	}
	if len(group.Machines) > group.Replicas {
		group.Rollout.After = group.Machines[0].Created.Add(time.Second)
	}
	s.Groups = []cluster.Group{group}
}

func TestAnUnknownKindIsRefused(t *testing.T) {
	if _, err := plan.For(&plan.Intent{Kind: "Teleport"}, scenario.Stacked(1).Snapshot(), health.Options{}); err == nil {
		t.Error("it was planned")
	}
}

// workers returns a healthy cluster with one group, whose Machines are w1, w2 and so on.
func workers(count int) (*cluster.Snapshot, *cluster.Group) {
	s := scenario.Build("capi 1").Snapshot()
	group := cluster.Group{Kind: cluster.KindMachineDeployment, Name: "md", UID: "md", Replicas: count}
	for i := range count {
		name := fmt.Sprint("w", i+1)
		group.Machines = append(group.Machines, cluster.Machine{Name: name, UID: name, Node: name, Available: true})
	}
	s.Groups = []cluster.Group{group}
	return s, &s.Groups[0]
}

func plannerOn(t *testing.T, intent *plan.Intent, s *cluster.Snapshot) (plan.Planner, []plan.Step) {
	t.Helper()
	p, err := plan.For(intent, s, health.Options{})
	if err != nil {
		t.Fatal(err)
	}
	steps, err := p.Remaining()
	if err != nil {
		t.Fatal(err)
	}
	return p, steps
}

func TestAWorkerThatHasBecomeTheLastAvailableIsNotDeleted(t *testing.T) {
	s, group := workers(2)
	group.Machines[1].Available = false // It counts as short, so no other gate objects.
	intent := plan.ReplaceWorkersIntent(s, []rollout.Verdict{{GroupUID: "md", UID: "w1", Method: rollout.DeleteFirst}})
	p, steps := plannerOn(t, intent, s)
	if err := p.Gate(steps[0]); !strings.Contains(fmt.Sprint(err), "last available") {
		t.Errorf("the gate of %s: %v", steps[0].Key(), err)
	}
}

func TestAWorkersPodsAreHandedOverBeforeItsControllerIsTold(t *testing.T) {
	for method, want := range map[rollout.Method]string{
		rollout.Surge:       "mark/w1 raise-count/ wait/available cordon/w1 hand-over/db lower-count/",
		rollout.DeleteFirst: "cordon/w1 hand-over/db delete-machine/w1",
	} {
		s, _ := workers(2)
		intent := plan.ReplaceWorkersIntent(s, []rollout.Verdict{{GroupUID: "md", UID: "w1", Method: method}})
		intent.RequireHandover(plan.PodHandover{Node: plan.Target{Name: "w1", MachineUID: "w1"}, PodUID: "db"})
		_, steps := plannerOn(t, intent, s)
		if got := strings.Join(keys(steps), " "); !strings.HasPrefix(got, want) {
			t.Errorf("%s: %s, want %s", method, got, want)
		}
		intent.MarkDone(steps[slices.Index(keys(steps), "cordon/w1")])
		if p, _ := plannerOn(t, intent, s); !slices.Contains(keys(p.Unwind()), "uncordon/w1") {
			t.Errorf("%s: a stop leaves the cordon: %v", method, keys(p.Unwind()))
		}
	}
}

func TestGivingUpNeedsTheBalancerInWhichABackendIsDisabled(t *testing.T) {
	intent := confirm(t, scenario.Build("capi 1", "balancer"), scale.Request{Replicas: 3})
	without := scenario.Build("capi 1", "replicas 3", "join cp2").Snapshot()
	if err := plan.RequireBalancerToUndo(intent, without, health.Options{}); err != nil {
		t.Errorf("with nothing disabled: %v", err)
	}
	intent.Begin(plan.Step{Action: plan.Admit, Subject: "cp2"})
	if plan.RequireBalancerToUndo(intent, without, health.Options{}) == nil {
		t.Error("cp2 would stay disabled")
	}
}
