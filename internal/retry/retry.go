// Package retry holds the errors by which a failed call tells its caller whether to try again.
// Any other error is taken to be transient.
package retry

import (
	"errors"
	"fmt"
)

// PermanentError is a failure that a retry would not fix, from a call that is known not to have taken effect.
type PermanentError struct{ Err error }

func (e *PermanentError) Error() string { return e.Err.Error() }

func (e *PermanentError) Unwrap() error { return e.Err }

// Permanent wraps err in a [PermanentError].
func Permanent(err error) error { return &PermanentError{Err: err} }

// Permanentf is [Permanent] for a new error, formatted as by [fmt.Errorf].
func Permanentf(format string, args ...any) error { return Permanent(fmt.Errorf(format, args...)) }

// IsPermanent reports whether err is or wraps a [PermanentError].
func IsPermanent(err error) bool { return errors.As(err, new(*PermanentError)) }

// InProgressError means that the work is going well and the call must be repeated. It says what it waits for.
type InProgressError string

func (e InProgressError) Error() string { return string(e) }

// InProgress returns an [InProgressError], formatted as by [fmt.Sprintf].
func InProgress(format string, args ...any) error {
	return InProgressError(fmt.Sprintf(format, args...))
}

// IsInProgress reports whether err is or wraps an [InProgressError].
func IsInProgress(err error) bool { return errors.As(err, new(InProgressError)) }
