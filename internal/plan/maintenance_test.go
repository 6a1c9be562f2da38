package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/maint"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// The questions are those of [TestScenarios] on steps, gates and the status, and:
//
//	restart|reboot|set WORD...   cp-rollout's plan is confirmed. A word is a host, a worker (w1), a component, or one
//	                             of run, pinned, proxies, own=HOST and by=N
//	window open|closed           the plan has such a window
//	interrupt, abort             the run stops for that reason
//	outcome                      what the result says
//	flag COMPONENT NAME VALUES PRESENT...   whether that is safe; - is no value, and a comma parts several
func TestMaintenanceScenarios(t *testing.T) {
	var op *plan.Operation
	scenario.Run(t, "testdata/maintenance/*.txt", func(t *testing.T, c *scenario.Cluster, words []string) string {
		verb, args := words[0], words[1:]
		var err error
		switch verb {
		case "restart", "reboot", "set":
			op, err = confirmMaintenance(c, verb, args)
		case "flag":
			return checkFlag(args)
		case "window":
			opens := c.Snapshot().Time.Add(map[string]time.Duration{"closed": time.Hour}[args[0]]).UTC()
			op.Spec.(*maint.Spec).Windows = []string{opens.Format("15:04-") + opens.Add(time.Hour).Format("15:04")}
		case "done", "begun":
			record(&op.Status, args, verb == "done")
		case "interrupt", "abort":
			op.Status.Interrupted, op.Status.Aborted = verb == "interrupt", verb == "abort"
		case "notes":
			return strings.Join(op.Notes, "\n")
		case "outcome":
			return strings.Join(append([]string{planner(op, c).Summary()}, planner(op, c).NextSteps()...), "\n")
		case "rollback":
			p := planner(op, c)
			return fmt.Sprintf("rollback %v, in flight: %q", keys(p.Rollback()), p.Incomplete())
		default:
			return remaining(t, planner(op, c), args)
		}
		if err != nil {
			return scenario.Refusal(err)
		}
		return ""
	})
}

func confirmMaintenance(c *scenario.Cluster, verb string, words []string) (*plan.Operation, error) {
	if c.Snapshot().ControlPlane != nil {
		return machines.Restart(c.Edit(addGroup).Snapshot(), words, nil, health.Options{})
	}
	has := func(word string) bool { return slices.Contains(words, word) }
	job := map[string]plan.Kind{"restart": maint.Restart, "reboot": maint.Reboot, "set": maint.Reconfigure}[verb]
	spec := &maint.Spec{Job: job, Flags: maint.FlagChanges{Records: verb == "set"}}
	spec.Reboot.RunsCommand = has("run")
	hosts := maint.ForRestart(maint.ControlPlaneHosts(c.Snapshot()), plan.Filter(maint.Components(), has))
	named := plan.Filter(hosts, func(h maint.Host) bool { return has(h.Name) })
	if len(named) > 0 {
		hosts = named
	}
	for _, word := range words {
		_, _ = fmt.Sscanf(word, "by=%d", &spec.Reboot.MaxUnavailable)
		if strings.HasPrefix(word, "w") {
			hosts = append(hosts, maint.Host{Target: plan.Target{Name: word, Host: word, NodeUID: word, Worker: true}})
		}
	}
	for _, h := range hosts {
		h.Pinned, h.InProxies, h.Own = has("pinned"), has("proxies"), has("own="+h.Name)
		for _, component := range h.Components {
			h.Edits = append(h.Edits, maint.Edit{Component: component})
		}
		spec.Hosts = append(spec.Hosts, h)
	}
	return maint.New(c.Snapshot(), spec, health.Options{})
}

func checkFlag(words []string) string {
	var values [][]string
	for _, word := range words[2:] {
		values = append(values, strings.FieldsFunc(word, func(r rune) bool { return r == ',' || word == "-" }))
	}
	err := maint.CheckFlag(words[0], cluster.Flag{Name: words[1], Values: values[0]}, values[1:])
	if err != nil {
		return scenario.Refusal(err)
	}
	return "allowed"
}
