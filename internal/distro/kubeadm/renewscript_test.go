package kubeadm

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestABackupIsFromBeforeTheFirstAttemptOfARenewal(t *testing.T) {
	dir := t.TempDir()
	certificate, backup := filepath.Join(dir, "apiserver.crt"), filepath.Join(dir, "backup")
	err := os.WriteFile(certificate, []byte("0"), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	const renews, fails = `printf x >>"$pki/apiserver.crt"`, "false"
	for _, attempt := range []struct {
		id, kubeadm, backup string
		code                int
	}{
		{"a", fails, "0", 3},
		{"b", renews, "0", 0},
		{"b", renews, "0", 0},
		{"b", fails, "0", 1},
		{"", renews, "0", 0}, // An older version has begun the renewal.
		{"c", renews, "0xxx", 0},
	} {
		script := "kubeadm() { " + attempt.kubeadm + "; }\n" + strings.ReplaceAll(renewScript, "/etc/kubernetes", dir)
		shell := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", dir, backup, attempt.id, certificate)
		out, runErr := shell.CombinedOutput()
		kept, err := os.ReadFile(filepath.Join(backup, "pki", "apiserver.crt"))
		if shell.ProcessState.ExitCode() != attempt.code || string(kept) != attempt.backup {
			t.Errorf("%+v: the backup is %q: %v\n%s", attempt, kept, errors.Join(runErr, err), out)
		}
	}
}
