//go:build e2e && linux

// Package balancer_test runs the backends against the real programs, on loopback. Octavia keeps one core busy for
// most of the time, so the other tests run beside it, except those that time a connection.
package balancer_test

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/ports"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/programs"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// need skips a test unless it runs as root, on a machine that has these files.
func need(t *testing.T, files ...string) {
	t.Helper()
	if os.Geteuid() != 0 {
		programs.Unavailable(t, "it needs root")
	}
	for _, file := range files {
		programs.Need(t, file)
	}
}

// setenv is for a parallel test, which t.Setenv refuses. No two of them may use the same variable.
func setenv(t *testing.T, name, value string) {
	old, wasSet := os.LookupEnv(name)
	must(t, os.Setenv(name, value))
	t.Cleanup(func() {
		if wasSet {
			must(t, os.Setenv(name, old))
		} else {
			must(t, os.Unsetenv(name))
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustFail(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Fatalf("got %v, want an error with %q", err, phrase)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(15 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

func start(t *testing.T, program string, args ...string) *os.Process {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return cmd.Process
}

func freePort(t *testing.T) int {
	t.Helper()
	port, err := ports.Reserve()
	must(t, err)
	return port
}

// unprobed are for balancers that open no connection.
func unprobed() [2]cluster.Backend {
	return [2]cluster.Backend{
		{Name: "cp2", Address: "192.0.2.2", Port: 6443},
		{Name: "cp3", Address: "192.0.2.3", Port: 6443},
	}
}
