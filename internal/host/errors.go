package host

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Failures other than a command's own, for errors.Is.
var (
	// ErrUnreachable means that no connection could be made, or that it was
	// lost. A command that had started may still have run to its end.
	ErrUnreachable = errors.New("unreachable")
	// ErrAuth means that the login was refused, or that a key is unusable.
	ErrAuth = errors.New("cannot log in")
	// ErrHostKey means that the host's key is unknown, changed or revoked.
	ErrHostKey = errors.New("host key not trusted")
	// ErrSudo means that the login worked but does not lead to root.
	ErrSudo = errors.New("cannot become root")
	// ErrLock means that the host's lock could not be taken, so nothing ran.
	ErrLock = errors.New("cannot take the host's lock")
	// ErrForwardingDenied means that sshd forbids the TCP connection.
	ErrForwardingDenied = errors.New("sshd forbids TCP forwarding")
	// ErrClosed means that the Pool was closed.
	ErrClosed = errors.New("the SSH pool is closed")
)

// ExitError reports a script that ran and failed.
type ExitError struct {
	Host string
	// Code is 128 plus the signal's number, or -1, when a signal ended the script.
	Code int
	// Stderr is the end of the script's standard error.
	Stderr string
}

func (e *ExitError) Error() string {
	if e.Stderr == "" {
		return fmt.Sprintf("%s: exit status %d", e.Host, e.Code)
	}
	return fmt.Sprintf("%s: exit status %d: %s", e.Host, e.Code, strings.ReplaceAll(e.Stderr, "\n", " "))
}

// unanswered is the error for a context that ended before the host answered.
// A deadline counts against the host; a cancellation does not.
func unanswered(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: no answer: %w", ErrUnreachable, ctx.Err())
	}
	return ctx.Err()
}
