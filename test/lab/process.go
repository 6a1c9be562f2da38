package lab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// run runs a program on the machine itself.
func run(ctx context.Context, name string, args ...string) error {
	_, err := output(exec.CommandContext(ctx, name, args...), name+" "+strings.Join(args, " "))
	return err
}

// output returns cmd's standard output. An error begins with what, and ends with the command's last lines.
func output(cmd *exec.Cmd, what string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		cause := lastLines(cmp.Or(stderr.String(), stdout.String()))
		return stdout.String(), fmt.Errorf("%s: %w: %s", what, err, cause)
	}
	return stdout.String(), nil
}

func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-20):], "\n")
}

// permanentError makes poll return at once.
type permanentError struct{ error }

// poll calls check until it returns nil. After the timeout, it returns check's last error.
func poll(ctx context.Context, what string, timeout time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for pause := 50 * time.Millisecond; ; pause = min(pause*3/2, 500*time.Millisecond) {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if errors.As(err, new(permanentError)) {
			return fmt.Errorf("wait for %s: %w", what, err)
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w: %w", what, ctx.Err(), last)
		case <-time.After(pause):
		}
	}
}

// startDaemon starts a program in the lab's network that outlives the caller, and records it for Down.
func (l *Lab) startDaemon(name, program string, args ...string) error {
	log, err := os.Create(l.path(name + ".log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := l.Command(context.Background(), program, args...)
	cmd.Dir = l.StateDir()
	cmd.Stdout, cmd.Stderr = log, log
	detach(cmd)
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	pid := cmd.Process.Pid
	err = writeFile(l.path("daemons", strconv.Itoa(pid)), []byte(processIdentity(pid)), 0o600)
	go func() { _ = cmd.Wait() }()
	if err != nil {
		return errors.Join(err, killGroup(pid))
	}
	return nil
}

// StopControllers ends the programs that run beside the hosts: Cluster API's managers and the lab's provider.
func (l *Lab) StopControllers(ctx context.Context) error {
	records, err := os.ReadDir(l.path("daemons"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for _, record := range records {
		pid, err := strconv.Atoi(record.Name())
		if err != nil {
			continue
		}
		identity, err := os.ReadFile(l.path("daemons", record.Name()))
		if err != nil {
			return err
		}
		if len(identity) == 0 || processIdentity(pid) != string(identity) {
			continue
		}
		if err := killGroup(pid); err != nil {
			return err
		}
		if err := poll(ctx, "process "+record.Name()+" to end", 30*time.Second, func(context.Context) error {
			if processIdentity(pid) == string(identity) {
				return errors.New("still running")
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// processIdentity tells a process from a later one with the same id, by boot
// and start time. It is empty for a process that has ended.
func processIdentity(pid int) string {
	stat, err := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), "stat"))
	if err != nil {
		return ""
	}
	const state, startTime = 0, 19 // Fields of proc_pid_stat(5), counted from after the name.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" {
		return ""
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(boot)) + " " + fields[startTime]
}
