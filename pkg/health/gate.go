package health

import (
	"slices"
	"strings"
)

// Blockers returns the findings that forbid a change: every error and every unknown, except those whose subject is
// exempt because it is the change's own target. A hook that a stopped run left behind does not block either, since
// it takes a change to remove it.
func (r *Report) Blockers(exempt ...string) []Finding {
	var blockers []Finding
	for _, finding := range r.Findings {
		if finding.Check == CheckMachineHook {
			continue
		}
		if finding.Severity != SeverityWarning && !slices.Contains(exempt, finding.Subject) {
			blockers = append(blockers, finding)
		}
	}
	return blockers
}

// Refusal is the error of a change that would not be safe.
type Refusal struct {
	// Reason names the object and the fact.
	Reason string `json:"reason"`
	// Hint is the next step.
	Hint string `json:"hint,omitempty"`
	// Findings are the faults behind the refusal, if it rests on any.
	Findings []Finding `json:"findings,omitempty"`
}

func (r *Refusal) Error() string {
	parts := []string{r.Reason}
	for _, finding := range r.Findings {
		parts = append(parts, finding.Subject+": "+finding.Message)
	}
	return strings.Join(parts, "; ")
}
