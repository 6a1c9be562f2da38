package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// The questions are:
//
//	confirm N [FLAGS]       cp-scale's plan is agreed to
//	etcd VERB [MEMBER]      as is that of cp-etcd, and printed
//	lb VERB [NODE|FLAG]     or that of cp-lb
//	renew NODE...           or that of a renewal of certificates
//	leftovers HOST          the checks found some on that joining host
//	done KEY..., begun KEY...   those steps succeeded, or were started
//	steps                   what remains, and the first step's gate if it is shut
//	gate KEY                the gate of a later step
//	unwind                  what a stop does
//
// [askOfMachines] has more, for Cluster API.
func TestScenarios(t *testing.T) {
	var intent *plan.Intent
	scenario.Run(t, "testdata/*.txt", func(t *testing.T, c *scenario.Cluster, words []string) string {
		switch verb, args := words[0], words[1:]; verb {
		case "confirm":
			intent = confirm(t, c, scenario.Request(t, args))
		case "etcd", "lb":
			var why string
			var err error
			if intent, why, err = errand(t, c.Snapshot(), verb+" "+args[0], strings.Join(args[1:], " ")); err != nil {
				return scenario.Refusal(err)
			} else if intent == nil {
				return why
			}
			return fmt.Sprint("errands ", keys(intent.Errands))
		case "renew":
			var err error
			if intent, err = plan.RenewIntent(c.Snapshot(), args, renewalPolicy(30), health.Options{}); err != nil {
				return scenario.Refusal(err)
			}
		case "replace", "hooks", "pod", "interrupt", "recover":
			return askOfMachines(t, c, &intent, verb, args)
		case "leftovers":
			intent.Target(args[0]).Leftovers = []string{"/var/lib/etcd"}
		case "done", "begun":
			for _, key := range args {
				action, subject, _ := strings.Cut(key, "/")
				step := plan.Step{Action: plan.Action(action), Subject: subject}
				if intent.Begin(step); verb == "done" {
					intent.MarkDone(step)
				}
			}
		case "unwind":
			p := planner(t, intent, c)
			return fmt.Sprintf("unwind %v, in flight: %t", keys(p.Unwind()), p.InFlight() != "")
		case "steps", "gate":
			return remaining(t, planner(t, intent, c), args)
		default:
			t.Fatalf("%q is no question", verb)
		}
		return ""
	})
}

func remaining(t *testing.T, p plan.Planner, gated []string) string {
	steps, err := p.Remaining()
	if err != nil {
		return scenario.Refusal(err)
	}
	text, at := fmt.Sprint("steps ", keys(steps)), 0
	if len(gated) > 0 {
		if text, at = gated[0], slices.Index(keys(steps), gated[0]); at < 0 {
			t.Fatalf("%s is not among %v", gated[0], keys(steps))
		}
	}
	if len(steps) > 0 && p.Gate(steps[at]) != nil {
		text += "\n  gate " + scenario.Refusal(p.Gate(steps[at]))
	}
	return text
}

func errand(t *testing.T, s *cluster.Snapshot, command, arg string) (*plan.Intent, string, error) {
	repairs := plan.RepairsFor(s, health.Options{})
	switch command {
	case "etcd remove":
		return repairs.Remove(arg, true)
	case "etcd move-leader":
		return repairs.MoveLeader(arg)
	case "etcd defrag":
		return repairs.Defragment()
	case "etcd disarm":
		return repairs.Disarm()
	case "etcd snapshot":
		return repairs.Save(arg)
	}
	changes, err := plan.PoolChangesFor(s, health.Options{})
	if err != nil {
		return nil, "", err
	}
	switch command {
	case "lb sync":
		return changes.Sync(lb.Policy{Prune: arg == "--prune"})
	case "lb promote":
		return changes.Promote(arg)
	case "lb drain":
		return changes.Drain(arg)
	case "lb monitor":
		return changes.SetMonitor(cluster.Monitor{Type: arg})
	}
	t.Fatalf("%q is no command", command)
	return nil, "", nil
}

func confirm(t *testing.T, c *scenario.Cluster, request scale.Request) *plan.Intent {
	t.Helper()
	intent, err := decide(c.Snapshot(), request)
	if err != nil {
		t.Fatal(err)
	}
	return intent
}

func decide(s *cluster.Snapshot, request scale.Request) (*plan.Intent, error) {
	decision, err := scale.Decide(s, request, health.Options{})
	switch {
	case err != nil:
		return nil, err
	case s.ControlPlane != nil:
		return plan.ScaleMachinesIntent(s, decision, request.MarkOnly), nil
	case !request.ExternalEtcd:
		return plan.ScaleNodesIntent(s, decision, true), nil
	}
	intent := plan.ScaleEtcdIntent(s, decision, true)
	var urls []string
	for _, t := range intent.Joining {
		urls = append(urls, "https://"+t.Address+":2379")
	}
	_, err = intent.Serve(s, urls, health.Options{})
	return intent, err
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
