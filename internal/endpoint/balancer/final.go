package balancer

import "errors"

// FinalError is a failure that waiting and repeating will not cure: a person must act.
type FinalError struct{ Err error }

func (e *FinalError) Error() string { return e.Err.Error() }

func (e *FinalError) Unwrap() error { return e.Err }

// IsFinal reports whether err is or wraps a FinalError.
func IsFinal(err error) bool {
	var final *FinalError
	return errors.As(err, &final)
}
