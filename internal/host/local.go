package host

import (
	"context"
	"errors"
	"io"
	"net"
	"os/exec"
	"syscall"
)

// localMachine is the machine that we run on.
type localMachine struct{ root bool }

func (m localMachine) isRoot() (bool, error) { return m.root, nil }

func (localMachine) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, address)
}

func (localMachine) start(ctx context.Context, line string, stdout, stderr io.Writer) (*process, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// A command under the lock has to outlive ctx; abandon ends the others.
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "/bin/sh", "-c", line)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &process{
		stdin: stdin,
		wait: func() (int, error) {
			err := cmd.Wait()
			if exit := new(exec.ExitError); errors.As(err, &exit) {
				return exit.ExitCode(), nil
			}
			return 0, err
		},
		abandon: func(terminate bool) {
			if terminate {
				_ = cmd.Process.Signal(syscall.SIGTERM)
			}
			_ = stdin.Close()
		},
	}, nil
}
