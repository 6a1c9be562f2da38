package plan

import "time"

// State is how far a step has come.
type State int

// The states of a step.
const (
	Planned State = iota
	Running
	Finished
	// Abandoned is the step at which a run stopped.
	Abandoned
)

// Progress is a step as the operator watches it.
type Progress struct {
	Step
	State          State
	Started, Ended time.Time
}
