package ui

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectlcp/kubectl-cp/internal/operation/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	expiry "github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// PrintRollout writes the report. Beside JSON logs, a table becomes a last line of the log.
func (t Terminal) PrintRollout(format Format, r rollout.Report) error {
	if t.Log != nil && format.ForPeople() {
		t.logRollout(r)
		return nil
	}
	return t.print(format, r, func(width int) string {
		label := bad(string(r.Status) + ":")
		if r.Status.Succeeded() {
			label = good(string(r.Status) + ":")
		}
		text := heading(width, r.Target) + "\n" + machineTable(width, r, format == Wide)
		for _, plan := range r.Plans {
			text += drawBatch(plan, width, r.Target) + "\n"
		}
		for _, note := range r.Notes {
			text += paragraph(width, warning("!")+" ", Clean(note))
		}
		if len(r.Machines) > 0 || r.Message == "" {
			label += " " + r.Summary.String() + "."
		}
		if r.Message != "" {
			label += " " + capitalize(Clean(r.Message))
		}
		return text + paragraph(width, "", label)
	})
}

func (t Terminal) logRollout(r rollout.Report) {
	for _, m := range r.Machines {
		if r.Everything || m.Action != expiry.Keep {
			t.Log.Info("machine", "verdict", m)
		}
	}
	for _, plan := range r.Plans {
		t.Log.Info("plan", "target", plan.Target, "plan", plan)
	}
	t.Log.Info("summary", "status", r.Status, "message", r.Message, "summary", r.Summary, "notes", r.Notes)
}

// drawBatch numbers the plan as the table numbers its machines, and names its cluster unless the report has.
func drawBatch(p rollout.Plan, width int, target cluster.Target) string {
	proposal := *p.Proposal
	if p.Batch > 0 {
		proposal.Summary = fmt.Sprintf("#%d: %s", p.Batch, proposal.Summary)
	}
	text := drawProposal(&proposal, width)
	if target.Name == p.Cluster {
		return strings.TrimPrefix(text, heading(width, proposal.Target))
	}
	return text
}

func machineTable(width int, r rollout.Report, wide bool) string {
	var rows [][]string
	several := r.Target.Name == "" && len(r.Machines) > 0 && r.Machines[0].Cluster != ""
	for _, m := range r.Machines {
		if m.Action == expiry.Keep && !r.Everything {
			continue
		}
		var row []string
		if several {
			row = []string{Clean(m.Namespace + "/" + m.Cluster)}
		}
		row = append(row, Clean(m.Machine), Clean(m.Group))
		if wide {
			row = append(row, orDash(m.Node), orDash(string(m.Method)))
		}
		rows = append(rows, append(row, age(r.Time, m.Created), timeLeft(r.Time, m.Expires), machineAction(m),
			Clean(m.Reason)))
	}
	if len(rows) == 0 {
		return ""
	}
	var header []string
	if several {
		header = []string{"CLUSTER"}
	}
	nameColumn := len(header)
	header = append(header, "MACHINE", "GROUP")
	if wide {
		header = append(header, "NODE", "METHOD")
	}
	return fittedTable(width, append(header, "AGE", "EXPIRES", "ACTION", "WHY"), rows, nameColumn, "") + "\n"
}

func machineAction(m rollout.Machine) string {
	switch {
	case m.Done && m.Action == expiry.Renew:
		return good("renewed")
	case m.Done:
		return good("replaced")
	case m.Selected():
		return strong(fmt.Sprintf("%s #%d", m.Action, m.Batch))
	case m.Overdue:
		return bad("overdue")
	}
	return string(m.Action)
}

func timeLeft(now, then time.Time) string {
	switch {
	case then.IsZero():
		return "-"
	case then.After(now):
		return "in " + duration.HumanDuration(then.Sub(now))
	}
	return duration.HumanDuration(now.Sub(then)) + " ago"
}
