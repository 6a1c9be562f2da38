package operation

import (
	"errors"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Status is how a run ended.
type Status string

// The statuses.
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
func (s Status) Succeeded() bool { return s != Refused && s != Declined && s != Stopped }

// Result is the one document that a command that changes something prints.
type Result struct {
	APIVersion string           `json:"apiVersion"`
	Kind       string           `json:"kind"`
	Target     cluster.Target   `json:"target"`
	Status     Status           `json:"status"`
	Message    string           `json:"message"`
	Findings   []health.Finding `json:"findings,omitempty"`
	// InFlight says what goes on, or stays half done, after a stop.
	InFlight string `json:"inFlight,omitempty"`
	// Notes are what the user must know or do afterwards.
	Notes []string  `json:"notes,omitempty"`
	Hint  string    `json:"hint,omitempty"`
	Plan  *Proposal `json:"plan,omitempty"`
	// Location is the path or the URL of the backup that cp-etcd backup has made.
	Location string `json:"location,omitempty"`
	// PlanShown is true if the Prompter has shown the plan already.
	PlanShown bool `json:"-"`
	// Err is the error behind the status Refused or Stopped.
	Err error `json:"-"`
}

// Failure is the Result of a request that an error has kept from being run.
func Failure(err error) Result {
	var result Result
	result.conclude(err)
	return result
}

// conclude fills the Result in from what ended the run. err is never nil, since success is an [ending].
func (r *Result) conclude(err error) {
	r.APIVersion = health.APIVersion
	r.Kind = "Operation"
	r.Message = err.Error()
	var end ending
	switch {
	case errors.As(err, &end):
		r.Status = end.status
		return
	case errors.As(err, new(plan.NothingToDo)):
		r.Status = Unchanged
		return
	}
	r.Status = Refused
	r.Err = err
	refusal, ok := errors.AsType[*health.Refusal](err)
	if ok {
		r.Message = refusal.Reason
		r.Hint = refusal.Hint
		r.Findings = refusal.Findings
	}
	stopped, ok := errors.AsType[*StoppedError](err)
	if !ok {
		return
	}
	r.Status = Stopped
	r.InFlight = stopped.Incomplete
	if stopped.Incomplete == "" {
		r.Notes = append(r.Notes, "Nothing is left in flight.")
	}
}

// ending ends a run that has not failed. Like [io.EOF], it is passed up as an error.
type ending struct {
	status  Status
	message string
}

func (e ending) Error() string { return e.message }

// StoppedError is the error of a run that began to change the cluster, and did not finish.
type StoppedError struct {
	Cause error
	// Incomplete says what goes on, or stays half done. If it is empty, nothing does, and the record is gone.
	Incomplete string
}

func (e *StoppedError) Error() string { return e.Cause.Error() }

func (e *StoppedError) Unwrap() error { return e.Cause }
