package upgrade_test

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/upgrade"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// A scenario's cluster is at v1.34.3, with etcd 3.6.5. These lines add what a survey would find:
//
//	at HOST|all VERSION            its control plane and its kubelet
//	plane HOST VERSION             its control plane alone
//	etcd HOST|all VERSION
//	worker NAME VERSION [not-ready|windows]
//	addon NAME VERSION [MANAGER]
//	pin TAG                        etcd's in kubeadm-config
//	asked HOST API REMOVED-IN, no-metrics HOST
//	flag HOST COMPONENT NAME[=VALUE]
//	budget NAME NODE
//	runtime HOST RUNTIME
//	host HOST FACT                 unread, cgroup-v1, keeps-v1, full, bare, edited or remote-kubelet
//
// The questions are:
//
//	versions                       what could come next
//	upgrade FLAGS                  cp-upgrade's plan is confirmed, or refused
//	report                         the lines of its readiness report that are not a plain pass
//	done KEY..., begun KEY...      those steps succeeded, or were started
//	through KEY                    every step up to that one succeeded
//	steps [N], notes, rollback     as in package plan; N limits the steps that are shown
func TestScenarios(t *testing.T) {
	var w *world
	scenario.Run(t, "testdata/*.txt", func(t *testing.T, c *scenario.Cluster, words []string) string {
		if w == nil || w.cluster != c {
			w = &world{cluster: c, facts: map[string][]string{}, runtimes: map[string]string{}}
		}
		if w.add(words[0], words[1:]) {
			return ""
		}
		return w.ask(t, words[0], words[1:])
	})
}

type world struct {
	cluster  *scenario.Cluster
	found    upgrade.Survey
	facts    map[string][]string
	runtimes map[string]string
	op       *plan.Operation
}

func (w *world) setVersion(host, version string, kubelet bool) {
	w.cluster.Edit(func(s *cluster.Snapshot) {
		for i := range s.Nodes {
			node := &s.Nodes[i]
			if host != "all" && host != node.Name {
				continue
			}
			for _, c := range []cluster.Component{node.APIServer, node.ControllerManager, node.Scheduler} {
				if c.Pod != nil {
					c.Pod.Version = version
				}
			}
			if kubelet {
				node.KubeletVersion = version
			}
		}
	})
}

func (w *world) add(verb string, args []string) bool {
	args = append(args, "", "")
	switch verb {
	case "at", "plane":
		w.setVersion(args[0], args[1], verb == "at")
	case "etcd":
		w.cluster.Edit(func(s *cluster.Snapshot) {
			for i, e := range s.Etcd.Endpoints {
				if e.Answer.OK() && (args[0] == "all" || args[0] == e.Host) {
					s.Etcd.Endpoints[i].Version = args[1]
				}
			}
		})
	case "worker":
		node := upgrade.NodeInfo{Name: args[0], Kubelet: args[1], OS: "linux", Ready: args[2] != "not-ready"}
		if args[2] == "windows" {
			node.OS = args[2]
		}
		w.found.Nodes = append(w.found.Nodes, node)
	case "addon":
		w.found.Addons = append(w.found.Addons, upgrade.Addon{Name: args[0], Version: args[1], Manager: args[2]})
	case "pin":
		w.found.EtcdPin = args[0]
	case "asked":
		apis := []upgrade.DeprecatedAPI{{Name: args[1], RemovedIn: args[2]}}
		w.found.Usage = append(w.found.Usage, upgrade.APIUsage{Node: args[0], APIs: apis})
	case "no-metrics":
		w.found.Usage = append(w.found.Usage, upgrade.APIUsage{Node: args[0], Unread: "forbidden"})
	case "flag":
		name, value, _ := strings.Cut(args[2], "=")
		w.found.Commands = append(w.found.Commands, upgrade.Command{
			Host: args[0], Component: args[1], Flags: map[string]string{name: value},
			FeatureGates: upgrade.ParseFeatureGates(value),
		})
	case "budget":
		w.found.Budgets = append(w.found.Budgets, upgrade.Budget{Name: args[0], Nodes: args[1:2]})
	case "runtime":
		w.runtimes[args[0]] = args[1]
	case "host":
		w.facts[args[0]] = append(w.facts[args[0]], args[1])
	default:
		return false
	}
	return true
}

func (w *world) survey(s *cluster.Snapshot) upgrade.Survey {
	survey := w.found
	survey.Nodes = nil
	for _, node := range s.Nodes {
		survey.Configured = max(survey.Configured, node.APIServer.Pod.Version)
		survey.Nodes = append(survey.Nodes,
			upgrade.NodeInfo{Name: node.Name, Kubelet: node.KubeletVersion, OS: "linux", Ready: true})
	}
	survey.Nodes = append(survey.Nodes, w.found.Nodes...)
	for i, node := range survey.Nodes {
		survey.Nodes[i].Runtime = "containerd://2.1.0"
		if runtime := w.runtimes[node.Name]; runtime != "" {
			survey.Nodes[i].Runtime = runtime
		}
	}
	return survey
}

func (w *world) host(name string) upgrade.Host {
	h := upgrade.Host{Name: name, PackageManager: "apt", FreeBytes: 10 << 30}
	for _, fact := range w.facts[name] {
		switch fact {
		case "unread":
			return upgrade.Host{Name: name, Unread: "no route"}
		case "cgroup-v1", "keeps-v1":
			h.CgroupV1, h.KeepsCgroupV1 = true, fact == "keeps-v1"
		case "full":
			h.FreeBytes = 700 << 20
		case "bare":
			h.PackageManager = ""
		case "edited":
			h.Edits = map[string][]string{"kube-apiserver": {"--audit-log-path"}}
		}
	}
	return h
}

func (w *world) confirm(t *testing.T, words []string) error {
	var r upgrade.Request
	options := upgrade.Options{Backup: true}
	list := func(into *[]string) func(string) error {
		return func(text string) error { *into = strings.Split(text, ","); return nil }
	}
	flags := flag.NewFlagSet("upgrade", flag.ContinueOnError)
	flags.StringVar(&r.To, "to", "", "")
	flags.StringVar(&r.Etcd, "etcd-version", "", "")
	flags.BoolVar(&r.ControlPlaneOnly, "control-plane-only", false, "")
	flags.BoolVar(&r.FromDir, "from-dir", false, "")
	flags.BoolVar(&options.RenewCertificates, "certificate-renewal", false, "")
	flags.IntVar(&options.MaxUnavailable, "max-unavailable", 1, "")
	flags.Func("skip-nodes", "", list(&r.SkipNodes))
	flags.Func("ignore-checks", "", list(&r.IgnoreChecks))
	if err := flags.Parse(words); err != nil {
		t.Fatal(err)
	}
	s := w.cluster.Snapshot()
	survey := w.survey(s)
	var hosts upgrade.Hosts
	for _, node := range s.Nodes {
		hosts.Nodes = append(hosts.Nodes, plan.Bind(s, node.Name))
	}
	for _, node := range w.found.Nodes {
		hosts.Workers = append(hosts.Workers, plan.Target{Name: node.Name, Worker: true})
	}
	hosts.Workers = survey.Upgraded(r, hosts.Workers)
	for _, member := range s.Membership().Members {
		if s.Etcd.External && r.Etcd != "" {
			hosts.Members = append(hosts.Members, plan.Bind(s, member.Host))
		}
	}
	for _, target := range slices.Concat(hosts.Nodes, hosts.Workers) {
		survey.Hosts = append(survey.Hosts, w.host(target.Name))
	}
	var err error
	w.op, err = upgrade.New(s, survey, hosts, r, options, health.Options{})
	return err
}

func (w *world) planner() plan.Planner { return plan.For(w.op, w.cluster.Snapshot(), health.Options{}) }

func keys(steps []plan.Step) []string {
	var all []string
	for _, step := range steps {
		all = append(all, step.Key())
	}
	return all
}

func describe(err error) string {
	refusal, ok := errors.AsType[*health.Refusal](err)
	if !ok {
		return err.Error()
	}
	text := "refused: " + refusal.Reason
	for _, f := range refusal.Findings {
		text += fmt.Sprintf("\n  %s %s: %s", f.Check, f.Subject, f.Message)
	}
	return text
}

func (w *world) ask(t *testing.T, verb string, args []string) string {
	var lines []string
	switch verb {
	case "versions":
		s := w.cluster.Snapshot()
		for _, option := range upgrade.Describe(s, w.survey(s), health.Options{}).Next {
			lines = append(lines, option.Summary+": "+option.Command)
		}
	case "upgrade":
		if err := w.confirm(t, args); err != nil {
			return describe(err)
		}
	case "report":
		for _, check := range w.op.Readiness {
			if check.Result != plan.CheckPassed || slices.Contains(args, check.Name) {
				lines = append(lines, fmt.Sprintf("%s, %s: %s", check.Name, check.Result, check.Detail))
			}
		}
		lines = append(lines, "confirmed")
	case "done", "begun":
		for _, key := range args {
			action, subject, _ := strings.Cut(key, "/")
			w.take(plan.Step{Action: plan.Action(action), Subject: subject}, verb == "done")
		}
	case "through":
		w.through(t, args[0])
	case "notes":
		lines = slices.Concat(w.op.Notes, w.op.NextSteps)
	case "rollback":
		p := w.planner()
		return fmt.Sprintf("rollback %v\n  in flight: %q", keys(p.Rollback()), p.Incomplete())
	case "steps":
		return w.steps(args)
	default:
		t.Fatalf("%q is not a question", verb)
	}
	return strings.Join(lines, "\n")
}

func (w *world) take(step plan.Step, done bool) {
	w.op.Status.Begin(step)
	if targets, ok := step.Params.([]plan.Target); ok {
		w.op.Status.ForgetTurns(targets)
	}
	if done {
		w.op.Status.MarkDone(step.Action, step.Subject)
	}
}

func (w *world) through(t *testing.T, key string) {
	steps, err := w.planner().Remaining()
	last := slices.Index(keys(steps), key)
	if last < 0 {
		t.Fatalf("%s is not among %v: %v", key, keys(steps), err)
	}
	for _, step := range plan.WithoutWaits(steps[:last+1]) {
		w.take(step, true)
	}
}

func (w *world) steps(args []string) string {
	p := w.planner()
	steps, err := p.Remaining()
	if err != nil {
		return describe(err)
	}
	shown := len(steps)
	if len(args) > 0 {
		_, _ = fmt.Sscan(args[0], &shown)
	}
	text := "steps"
	for _, key := range keys(steps[:min(shown, len(steps))]) {
		if len(text)-strings.LastIndexByte(text, '\n')+len(key) > 118 {
			text += "\n "
		}
		text += " " + key
	}
	if len(steps) > 0 && p.Gate(steps[0]) != nil {
		text += "\n  gate " + describe(p.Gate(steps[0]))
	}
	return text
}
