// Package programs finds the real programs that tests run. It installs nothing: `make setup` does, from
// tools/setup/packages.txt.
package programs

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Need returns the path of a program, or checks that an absolute path exists. If it is missing, the test is
// skipped, or fails where CI=true.
func Need(t testing.TB, name string) string {
	t.Helper()
	path, err := find(name)
	if err != nil {
		Unavailable(t, name+" is missing: run make setup")
	}
	return path
}

// Unavailable skips a test that cannot run on this machine, or fails it where CI=true.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip("NOT TESTED: " + reason)
}

func find(name string) (string, error) {
	if filepath.IsAbs(name) {
		_, err := os.Stat(name)
		return name, err
	}
	// A release that make setup has pinned goes before whichever is on PATH.
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	if path, err := exec.LookPath(filepath.Join(cache, "kubectl-cp", "tools", "bin", name)); err == nil {
		return path, nil
	}
	return exec.LookPath(name)
}
