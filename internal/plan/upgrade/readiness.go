package upgrade

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// The checks of the readiness report. A failed one is a finding whose name has "upgrade." before it.
const (
	checkSkew     = "skew"
	checkEtcd     = "etcd"
	checkNodes    = "nodes"
	checkPrograms = "programs"
	checkAPIs     = "apis"
	checkFlags    = "flags"
	checkCgroups  = "cgroups"
	checkRuntime  = "runtime"
	checkEdits    = "edits"
	checkBudgets  = "budgets"
	checkDisk     = "disk"
)

// IgnorableChecks returns those that the user may overrule. The others protect etcd's data, or name what cannot work.
func IgnorableChecks() []string {
	return []string{checkAPIs, checkFlags, checkCgroups, checkRuntime, checkBudgets, checkDisk}
}

// judge writes one readiness report.
type judge struct {
	Request
	snapshot *cluster.Snapshot
	survey   Survey
	hints    health.Options
	hosts    []HostVersion

	// current is the check that is running.
	current  string
	report   []plan.Check
	findings []health.Finding
}

// Readiness returns the report for an upgrade, or a refusal with everything that stands in its way.
func Readiness(s *cluster.Snapshot, survey Survey, r Request, hints health.Options) ([]plan.Check, error) {
	j := &judge{Request: r, snapshot: s, survey: survey, hints: hints, hosts: hostVersions(s, survey)}
	inPlace := s.ControlPlane == nil
	for _, check := range []struct {
		name    string
		applies bool
		// run returns what to say if it reports nothing else.
		run func() string
	}{
		{checkSkew, r.To != "", j.skew},
		{checkEtcd, true, j.etcd},
		{checkNodes, inPlace, j.nodes},
		{checkPrograms, inPlace, j.programs},
		{checkAPIs, r.To != "", j.apis},
		{checkFlags, true, j.flags},
		{checkCgroups, r.To != "", j.cgroups},
		{checkRuntime, r.To != "", j.runtime},
		{checkEdits, r.To != "" && inPlace, j.edits},
		{checkBudgets, r.To != "", j.budgets},
		{checkDisk, inPlace, j.disk},
	} {
		if !check.applies {
			continue
		}
		j.current = check.name
		before := len(j.report)
		if passed := check.run(); len(j.report) == before {
			j.say(plan.CheckPassed, "%s", passed)
		}
	}
	if len(j.findings) > 0 {
		return j.report, &health.Refusal{
			Reason: "the cluster is not ready for " + r.goal(), Findings: j.findings, Hint: j.overrule(),
		}
	}
	return j.report, nil
}

func (r Request) goal() string {
	switch {
	case r.To == "":
		return "etcd " + r.Etcd
	case r.Etcd == "":
		return r.To
	}
	return r.To + " and etcd " + r.Etcd
}

// overrule is the hint for a refusal that rests on ignorable checks alone.
func (j *judge) overrule() string {
	var names []string
	for _, finding := range j.findings {
		name := strings.TrimPrefix(finding.Check, "upgrade.")
		if !slices.Contains(IgnorableChecks(), name) {
			return ""
		}
		names = append(names, name)
	}
	return "Fix that. If it is known to be harmless, add --ignore-checks " + strings.Join(slices.Compact(names), ",")
}

func (j *judge) say(result plan.CheckResult, format string, args ...any) {
	j.report = append(j.report, plan.Check{Name: j.current, Result: result, Detail: fmt.Sprintf(format, args...)})
}

func (j *judge) fail(subject, hint, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if slices.Contains(j.IgnoreChecks, j.current) && slices.Contains(IgnorableChecks(), j.current) {
		j.say(plan.CheckIgnored, "%s: %s", subject, message)
		return
	}
	j.say(plan.CheckFailed, "%s: %s", subject, message)
	j.findings = append(j.findings, health.Finding{
		Check: "upgrade." + j.current, Severity: health.SeverityError, Subject: subject, Message: message, Hint: hint,
	})
}

// grouping collects the hosts of which the same can be said, so that a thousand workers make one line.
type grouping struct {
	facts []string
	hosts map[string][]string
}

func (g *grouping) add(host, format string, args ...any) {
	fact := fmt.Sprintf(format, args...)
	if g.hosts == nil {
		g.hosts = map[string][]string{}
	}
	if g.hosts[fact] == nil {
		g.facts = append(g.facts, fact)
	}
	if !slices.Contains(g.hosts[fact], host) {
		g.hosts[fact] = append(g.hosts[fact], host)
	}
}

func (j *judge) failEach(g grouping, hint string) {
	for _, fact := range g.facts {
		j.fail(prose.ShortList(g.hosts[fact]), hint, "%s", fact)
	}
}

func (j *judge) sayEach(g grouping, result plan.CheckResult) {
	for _, fact := range g.facts {
		j.say(result, "%s: %s", prose.ShortList(g.hosts[fact]), fact)
	}
}

// isUpgraded reports whether the request would give the node another kubelet.
func (j *judge) isUpgraded(node NodeInfo) bool {
	isLeft := j.ControlPlaneOnly || slices.Contains(j.SkipNodes, node.Name)
	return j.To != "" && !isAt(node.Kubelet, j.To) && (j.snapshot.Node(node.Name) != nil || !isLeft)
}
