package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/workers"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

func TestWithNoMachineToHoldTheMarksComeBeforeReplicasIsLowered(t *testing.T) {
	c := scenario.Build("capi 3", "cut cp3")
	op := confirm(t, c, scale.Request{Replicas: 1, PreferUnhealthy: true})
	_, steps := plannerOn(t, op, c.Apply("leave cp3").Snapshot())
	got := keys(plan.WithoutWaits(steps))
	if !slices.Equal(got, []string{"mark/cp1", "set-count/"}) {
		t.Errorf("steps %v let the controller choose", got)
	}
}

// askOfMachines answers these questions of a scenario:
//
//	replace NODE            cp-rollout's plan for that node is confirmed
//	hooks                   or the plan that takes abandoned hooks off
//	pod NAME NODE           the pod has opted in to a handover
//	interrupt               the run stops for a signal
//	recover own|other       what the next scheduled run does with the record
func askOfMachines(t *testing.T, c *scenario.Cluster, op **plan.Operation, verb string, args []string) string {
	s := c.Snapshot()
	switch verb {
	case "replace":
		c.Edit(addGroup)
		s = c.Snapshot()
		all := rollout.MachinesOf(s, "", health.Options{})
		verdicts := rollout.Decide([]rollout.ClusterMachines{all}, rollout.Policy{Nodes: args}, s.Time)
		verdict := verdicts[slices.IndexFunc(verdicts, func(v rollout.Verdict) bool { return v.Node == args[0] })]
		if !verdict.Selected() {
			return "skipped: " + verdict.Reason
		}
		*op = machines.Replace(s, []rollout.Verdict{verdict})
	case "hooks":
		*op, _ = machines.RemoveHooks(s, "")
		if *op == nil {
			return "no hook"
		}
	case "pod":
		(*op).Status.RequireHandover(plan.PodHandover{Node: plan.Bind(s, args[1]), PodUID: args[0]})
	case "interrupt":
		(*op).Status.Interrupted = true
	case "recover":
		names := map[machines.Recovery]string{
			machines.LeaveAlone: "leave alone", machines.Finish: "finish", machines.Abort: "abort",
		}
		return names[machines.Recover(*op, s, args[0] == "own")]
	default:
		t.Fatalf("%q is not a question", verb)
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

// workerGroup returns a healthy cluster with one group, whose Machines are w1, w2 and so on.
func workerGroup(count int) (*cluster.Snapshot, *cluster.Group) {
	s := scenario.Build("capi 1").Snapshot()
	group := cluster.Group{Kind: cluster.KindMachineDeployment, Name: "md", UID: "md", Replicas: count}
	for i := range count {
		name := fmt.Sprint("w", i+1)
		group.Machines = append(group.Machines, cluster.Machine{Name: name, UID: name, Node: name, Available: true})
	}
	s.Groups = []cluster.Group{group}
	return s, &s.Groups[0]
}

func plannerOn(t *testing.T, op *plan.Operation, s *cluster.Snapshot) (plan.Planner, []plan.Step) {
	t.Helper()
	p := plan.For(op, s, health.Options{})
	steps, err := p.Remaining()
	if err != nil {
		t.Fatal(err)
	}
	return p, steps
}

func TestAWorkerThatHasBecomeTheLastAvailableIsNotDeleted(t *testing.T) {
	s, group := workerGroup(2)
	group.Machines[1].Available = false // It counts as short, so no other gate objects.
	op := workers.Replace(s, []rollout.Verdict{{GroupUID: "md", UID: "w1", Method: rollout.DeleteFirst}})
	p, steps := plannerOn(t, op, s)
	err := p.Gate(steps[0])
	if !strings.Contains(fmt.Sprint(err), "last available") {
		t.Errorf("the gate of %s: %v", steps[0].Key(), err)
	}
}

func TestAWorkersPodsAreHandedOverBeforeItsControllerIsTold(t *testing.T) {
	for method, want := range map[rollout.Method]string{
		rollout.Surge:       "mark/w1 raise-count/ wait/available cordon/w1 hand-over/db lower-count/",
		rollout.DeleteFirst: "cordon/w1 hand-over/db delete-machine/w1",
	} {
		s, _ := workerGroup(2)
		op := workers.Replace(s, []rollout.Verdict{{GroupUID: "md", UID: "w1", Method: method}})
		op.Status.RequireHandover(plan.PodHandover{Node: plan.Target{Name: "w1", MachineUID: "w1"}, PodUID: "db"})
		_, steps := plannerOn(t, op, s)
		got := strings.Join(keys(steps), " ")
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: %s, want %s", method, got, want)
		}
		op.Status.MarkDone(plan.Cordon, "w1")
		p, _ := plannerOn(t, op, s)
		if !slices.Contains(keys(p.Rollback()), "uncordon/w1") {
			t.Errorf("%s: a stop leaves the cordon: %v", method, keys(p.Rollback()))
		}
	}
}

func TestAbortingNeedsTheBalancerInWhichABackendIsDisabled(t *testing.T) {
	op := confirm(t, scenario.Build("capi 1", "balancer"), scale.Request{Replicas: 3})
	without := scenario.Build("capi 1", "replicas 3", "join cp2").Snapshot()
	err := plan.For(op, without, health.Options{}).CheckAbort()
	if err != nil {
		t.Errorf("with nothing disabled: %v", err)
	}
	op.Status.Begin(plan.Step{Action: plan.AddDisabled, Subject: "cp2"})
	if plan.For(op, without, health.Options{}).CheckAbort() == nil {
		t.Error("cp2 would stay disabled")
	}
}
