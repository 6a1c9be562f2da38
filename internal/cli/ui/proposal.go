package ui

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
)

// confirmationWord is what the user must type to approve a destructive change.
func confirmationWord(p *operation.Proposal) string {
	return Clean(cmp.Or(p.Target.Name, p.Target.Context, "yes"))
}

func drawProposal(p *operation.Proposal, width int) string {
	summary := strong(capitalize(Clean(p.Summary))) + "."
	if p.Health != "" {
		summary += " Now " + status(p.Health) + "."
	}
	if p.FaultTolerance != nil {
		summary += fmt.Sprintf(" Failures tolerated: %d before, %d after.", p.FaultTolerance.Before,
			p.FaultTolerance.After)
	}
	sections := []string{heading(width, p.Target) + paragraph(width, "", summary)}
	if len(p.Nodes) > 0 {
		sections = append(sections, nodeChangeTable(p))
	}
	var notes, steps strings.Builder
	for _, note := range p.Notes {
		notes.WriteString(paragraph(width, warning("!")+" ", Clean(note)))
	}
	for i, step := range p.Steps {
		title := Clean(step.Title)
		if step.Irreversible {
			title += " " + strong("(no way back)")
		}
		steps.WriteString(paragraph(width, fmt.Sprintf("%2d. ", i+1), title))
		steps.WriteString(drawCommands(step.Commands))
	}
	// Notes come first, so that a long list of steps cannot push them off the screen.
	for _, section := range []string{drawReadiness(p.Readiness, width), notes.String(), steps.String()} {
		if section != "" {
			sections = append(sections, section)
		}
	}
	return strings.Join(sections, "\n")
}

func nodeChangeTable(p *operation.Proposal) string {
	var rows [][]string
	for _, n := range p.Nodes {
		now, after := good("healthy"), string(n.Change)
		if n.Unhealthy {
			now = bad("unhealthy")
		}
		if n.Gone {
			now = "gone"
		}
		switch n.Change {
		case operation.Leaves:
			after = bad(after)
		case operation.Joins:
			now, after = "-", good(after)
		}
		rows = append(rows, []string{
			Clean(cmp.Or(n.Name, "(new)")), orDash(n.Role), age(p.Time, n.Created), orDash(n.Zone), now, after,
		})
	}
	return table([]string{"NODE", "ROLE", "AGE", "ZONE", "NOW", "AFTER"}, rows)
}

// ShowProposal writes the plan beside the progress, as the record of what was approved.
func (t Terminal) ShowProposal(p *operation.Proposal) {
	if t.Log != nil {
		t.Log.Info("plan", "target", p.Target, "plan", p)
		return
	}
	_ = t.show(t.Err, func(width int) string { return drawProposal(p, width) + "\n" })
}
