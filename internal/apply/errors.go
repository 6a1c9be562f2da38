package apply

import "errors"

// Pending is the error of a step that is going well and needs another turn. Its text says what for.
type Pending string

func (p Pending) Error() string { return string(p) }

// Final wraps an error that a retry would not mend, from a step that left nothing in doubt.
type Final struct{ Err error }

func (f Final) Error() string { return f.Err.Error() }

func (f Final) Unwrap() error { return f.Err }

// ErrAborted is the cause of a stop that the operator asked for with --abort.
var ErrAborted = errors.New("aborted")

// Stopped is the error of a run that did not reach its target.
type Stopped struct {
	Cause error
	// InFlight says what goes on, or stays half done. If it is empty, nothing does, and the
	// operation's record is gone.
	InFlight string
}

func (s *Stopped) Error() string { return s.Cause.Error() }

func (s *Stopped) Unwrap() error { return s.Cause }
