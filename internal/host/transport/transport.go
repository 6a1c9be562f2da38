// Package transport starts shell commands on a machine and opens connections from it, over SSH or locally.
//
// The system's ssh logs in wherever it can, so that whatever works with `ssh HOST` works here. The built-in client
// logs in with passwords and inline keys, which ssh does not accept from a program, and where ssh cannot share a
// connection: on Windows, and in the container image.
package transport

import (
	"context"
	"errors"
	"io"
	"net"
)

// Failures to reach a machine, for errors.Is.
var (
	// ErrUnreachable means that no connection could be made, or that it was lost.
	// A command that had started may still have run to its end.
	ErrUnreachable = errors.New("unreachable")
	// ErrAuth means that the login was refused, or that a key is unusable.
	ErrAuth = errors.New("cannot log in")
	// ErrHostKey means that the host's key is unknown, changed or revoked.
	ErrHostKey = errors.New("host key not trusted")
	// ErrForwardingDenied means that sshd forbids the connection.
	ErrForwardingDenied = errors.New("sshd forbids TCP forwarding")
	// ErrClosed means that the transport was closed.
	ErrClosed = errors.New("the SSH connection is closed")
)

// Transport reaches one machine. It is safe for concurrent use.
type Transport interface {
	// Connect logs in, unless there is a live connection.
	Connect(ctx context.Context) error
	// IsRoot reports whether commands run as root. It is valid once Connect has succeeded.
	IsRoot() bool
	// Address is the HOST:PORT that the SSH configuration leads to. It is empty until Connect has been tried.
	Address() string
	// Start gives a command to the login shell. It may do so twice if the connection breaks,
	// so the command must have no effect until it gets input.
	Start(ctx context.Context, command string, stdout, stderr io.Writer) (*Process, error)
	// Dial opens a "tcp" or "unix" connection from the machine.
	Dial(ctx context.Context, network, address string) (net.Conn, error)
	// String names the user, address, port and jump hosts, as far as they are known yet.
	String() string
	Close()
}

// Process is a started command.
type Process struct {
	Stdin io.WriteCloser
	// Wait must be called exactly once.
	Wait func() (exitCode int, err error)
	// Abandon closes the command's input, and sends it SIGTERM if terminate is set.
	Abandon func(terminate bool)
}
