package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	expiry "github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// Report is the one document that cp-rollout prints.
type Report struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Target     cluster.Target `json:"target"`
	// Time is the moment for which the ages are given.
	Time     time.Time        `json:"time"`
	Status   operation.Status `json:"status"`
	Message  string           `json:"message,omitempty"`
	Summary  Summary          `json:"summary"`
	Machines []Machine        `json:"machines"`
	// Plans are the steps of each batch, in a dry run.
	Plans []Plan `json:"plans,omitempty"`
	// Operations are the replacements that were begun or refused, in order.
	Operations []operation.Result `json:"operations,omitempty"`
	Notes      []string           `json:"notes,omitempty"`

	// Everything asks a table to list the machines that are kept, too.
	Everything bool `json:"-"`
	// Err is what ended the series early, if anything did.
	Err error `json:"-"`
	// Unserved is true if a machine that is due or named was not replaced, and no window or limit explains that.
	Unserved bool `json:"-"`
	// InvalidPolicy is true if some machine's policy cannot be used.
	InvalidPolicy bool `json:"-"`
}

// Plan is the plan of one batch.
type Plan struct {
	// Batch is 0 for an earlier run's work, which comes first.
	Batch     int    `json:"batch"`
	Namespace string `json:"namespace,omitempty"`
	Cluster   string `json:"cluster,omitempty"`
	*operation.Proposal
}

// Machine is a verdict, and what came of it.
type Machine struct {
	expiry.Verdict
	// Done is true once it has been replaced or renewed.
	Done bool `json:"done,omitempty"`
}

// Summary counts the machines.
type Summary struct {
	Machines int `json:"machines"`
	// Due are to go and have not, as in a dry run.
	Due      int `json:"due"`
	Replaced int `json:"replaced"`
	Renewed  int `json:"renewed"`
	Deferred int `json:"deferred"`
	Skipped  int `json:"skipped"`
	Overdue  int `json:"overdue"`
}

func summarize(machines []Machine) Summary {
	s := Summary{Machines: len(machines)}
	for _, m := range machines {
		switch {
		case m.Done && m.Action == expiry.Renew:
			s.Renewed++
		case m.Done:
			s.Replaced++
		case m.Selected():
			s.Due++
		case m.Action == expiry.Defer:
			s.Deferred++
		case m.Action == expiry.Skip:
			s.Skipped++
		}
		if m.Overdue {
			s.Overdue++
		}
	}
	return s
}

func (s Summary) String() string {
	var parts []string
	labels := []string{"due", "replaced", "renewed", "deferred", "skipped", "overdue"}
	for i, n := range []int{s.Due, s.Replaced, s.Renewed, s.Deferred, s.Skipped, s.Overdue} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, labels[i]))
		}
	}
	if len(parts) == 0 {
		parts = []string{"none is due"}
	}
	if s.Machines == 1 {
		return "1 machine: " + strings.Join(parts, ", ")
	}
	return fmt.Sprintf("%d machines: %s", s.Machines, strings.Join(parts, ", "))
}

// SetError gives the report the status and the message of an error that ended the series.
func (r *Report) SetError(err error) {
	r.Status = operation.Stopped
	r.Message = err.Error() + "."
	refusal, ok := errors.AsType[*health.Refusal](err)
	if ok {
		r.Status = operation.Refused
		r.Message = strings.TrimSpace(r.Message + " " + refusal.Hint)
	}
}

func (s *series) conclude() {
	r := &s.report
	r.APIVersion = health.APIVersion
	r.Kind = "RolloutReport"
	r.Summary = summarize(r.Machines)
	r.InvalidPolicy = slices.ContainsFunc(r.Machines, func(m Machine) bool { return m.InvalidPolicy })
	namedSkipped := !s.expired() && r.Summary.Skipped > 0
	r.Unserved = r.Summary.Overdue > 0 || len(s.failures) > 0 || s.batchRefused || namedSkipped
	changed := r.Summary.Replaced+r.Summary.Renewed > 0 ||
		slices.ContainsFunc(r.Operations, func(o operation.Result) bool { return o.Status != operation.Unchanged })
	switch {
	case r.Err != nil:
		r.SetError(r.Err)
	case r.Status != "":
	case s.DryRun:
		r.Status = operation.Planned
		r.Message = "nothing was changed (dry run)."
	case r.Unserved && len(r.Operations) > 0:
		r.Status = operation.Stopped
	case changed && !r.Unserved:
		r.Status = operation.Done
	case r.Unserved, r.InvalidPolicy:
		r.Status = operation.Refused
	default:
		r.Status = operation.Unchanged
	}
}
