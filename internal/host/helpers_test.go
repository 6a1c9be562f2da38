//go:build linux

package host

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/sshtest"
)

// testOptions keep a Pool away from the real home, agent and lock.
func testOptions(t testing.TB) Options {
	home := t.TempDir()
	return Options{
		Home:              home,
		AgentSocket:       "none",
		AcceptNewHostKeys: true,
		ConnectTimeout:    time.Minute,
		KeepAlive:         time.Minute,
		LockFile:          filepath.Join(home, "lock"),
	}
}

func targetOf(s *sshtest.Server) Target {
	return Target{Name: "cp1", Address: "127.0.0.1", Port: s.Port, User: s.User, PrivateKeyPath: s.KeyFile}
}

// clients returns, for each SSH client, a target that selects it.
func clients() map[string]func(*sshtest.Server) Target {
	return map[string]func(*sshtest.Server) Target{
		"ssh": targetOf,
		"built-in": func(s *sshtest.Server) Target {
			target := targetOf(s)
			target.PrivateKey = NewSecret(sshtest.PEM(s.Key))
			return target
		},
	}
}

func forEachClient(t *testing.T, test func(t *testing.T, target func(*sshtest.Server) Target)) {
	t.Parallel()
	for name, target := range clients() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, target)
		})
	}
}

func newHost(t testing.TB, opts Options, target Target) *Host {
	pool := NewPool(opts)
	t.Cleanup(func() { _ = pool.Close() })
	return pool.Host(target)
}

func startHost(t *testing.T) *Host { return newHost(t, testOptions(t), targetOf(sshtest.Start(t))) }

func run(t testing.TB, h *Host, c Command) string {
	t.Helper()
	out, err := h.Run(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func ping(ctx context.Context, h *Host) error {
	_, err := h.Run(ctx, Command{Script: ":"})
	return err
}

func connect(t *testing.T, opts Options, target Target) error {
	return newHost(t, opts, target).Connect(t.Context())
}

func wantSuccess(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}
