//go:build e2e

// Package e2e runs the plugin through the real kubectl, against the lab's real clusters.
//
// With LAB_KEEP=1 a test uses the lab that is up, if it has the right profile, and leaves it up.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// pluginDir holds the plugin under all its names.
var pluginDir string

const ownPlatform = runtime.GOOS + "/" + runtime.GOARCH

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) int {
	if err := lab.Unavailable(); err != nil {
		fmt.Printf("\n*** SKIPPED: every end-to-end test, because the lab cannot run here: %v ***\n\n", err)
		if os.Getenv("CI") == "true" {
			return 1
		}
		return 0
	}
	var err error
	pluginDir, err = os.MkdirTemp("", "kubectl-cp-e2e")
	if err == nil {
		defer func() { _ = os.RemoveAll(pluginDir) }()
		err = errors.Join(buildPlugin(), setEnvironment(), requireTmux())
	}
	if err != nil {
		fmt.Println(err)
		return 1
	}
	code := m.Run()
	if err := dropSharedLab(); err != nil {
		fmt.Println("take the lab down:", err)
		return 1
	}
	return code
}

func buildPlugin() error {
	if out, err := exec.Command("make", "-C", "../..", "build", "BIN="+pluginDir).CombinedOutput(); err != nil {
		return fmt.Errorf("make build: %w\n%s", err, out)
	}
	return nil
}

// setEnvironment puts the plugin on PATH for kubectl, and keeps the developer's own settings out of the tests.
func setEnvironment() error {
	err := errors.Join(
		os.Setenv("PATH", pluginDir+":"+os.Getenv("PATH")),
		os.Setenv("XDG_STATE_HOME", pluginDir+"/state"))
	for _, name := range []string{
		"KUBECTL_CP_INVENTORY", "SSH_AUTH_SOCK", "NO_COLOR",
		"ETCDCTL_CACERT", "ETCDCTL_CERT", "ETCDCTL_KEY", "ETCDCTL_ENDPOINTS",
	} {
		err = errors.Join(err, os.Unsetenv(name))
	}
	return err
}

func requireTmux() error {
	if _, err := exec.LookPath("tmux"); err != nil {
		return errors.New("tmux is missing: run make setup")
	}
	return nil
}

func soaking() bool { return os.Getenv("LAB_SOAK") != "" }

// soakOnly leaves a long test to make soak, so that make test stays within 45 minutes.
func soakOnly(t testing.TB) {
	t.Helper()
	if !soaking() {
		t.Skip("LAB_SOAK=1 runs this, as make soak does")
	}
}

// rig is a lab, and the test that is using it.
type rig struct {
	testing.TB
	lab *lab.Lab
	// timeline holds the steps that the plugin has shown in this test's commands.
	timeline *timeline
}

func newRig(t testing.TB, l *lab.Lab) rig { return rig{TB: t, lab: l, timeline: &timeline{}} }

// step runs a subtest on the cluster as the steps before it left it, so a failure ends the story.
func (r rig) step(name string, test func(rig)) {
	r.Helper()
	if !r.TB.(*testing.T).Run(name, func(t *testing.T) { test(rig{TB: t, lab: r.lab, timeline: r.timeline}) }) {
		r.FailNow()
	}
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// on runs a shell script on a lab host.
func (r rig) on(host, script string) string {
	r.Helper()
	out, err := r.lab.Host(host).Shell(context.Background(), script)
	r.must(err)
	return out
}
