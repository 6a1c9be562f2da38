package ui

import (
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Status is how a command that changes something ended.
type Status string

// The endings.
const (
	Planned   Status = "Planned"
	Unchanged Status = "Unchanged"
	Done      Status = "Done"
	Aborted   Status = "Aborted"
	Refused   Status = "Refused"
	Declined  Status = "Declined"
	Stopped   Status = "Stopped"
)

// Succeeded reports whether the exit code is 0.
func (e Status) Succeeded() bool { return e != Refused && e != Declined && e != Stopped }

// Outcome is the one document that a command that changes something prints.
type Outcome struct {
	APIVersion string           `json:"apiVersion"`
	Kind       string           `json:"kind"`
	Target     cluster.Target   `json:"target"`
	Status     Status           `json:"status"`
	Message    string           `json:"message"`
	Findings   []health.Finding `json:"findings,omitempty"`
	// InFlight says what goes on, or stays half done, after a stop.
	InFlight string `json:"inFlight,omitempty"`
	// Notes are what the operator must know or do afterwards.
	Notes []string  `json:"notes,omitempty"`
	Hint  string    `json:"hint,omitempty"`
	Plan  *Proposal `json:"plan,omitempty"`
	// PlanShown keeps a table from repeating a plan that has been shown with the progress.
	PlanShown bool `json:"-"`
}

// ShowOutcome writes the outcome of one of a run's operations, as part of its progress.
func (t Terminal) ShowOutcome(o Outcome) {
	if o.Plan = nil; t.Log != nil {
		t.Log.Info(o.Message, "target", o.Target, "status", o.Status, "findings", o.Findings, "inFlight", o.InFlight, "notes", o.Notes, "hint", o.Hint)
		return
	}
	if t.Out = t.Err; o.PlanShown {
		o.Target = cluster.Target{}
	}
	_ = t.PrintOutcome(Table, o)
	t.Notify("")
}

// PrintOutcome writes the outcome. As text, a failure goes to standard error.
func (t Terminal) PrintOutcome(format Format, o Outcome) error {
	o.APIVersion, o.Kind = health.APIVersion, "Operation"
	if !format.ForPeople() {
		return t.print(format, o, nil)
	}
	if o.Plan != nil && !o.PlanShown {
		if err := t.show(t.Out, func(width int) string { return o.Plan.draw(width) + "\n" }); err != nil {
			return err
		}
	}
	stream, label := t.Err, bad(string(o.Status)+":")
	if o.Status.Succeeded() {
		stream, label = t.Out, good(string(o.Status)+":")
	}
	return t.show(stream, func(width int) string {
		var text string
		if o.Plan == nil && o.Target != (cluster.Target{}) {
			text = heading(width, o.Target) + "\n"
		}
		text += paragraph(width, "", label+" "+Clean(o.Message)+".")
		for _, finding := range o.Findings {
			text += "\n" + drawFinding(width, finding, format == Wide)
		}
		if len(o.Findings) > 0 {
			text += "\n"
		}
		if o.InFlight != "" {
			text += paragraph(width, "In flight: ", Clean(o.InFlight)+".")
		}
		for _, note := range o.Notes {
			text += paragraph(width, "", Clean(note))
		}
		if o.Hint != "" {
			text += paragraph(width, "Next: ", Clean(o.Hint))
		}
		return text
	})
}
