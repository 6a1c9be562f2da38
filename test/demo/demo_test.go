package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/test/embedded"
)

// demo runs the program, and demands its exit code, the phrases in order, and that no data is left.
func demo(ctx context.Context, t *testing.T, args []string, code int, phrases ...string) {
	t.Helper()
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	var out strings.Builder
	got := run(ctx, args, console{out: &out}, &out)
	if got != code {
		t.Fatalf("exit code %d, want %d:\n%s", got, code, &out)
	}
	rest := out.String()
	for _, phrase := range phrases {
		_, after, found := strings.Cut(rest, phrase)
		if !found {
			t.Fatalf("%q is missing or out of order:\n%s", phrase, &out)
		}
		rest = after
	}
	left, _ := os.ReadDir(scratch)
	if len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestEmbeddedStory(t *testing.T) {
	binDir := t.TempDir()
	if err := embedded.BuildPlugin(t.Context(), binDir); err != nil {
		t.Fatal(err)
	}
	story := []string{
		"$ kubectl-cp_health", "Healthy: 3 of 3", "[exit 0]",
		"etcd1 loses its data", "SEEN BY", "missing", "[etcd.cluster-id]", "[exit 1]", "Done",
	}

	t.Run("when asked for, whatever cluster the environment names", func(t *testing.T) {
		for _, name := range []string{"KUBECTL_CP_INVENTORY", "ETCDCTL_CACERT"} {
			t.Setenv(name, filepath.Join(binDir, "absent"))
		}
		t.Setenv("KUBECONFIG", "demo_test.go") // Reading it as a kubeconfig would fail.
		demo(t.Context(), t, []string{"-embedded", binDir}, 0, story...)
	})
	t.Run("when the lab cannot run", func(t *testing.T) {
		t.Setenv("LAB_KUBERNETES_DIR", t.TempDir()) // Empty, which stops even root.
		demo(t.Context(), t, []string{binDir}, 0, append([]string{"cannot run here"}, story...)...)
	})
	t.Run("interrupted", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		demo(ctx, t, []string{"-embedded", binDir}, 1, "interrupted")
	})
}

func TestUnexpectedExitCodeFails(t *testing.T) {
	alwaysHealthy, err := exec.LookPath("true")
	if err != nil {
		t.Fatal(err)
	}
	binDir := t.TempDir()
	script := []byte("#!" + alwaysHealthy + "\n")
	if err := os.WriteFile(filepath.Join(binDir, "kubectl-cp_health"), script, 0o700); err != nil {
		t.Fatal(err)
	}
	demo(t.Context(), t, []string{"-embedded", binDir}, 1, "[exit 0]", "exit status 0, want exit status 1")
}

func TestUsage(t *testing.T) {
	demo(t.Context(), t, nil, 2, "usage:")
	demo(t.Context(), t, []string{"-embedded", t.TempDir()}, 2, "make build")
}
