package plan_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/certs"
	"github.com/kubectlcp/kubectl-cp/internal/plan/etcdmaint"
	"github.com/kubectlcp/kubectl-cp/internal/plan/lbsync"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scaleetcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan/scalenodes"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// The questions are:
//
//	confirm N [FLAGS]       cp-scale's plan is confirmed
//	etcd VERB [MEMBER]      as is that of cp-etcd, and printed
//	lb VERB [NODE|FLAG]     or that of cp-lb
//	renew NODE...           or that of a renewal of certificates
//	stale-files HOST        the checks found some on that joining host
//	clients                 the checks found clients that list the apiservers
//	done KEY..., begun KEY...   those steps succeeded, or were started
//	steps                   what remains, and the first step's gate if it is closed
//	gate KEY                the gate of a later step
//	notes                   what is shown with the plan
//	rollback                what a stop does
//
// [askOfMachines] has more, for Cluster API.
func TestScenarios(t *testing.T) {
	var op *plan.Operation
	scenario.Run(t, "testdata/*.txt", func(t *testing.T, c *scenario.Cluster, words []string) string {
		verb, args := words[0], words[1:]
		var err error
		switch verb {
		case "confirm":
			op = confirm(t, c, scenario.Request(t, args))
		case "etcd", "lb":
			op, err = oneShot(t, c.Snapshot(), verb+" "+args[0], strings.Join(args[1:], " "))
			return describeOneShot(op, err)
		case "renew":
			op, err = certs.Renew(c.Snapshot(), renewal(30, args...), health.Options{})
		case "stale-files":
			op.Spec.Scope().Find(args[0]).StaleFiles = []string{"/var/lib/etcd"}
		case "clients":
			op.Spec.(*scalenodes.Spec).Clients.Needed = true
		case "done", "begun":
			record(&op.Status, args, verb == "done")
		case "notes":
			return strings.Join(op.Notes, "\n")
		case "rollback":
			p := planner(op, c)
			return fmt.Sprintf("rollback %v, in flight: %t", keys(p.Rollback()), p.Incomplete() != "")
		case "steps", "gate":
			return remaining(t, planner(op, c), args)
		default:
			return askOfMachines(t, c, &op, verb, args)
		}
		if err != nil {
			return scenario.Refusal(err)
		}
		return ""
	})
}

func record(status *plan.Status, keys []string, done bool) {
	for _, key := range keys {
		action, subject, _ := strings.Cut(key, "/")
		status.Begin(plan.Step{Action: plan.Action(action), Subject: subject})
		if done {
			status.MarkDone(plan.Action(action), subject)
		}
	}
}

func describeOneShot(op *plan.Operation, err error) string {
	if errors.As(err, new(plan.NothingToDo)) {
		return err.Error()
	}
	if err != nil {
		return scenario.Refusal(err)
	}
	var steps []plan.Step
	switch spec := op.Spec.(type) {
	case *lbsync.Spec:
		steps = spec.Steps
	case *etcdmaint.RepairSpec:
		steps = spec.Steps
	case *etcdmaint.DefragSpec:
		if spec.Compact {
			steps = []plan.Step{{Action: plan.Compact}}
		}
		for _, member := range spec.Members {
			steps = append(steps, member.Step)
		}
	}
	return fmt.Sprint("confirmed ", keys(steps))
}

func remaining(t *testing.T, p plan.Planner, gated []string) string {
	steps, err := p.Remaining()
	if err != nil {
		return scenario.Refusal(err)
	}
	text, at := fmt.Sprint("steps ", keys(steps)), 0
	if len(gated) > 0 {
		text, at = gated[0], slices.Index(keys(steps), gated[0])
		if at < 0 {
			t.Fatalf("%s is not among %v", gated[0], keys(steps))
		}
	}
	if len(steps) > 0 && p.Gate(steps[at]) != nil {
		text += "\n  gate " + scenario.Refusal(p.Gate(steps[at]))
	}
	return text
}

func oneShot(t *testing.T, s *cluster.Snapshot, command, arg string) (*plan.Operation, error) {
	var hints health.Options
	switch command {
	case "etcd remove":
		return etcdmaint.Remove(s, arg, true, hints)
	case "etcd move-leader":
		return etcdmaint.MoveLeader(s, arg, hints)
	case "etcd defrag":
		return etcdmaint.Defragment(s, hints)
	case "etcd disarm":
		return etcdmaint.Disarm(s, hints)
	case "etcd snapshot":
		return etcdmaint.Save(s, arg, hints)
	}
	pool, err := lbsync.NewPool(s, hints)
	if err != nil {
		return nil, err
	}
	switch command {
	case "lb sync":
		return pool.Sync(lb.Policy{Prune: arg == "--prune"})
	case "lb promote":
		return pool.Promote(arg)
	case "lb drain":
		return pool.Drain(arg)
	case "lb monitor":
		return pool.SetMonitor(cluster.Monitor{Type: arg})
	}
	t.Fatalf("%q is not a command", command)
	return nil, nil
}

func confirm(t *testing.T, c *scenario.Cluster, request scale.Request) *plan.Operation {
	t.Helper()
	op, err := decide(c.Snapshot(), request)
	if err != nil {
		t.Fatal(err)
	}
	return op
}

func decide(s *cluster.Snapshot, request scale.Request) (*plan.Operation, error) {
	d, err := scale.Decide(s, request, health.Options{})
	switch {
	case err != nil:
		return nil, err
	case s.ControlPlane != nil:
		return machines.Scale(s, d, request.MarkOnly)
	case !request.ExternalEtcd:
		return scalenodes.New(s, d, scalenodes.Bind(s, d), nil, scalenodes.Options{SaveSnapshot: true}), nil
	}
	targets := scaleetcd.Bind(s, d)
	var urls []string
	for _, t := range targets.Joining {
		urls = append(urls, "https://"+t.Address+":2379")
	}
	return scaleetcd.New(s, d, targets, urls, scaleetcd.Options{SaveSnapshot: true, DeleteData: true}, health.Options{})
}

func planner(op *plan.Operation, c *scenario.Cluster) plan.Planner {
	return plan.For(op, c.Snapshot(), health.Options{})
}

// stepOf returns the first remaining step that has the action.
func stepOf(t *testing.T, op *plan.Operation, c *scenario.Cluster, action plan.Action) plan.Step {
	t.Helper()
	_, steps := plannerOn(t, op, c.Snapshot())
	at := slices.IndexFunc(steps, func(step plan.Step) bool { return step.Action == action })
	if at < 0 {
		t.Fatalf("%s is not among %v", action, keys(steps))
	}
	return steps[at]
}

func keys(steps []plan.Step) []string {
	var all []string
	for _, step := range steps {
		all = append(all, step.Key())
	}
	return all
}
