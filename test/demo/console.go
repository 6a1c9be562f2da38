package main

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"syscall"
	"time"
)

// The plugin's exit codes.
const (
	exitOK     = 0
	exitFailed = 1
)

// console holds the streams of the demo. Commands get them as they are, so on a
// terminal they draw as they would for an operator.
type console struct {
	in  io.Reader
	out io.Writer
}

func (s console) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.out, "\n# "+format+"\n", args...)
}

// show echoes line, runs cmd, which must have a context, and demands the exit code.
func (s console) show(line string, cmd *exec.Cmd, want int) error {
	_, _ = fmt.Fprintf(s.out, "$ %s\n", line)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = s.in, s.out, s.out
	// A plugin that is killed outright leaves the terminal in raw mode.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	err := cmd.Run()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		return fmt.Errorf("%s: %w", line, err)
	}
	code := cmd.ProcessState.ExitCode()
	if code != want {
		return fmt.Errorf("%s: %s, want exit status %d", line, cmd.ProcessState, want)
	}
	_, _ = fmt.Fprintf(s.out, "[exit %d]\n", code)
	return nil
}
