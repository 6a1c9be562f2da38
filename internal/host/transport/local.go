package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
)

// Local is the machine that this process runs on.
type Local struct{}

// Connect does nothing.
func (Local) Connect(context.Context) error { return nil }

// Address implements [Transport].
func (Local) Address() string { return "" }

// IsRoot implements [Transport].
func (Local) IsRoot() bool { return os.Geteuid() == 0 }

func (Local) String() string { return "this machine" }

// Close does nothing.
func (Local) Close() {}

// Dial implements [Transport].
func (Local) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, address)
}

// Start implements [Transport].
func (Local) Start(ctx context.Context, command string, stdout, stderr io.Writer) (*Process, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// A command under the host's lock must outlive ctx. Abandon ends the others.
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "/bin/sh", "-c", command)
	cmd.Stdout = stdout
	cmd.Stderr = stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &Process{
		Stdin: stdin,
		Wait: func() (int, error) {
			err := cmd.Wait()
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				return exit.ExitCode(), nil
			}
			return 0, err
		},
		Abandon: func(terminate bool) {
			if terminate {
				_ = cmd.Process.Signal(syscall.SIGTERM)
			}
			_ = stdin.Close()
		},
	}, nil
}
