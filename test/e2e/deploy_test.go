//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// file is for kubectl's -f, which would split a test's own folder at the commas in its name.
func (r rig) file(format string, args ...any) string {
	file, err := os.CreateTemp(r.lab.StateDir(), "manifest")
	r.must(err)
	_, err = fmt.Fprintf(file, format, args...)
	r.must(errors.Join(err, file.Close()))
	return file.Name()
}

// apply applies a manifest, whose tabs count as spaces. Webhooks may still be starting.
func (r rig) apply(manifest string, args ...any) {
	r.Helper()
	path := r.file("---\n"+strings.ReplaceAll(manifest, "\t", " "), args...)
	r.eventually(30*time.Second, func() error { return r.kubectl("apply -f " + path).failure() })
}

// importOurImage gives the hosts what make image builds.
func (r rig) importOurImage(hosts ...string) {
	r.Helper()
	archive := filepath.Join(pluginDir, "dist", "kubectl-cp-image.tar")
	if _, err := os.Stat(archive); err != nil {
		r.release("image")
	}
	for _, host := range hosts {
		r.must(r.lab.Host(host).ImportImage(context.Background(), archive))
	}
}

func (r rig) release(target string, settings ...string) {
	r.Helper()
	args := append([]string{"-C", "../..", target, "PLATFORMS=" + ownPlatform, "DIST=" + filepath.Join(pluginDir, "dist")}, settings...)
	r.onMachine("make", args...)
}

// onMachine runs a program outside the lab's network, as a build must.
func (r rig) onMachine(name string, args ...string) {
	r.Helper()
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		r.Fatalf("%s %v: %v\n%s", name, args, err, out)
	}
}

// says waits until a command's output holds the phrase, and returns that output.
func (r rig) says(limit time.Duration, line, phrase string) (out string) {
	r.Helper()
	r.eventually(limit, func() error {
		p := r.kubectl(line)
		if out = p.stdout.String(); !strings.Contains(out, phrase) {
			return fmt.Errorf("the output lacks %q:\n%s", phrase, p)
		}
		return nil
	})
	return out
}
