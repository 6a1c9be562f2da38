package ui

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Proposal is a change as the operator is asked to approve it.
type Proposal struct {
	Target  cluster.Target `json:"-"`
	Time    time.Time      `json:"-"`
	Summary string         `json:"summary"`
	// Health is the verdict before the change, and empty where none is needed.
	Health         health.Status `json:"health,omitempty"`
	FaultTolerance *Tolerance    `json:"faultTolerance,omitempty"`
	Nodes          []NodeChange  `json:"nodes,omitempty"`
	Steps          []plan.Step   `json:"steps"`
	Notes          []string      `json:"notes,omitempty"`
	// Destructive asks for the cluster's name rather than for a y.
	Destructive bool `json:"-"`
}

// Tolerance is how many failures the cluster can take.
type Tolerance struct {
	Before int `json:"before"`
	After  int `json:"after"`
}

// Change is what becomes of a host.
type Change string

// The changes.
const (
	Stays  Change = "stays"
	Leaves Change = "leaves"
	Joins  Change = "joins"
)

// NodeChange is one host before and after. Name is empty for a Machine that is yet to be made.
type NodeChange struct {
	Name      string    `json:"name,omitempty"`
	Change    Change    `json:"change"`
	Role      string    `json:"etcdRole,omitempty"`
	Zone      string    `json:"zone,omitempty"`
	Created   time.Time `json:"created,omitzero"`
	Unhealthy bool      `json:"unhealthy,omitempty"`
}

// word is what the operator must type to approve a destructive change.
func (p *Proposal) word() string { return Clean(cmp.Or(p.Target.Name, p.Target.Context, "yes")) }

func (p *Proposal) draw(width int) string {
	summary := strong(capitalize(Clean(p.Summary))) + "."
	if p.Health != "" {
		summary += " Now " + status(p.Health) + "."
	}
	if p.FaultTolerance != nil {
		summary += fmt.Sprintf(" Failures tolerated: %d before, %d after.", p.FaultTolerance.Before, p.FaultTolerance.After)
	}
	sections := []string{heading(width, p.Target) + paragraph(width, "", summary)}
	if len(p.Nodes) > 0 {
		sections = append(sections, p.fates())
	}
	var notes, steps strings.Builder
	for _, note := range p.Notes {
		notes.WriteString(paragraph(width, doubtful("!")+" ", Clean(note)))
	}
	for i, step := range p.Steps {
		title := Clean(step.Title)
		if step.Commits {
			title += " " + strong("(no way back)")
		}
		steps.WriteString(paragraph(width, fmt.Sprintf("%2d. ", i+1), title))
		steps.WriteString(drawCommands(step.Commands))
	}
	// Notes come first, so that a long list of steps cannot push them off the screen.
	for _, section := range []string{notes.String(), steps.String()} {
		if section != "" {
			sections = append(sections, section)
		}
	}
	return strings.Join(sections, "\n")
}

func (p *Proposal) fates() string {
	var rows [][]string
	for _, n := range p.Nodes {
		now, after := good("healthy"), string(n.Change)
		if n.Unhealthy {
			now = bad("unhealthy")
		}
		switch n.Change {
		case Leaves:
			after = bad(after)
		case Joins:
			now, after = "-", good(after)
		}
		rows = append(rows, []string{Clean(cmp.Or(n.Name, "(new)")), orDash(n.Role), age(p.Time, n.Created), orDash(n.Zone), now, after})
	}
	return table([]string{"NODE", "ROLE", "AGE", "ZONE", "NOW", "AFTER"}, rows)
}

// ShowProposal writes the plan beside the progress, as the record of what was approved.
func (t Terminal) ShowProposal(p *Proposal) {
	if t.Log != nil {
		t.Log.Info("plan", "target", p.Target, "plan", p)
		return
	}
	_ = t.show(t.Err, func(width int) string { return p.draw(width) + "\n" })
}
