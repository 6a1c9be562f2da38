package ui

import (
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// ShowResult writes the result of one of a run's operations, as part of its progress.
func (t Terminal) ShowResult(r operation.Result) {
	r.Plan = nil
	if t.Log != nil {
		t.Log.Info(r.Message, "target", r.Target, "status", r.Status, "findings", r.Findings, "inFlight", r.InFlight,
			"notes", r.Notes, "hint", r.Hint)
		return
	}
	t.Out = t.Err
	if r.PlanShown {
		r.Target = cluster.Target{}
	}
	_ = t.PrintResult(Table, r)
	t.Notify("")
}

// PrintResult writes the result. As text, a failure goes to standard error.
func (t Terminal) PrintResult(format Format, r operation.Result) error {
	if !format.ForPeople() {
		return t.print(format, r, nil)
	}
	if r.Plan != nil && !r.PlanShown {
		err := t.show(t.Out, func(width int) string { return drawProposal(r.Plan, width) + "\n" })
		if err != nil {
			return err
		}
	}
	stream, label := t.Err, bad(string(r.Status)+":")
	if r.Status.Succeeded() {
		stream, label = t.Out, good(string(r.Status)+":")
	}
	return t.show(stream, func(width int) string {
		var text string
		if r.Plan == nil && r.Target != (cluster.Target{}) {
			text = heading(width, r.Target) + "\n"
		}
		text += paragraph(width, "", label+" "+Clean(r.Message)+".")
		for _, finding := range r.Findings {
			text += "\n" + drawFinding(width, finding, format == Wide)
		}
		if len(r.Findings) > 0 {
			text += "\n"
		}
		if r.InFlight != "" {
			text += paragraph(width, "In flight: ", Clean(r.InFlight)+".")
		}
		for _, note := range r.Notes {
			text += paragraph(width, "", Clean(note))
		}
		if r.Hint != "" {
			text += paragraph(width, "Next: ", Clean(r.Hint))
		}
		return text
	})
}
