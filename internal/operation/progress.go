package operation

import (
	"context"
	"errors"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// ErrStepAbandoned means that a second Ctrl-C did not wait for the work to stop.
var ErrStepAbandoned = errors.New("interrupted in the middle of a step")

// Work is an operation that reports the state of every step through show, after each change.
type Work func(ctx context.Context, show func([]Progress)) error

// StepState is how far a step has come.
type StepState int

// The states of a step.
const (
	StepPlanned StepState = iota
	StepRunning
	StepFinished
	// StepAbandoned is the step at which a run stopped.
	StepAbandoned
)

// Progress is a step as the user watches it.
type Progress struct {
	plan.Step
	State          StepState
	Started, Ended time.Time
}
