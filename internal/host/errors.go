package host

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
)

// Failures other than a script's own, for errors.Is.
var (
	// ErrUnreachable means that no connection could be made, or that it was lost.
	// A script that had started may still have run to its end.
	ErrUnreachable = transport.ErrUnreachable
	// ErrSudo means that the login worked but does not lead to root.
	ErrSudo = errors.New("cannot become root")
	// ErrLock means that the host's lock could not be taken, so nothing ran.
	ErrLock = errors.New("cannot take the host's lock")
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
