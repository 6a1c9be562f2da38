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

// stage is where the audience sees the story. Commands get its streams as they are, so on a
// terminal they draw as they would for an operator.
type stage struct {
	in  io.Reader
	out io.Writer
}

func (s stage) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.out, "\n# "+format+"\n", args...)
}

// show echoes line, runs cmd, which must have a context, and demands the exit code.
func (s stage) show(line string, cmd *exec.Cmd, want int) error {
	_, _ = fmt.Fprintf(s.out, "$ %s\n", line)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = s.in, s.out, s.out
	// A plugin that is killed outright leaves the terminal in raw mode.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	var exited *exec.ExitError
	if err := cmd.Run(); err != nil && !errors.As(err, &exited) {
		return fmt.Errorf("%s: %w", line, err)
	}
	code := cmd.ProcessState.ExitCode()
	if code != want {
		return fmt.Errorf("%s: %s, want exit status %d", line, cmd.ProcessState, want)
	}
	_, _ = fmt.Fprintf(s.out, "[exit %d]\n", code)
	return nil
}
