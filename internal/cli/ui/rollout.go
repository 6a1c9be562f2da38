package ui

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// RolloutReport is the one document that cp-rollout prints.
type RolloutReport struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Target     cluster.Target `json:"target"`
	// Time is the moment for which the ages are given.
	Time     time.Time      `json:"time"`
	Status   Status         `json:"status"`
	Message  string         `json:"message,omitempty"`
	Summary  RolloutSummary `json:"summary"`
	Machines []MachineRow   `json:"machines"`
	// Plans are the steps of each batch, in a dry run.
	Plans []RolloutPlan `json:"plans,omitempty"`
	// Operations are the replacements that were begun or refused, in order.
	Operations []Outcome `json:"operations,omitempty"`
	Notes      []string  `json:"notes,omitempty"`
	// Everything lists the machines that are kept, too. JSON always has them.
	Everything bool `json:"-"`
}

// RolloutPlan is the plan of one batch.
type RolloutPlan struct {
	// Batch is 0 for an earlier run's work, which comes first.
	Batch     int    `json:"batch"`
	Namespace string `json:"namespace,omitempty"`
	Cluster   string `json:"cluster,omitempty"`
	*Proposal
}

// MachineRow is a verdict, and what came of it.
type MachineRow struct {
	rollout.Verdict
	// Done is true once it has been replaced or renewed.
	Done bool `json:"done,omitempty"`
}

// RolloutSummary counts the machines.
type RolloutSummary struct {
	Machines int `json:"machines"`
	// Due are to go and have not, as in a dry run.
	Due      int `json:"due"`
	Replaced int `json:"replaced"`
	Renewed  int `json:"renewed"`
	Deferred int `json:"deferred"`
	Skipped  int `json:"skipped"`
	Overdue  int `json:"overdue"`
}

// Count fills the summary in.
func (r *RolloutReport) Count() {
	r.Summary = RolloutSummary{Machines: len(r.Machines)}
	for _, m := range r.Machines {
		switch s := &r.Summary; {
		case m.Done && m.Action == rollout.Renew:
			s.Renewed++
		case m.Done:
			s.Replaced++
		case m.Selected():
			s.Due++
		case m.Action == rollout.Defer:
			s.Deferred++
		case m.Action == rollout.Skip:
			s.Skipped++
		}
		if m.Overdue {
			r.Summary.Overdue++
		}
	}
}

func (s RolloutSummary) String() string {
	var parts []string
	for i, n := range []int{s.Due, s.Replaced, s.Renewed, s.Deferred, s.Skipped, s.Overdue} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, []string{"due", "replaced", "renewed", "deferred", "skipped", "overdue"}[i]))
		}
	}
	if len(parts) == 0 {
		parts = []string{"none is due"}
	}
	return plural(s.Machines, "machine") + ": " + strings.Join(parts, ", ")
}

// PrintRollout writes the report. Beside JSON logs, a table becomes a last line of the log.
func (t Terminal) PrintRollout(format Format, r RolloutReport) error {
	r.APIVersion, r.Kind = health.APIVersion, "RolloutReport"
	for i := range r.Operations {
		r.Operations[i].APIVersion, r.Operations[i].Kind = health.APIVersion, "Operation"
	}
	if t.Log != nil && format.ForPeople() {
		for _, m := range r.Machines {
			if r.Everything || m.Action != rollout.Keep {
				t.Log.Info("machine", "verdict", m)
			}
		}
		for _, plan := range r.Plans {
			t.Log.Info("plan", "target", plan.Target, "plan", plan)
		}
		t.Log.Info("summary", "status", r.Status, "message", r.Message, "summary", r.Summary, "notes", r.Notes)
		return nil
	}
	return t.print(format, r, func(width int) string {
		label := bad(string(r.Status) + ":")
		if r.Status.Succeeded() {
			label = good(string(r.Status) + ":")
		}
		text := heading(width, r.Target) + "\n" + r.table(format == Wide)
		for _, plan := range r.Plans {
			text += plan.drawIn(width, r.Target) + "\n"
		}
		for _, note := range r.Notes {
			text += paragraph(width, doubtful("!")+" ", Clean(note))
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

// drawIn numbers the plan as the table numbers its machines, and names its cluster unless the report has.
func (p RolloutPlan) drawIn(width int, target cluster.Target) string {
	proposal := *p.Proposal
	if p.Batch > 0 {
		proposal.Summary = fmt.Sprintf("#%d: %s", p.Batch, proposal.Summary)
	}
	text := proposal.draw(width)
	if target.Name == p.Cluster {
		return strings.TrimPrefix(text, heading(width, proposal.Target))
	}
	return text
}

func (r *RolloutReport) table(wide bool) string {
	var rows [][]string
	several := r.Target.Name == "" && len(r.Machines) > 0 && r.Machines[0].Cluster != ""
	for _, m := range r.Machines {
		if m.Action == rollout.Keep && !r.Everything {
			continue
		}
		var row []string
		if several {
			row = []string{Clean(m.Namespace + "/" + m.Cluster)}
		}
		if row = append(row, Clean(m.Machine), Clean(m.Group)); wide {
			row = append(row, orDash(m.Node), orDash(string(m.Method)))
		}
		rows = append(rows, append(row, age(r.Time, m.Created), timeLeft(r.Time, m.Expires), m.action(), Clean(m.Reason)))
	}
	if len(rows) == 0 {
		return ""
	}
	var header []string
	if several {
		header = []string{"CLUSTER"}
	}
	if header = append(header, "MACHINE", "GROUP"); wide {
		header = append(header, "NODE", "METHOD")
	}
	return table(append(header, "AGE", "EXPIRES", "ACTION", "WHY"), rows) + "\n"
}

func (m MachineRow) action() string {
	switch {
	case m.Done && m.Action == rollout.Renew:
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
