package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// PrintReport writes one cluster's health.
func (t Terminal) PrintReport(format Format, r *health.Report) error {
	return t.print(format, r, func(width int) string {
		if format == Prometheus {
			return metrics([]health.Report{*r})
		}
		return drawReport(width, r, format == Wide)
	})
}

func drawReport(width int, r *health.Report, wide bool) string {
	sections := []string{heading(width, r.Target)}
	if r.Distribution != nil {
		sections[0] += describeDistribution(width, r.Distribution)
	}
	if len(r.Nodes) > 0 {
		sections = append(sections, nodeTable(r, wide))
	}
	// The node table says all there is about a member that runs on a node.
	strays := slices.ContainsFunc(r.Etcd.Members, func(m health.MemberReport) bool {
		return !slices.ContainsFunc(r.Nodes, func(n health.NodeReport) bool { return n.Name == m.Host })
	})
	if len(r.Etcd.Members) > 0 && (wide || strays || r.Etcd.External) {
		sections = append(sections, memberTable(r, wide))
	}
	if len(r.Etcd.Views) > 1 {
		sections = append(sections, viewTable(r.Etcd.Views))
	}
	if wide {
		sections = append(sections, provenance(width, r))
	}
	for _, finding := range r.Findings {
		sections = append(sections, drawFinding(width, finding, wide))
	}
	if len(r.NotChecked) > 0 {
		sections = append(sections, notChecked(width, r.NotChecked))
	}
	return strings.Join(append(sections, lastBackup(width, r)+verdict(width, r)), "\n")
}

// notChecked gives each reason once, after all that it kept from being checked.
func notChecked(width int, gaps []cluster.NotChecked) string {
	var reasons []string
	checks := map[string][]string{}
	for _, gap := range gaps {
		if checks[gap.Why] == nil {
			reasons = append(reasons, gap.Why)
		}
		checks[gap.Why] = append(checks[gap.Why], gap.What)
	}
	text := ""
	for _, why := range reasons {
		text += paragraph(width, "Not checked: ", Clean(strings.Join(checks[why], "; ")+" ("+why+")"))
	}
	return text
}

func result(r health.Result) string {
	switch r {
	case health.ResultOK:
		return good("ok")
	case health.ResultFailed:
		return bad("FAIL")
	case health.ResultUnknown:
		return warning("?")
	}
	return "-"
}

func certificateExpiry(now time.Time, c *cluster.Certificate) string {
	switch {
	case c == nil:
		return "-"
	case c.NotAfter.Before(now):
		return bad("expired")
	}
	return age(c.NotAfter, now)
}

func nodeTable(r *health.Report, wide bool) string {
	header := []string{"NODE", "ROLE", "AGE", "ETCD", "API", "CONTROLLER", "SCHEDULER", "KUBELET"}
	if wide {
		header = append(header, "VERSION", "ADDRESS", "ZONE", "CERTS")
	}
	var rows [][]string
	for _, n := range r.Nodes {
		row := []string{
			Clean(n.Name), orDash(n.EtcdRole), age(r.Time, n.Created), result(n.Etcd), result(n.APIServer),
			result(n.ControllerManager), result(n.Scheduler), result(n.Kubelet),
		}
		if wide {
			row = append(row, orDash(n.Version), orDash(n.Address), orDash(n.Zone),
				certificateExpiry(r.Time, n.Certificate))
		}
		rows = append(rows, row)
	}
	return table(header, rows)
}

func provenance(width int, r *health.Report) string {
	text := paragraph(width, "etcd access: ", orDash(r.Etcd.Access))
	if r.VirtualIP != nil {
		text += paragraph(width, "Virtual IP:  ", Clean(describeVIP(r.VirtualIP)))
	}
	if len(r.NotRead) > 0 {
		text += paragraph(width, "Not read:    ", Clean(strings.Join(r.NotRead, "; ")))
	}
	return text
}

func describeVIP(v *cluster.VirtualIP) string {
	holders := cmp.Or(strings.Join(v.Holders, ", "), "no host that could be read")
	return fmt.Sprintf("%s (%s) is on %s", v.Address, v.Manager, holders)
}

func severity(s health.Severity) string {
	switch s {
	case health.SeverityError:
		return bad("✗")
	case health.SeverityUnknown:
		return warning("?")
	}
	return warning("!")
}

func drawFinding(width int, f health.Finding, wide bool) string {
	text := paragraph(width, severity(f.Severity)+" ", strong(Clean(f.Subject))+": "+Clean(f.Message)+" ["+f.Check+"]")
	if f.Effect != "" {
		text += paragraph(width, "  Effect: ", Clean(f.Effect))
	}
	if wide {
		for _, symptom := range f.Symptoms {
			text += paragraph(width, "  Hence: ", Clean(symptom))
		}
	}
	return text + paragraph(width, "  Next: ", Clean(f.Hint))
}

func status(s health.Status) string {
	switch s {
	case health.Healthy:
		return good(string(s))
	case health.Unhealthy:
		return bad(string(s))
	}
	return warning(string(s))
}

func verdict(width int, r *health.Report) string {
	voters := fmt.Sprintf("%d of %s up", r.Etcd.LiveVoters, plural(r.Etcd.Voters, "etcd voter"))
	var text string
	switch {
	case r.Status == health.Unknown && r.FaultTolerance == 0:
		text = "nothing was found broken, but not everything could be seen."
	case toleranceIsHidden(r):
		text = verdictFromAPI(r)
	case r.Etcd.Voters == 0 && len(r.Nodes) > 0 && r.Nodes[0].Etcd == health.ResultOK:
		text = "every apiserver reads from etcd, whose members could not be asked."
	case r.Etcd.Voters == 0 || r.Etcd.LiveVoters == 0:
		text = "no working etcd quorum was seen."
	case r.FaultTolerance == 0:
		text = voters + "; it can take no failure."
	case r.Status == health.Unhealthy:
		text = voters + "; it can take " + plural(r.FaultTolerance, "more failure") + "."
	default:
		text = voters + "; it can take " + plural(r.FaultTolerance, "failure") + "."
	}
	return paragraph(width, "", status(r.Status)+": "+text)
}
