package health

import (
	"slices"
	"strings"
)

// Change is a kind of change to a cluster, on which a narrow finding can bear. A restart is none of them, since it
// is how most faults are repaired.
type Change string

// The changes.
const (
	// MovingPods evicts pods, and counts on their being created and scheduled again.
	MovingPods Change = "moving-pods"
	// RemovingNode leaves the work of one control-plane node to the others, for good.
	RemovingNode Change = "removing-node"
	// AddingNode makes a control-plane node in the image of its peers.
	AddingNode Change = "adding-node"
)

// Faults returns every finding that keeps the verdict from being Healthy.
func (r *Report) Faults() []Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Severity == SeverityWarning })
}

// BlockersOf returns the narrow findings that bear on a change. None does while one of its nodes is leaving, since
// replacing them one by one is a repair.
func (r *Report) BlockersOf(change Change, leaving ...string) []Finding {
	var blockers []Finding
	for _, finding := range r.Findings {
		atFault := finding.Nodes
		if len(atFault) == 0 {
			atFault = []string{finding.Subject}
		}
		leaves := func(node string) bool { return slices.Contains(leaving, node) }
		if slices.Contains(finding.Blocks, change) && !slices.ContainsFunc(atFault, leaves) {
			blockers = append(blockers, finding)
		}
	}
	return blockers
}

// Blockers returns the findings that forbid any change: every error and every unknown, except the narrow ones and
// those whose subject is exempt because it is the change's own target. A hook that a stopped run left behind does not
// block either, since it takes a change to remove it.
func (r *Report) Blockers(exempt ...string) []Finding {
	var blockers []Finding
	for _, finding := range r.Findings {
		if finding.Narrow || finding.Check == CheckMachineHook {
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
