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

// file writes a manifest for kubectl's -f. It avoids the test's own directory, whose name may have commas.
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
	r.succeedsWithin(30*time.Second, "apply -f "+path)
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
	args := []string{"-C", "../..", target, "PLATFORMS=" + ownPlatform, "DIST=" + filepath.Join(pluginDir, "dist")}
	r.onMachine("make", append(args, settings...)...)
}

// onMachine runs a program outside the lab's network, as a build must.
func (r rig) onMachine(name string, args ...string) {
	r.Helper()
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		r.Fatalf("%s %v: %v\n%s", name, args, err, out)
	}
}
