//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// stopsOnSignals interrupts a removal whose drain a budget blocks, so that it has a cordon and the lock to release.
func stopsOnSignals(r rig, hosts string) {
	// Under nohup the plugin would inherit an ignored SIGHUP, and respect it. A handled one is not inherited.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	const blocked = "may not go yet"
	remove := "cp-scale --yes --replicas 2 --allow-even --remove cp3 --force" + hosts
	r.get("run held --image "+r.pauseImage("cp3"), "--overrides", `{"spec":{"nodeName":"cp3","hostNetwork":true}}`)
	r.get("create pdb held --selector run=held --min-available 1")
	r.get("wait pod held --for condition=Ready --timeout 1m")
	r.Cleanup(func() { r.get("delete pdb/held pod/held --now") })

	r.step("SIGHUP, twice", func(r rig) {
		p := r.start(remove).reaches(blocked)
		r.must(p.cmd.Process.Signal(syscall.SIGHUP))
		p.reaches("Stopping at the next safe point")
		_ = p.cmd.Process.Signal(syscall.SIGHUP) // It may have ended already.
		p.exits(1, "hangup", "Uncordon cp3", "Nothing is left in flight").logged()
		r.leavesNothingBehind()
	})
	r.step("Ctrl-C ends the reader of its output too", func(r rig) {
		cmd := r.closePipeAt(remove, blocked)
		r.must(cmd.Process.Signal(syscall.SIGINT))
		_ = cmd.Wait()
		r.equal("how it ended", cmd.ProcessState, "exit status 1")
		r.leavesNothingBehind()
	})
	r.step("the reader of its output ends", func(r rig) {
		cmd := r.closePipeAt(remove, blocked)
		// The budget's new message gives it a line to write.
		r.get("patch pdb held --type merge", "-p", `{"spec":{"minAvailable":2}}`)
		_ = cmd.Wait()
		r.equal("how it ended", cmd.ProcessState, "exit status 1")
		r.leavesNothingBehind()
	})
	r.step("its terminal is closed", func(r rig) {
		screen := r.terminal(remove)
		screen.shows(blocked)
		screen.hangUp()
		r.eventually(time.Minute, func() error {
			if r.get("get lease kubectl-cp -n kube-system --ignore-not-found") != "" {
				return fmt.Errorf("the lock is still there")
			}
			return nil
		})
		r.leavesNothingBehind()
	})
	// Each run took cp3 out of the list on w1, and each rollback put it in. The later steps expect only cp1 there.
	r.resolvesEndpointTo("w1", "cp1 cp2 cp3")
	r.must(r.lab.Host("w1").Repoint(r.Context(), r.lab.Host("cp1").Address))
}

// closePipeAt starts kubectl with both its outputs on one pipe, and closes the pipe once the phrase has come.
func (r rig) closePipeAt(line, phrase string) *exec.Cmd {
	r.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	r.Cleanup(cancel)
	reader, writer, err := os.Pipe()
	r.must(err)
	defer func() { _ = reader.Close() }()
	cmd := r.command(ctx, "kubectl", strings.Fields(line)...)
	cmd.Stdout, cmd.Stderr = writer, writer
	r.must(cmd.Start())
	r.must(writer.Close())
	var output strings.Builder
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		if strings.Contains(lines.Text(), phrase) {
			return cmd
		}
		output.WriteString(lines.Text() + "\n")
	}
	r.Fatalf("the output lacks %q:\n%s", phrase, &output)
	return nil
}

func abortsADamagedRecord(r rig, hosts string) {
	lease := `{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "kubectl-cp",
		"namespace": "kube-system", "annotations": {"kubectl-cp/intent": "{\"version\": 1, \"int"}}}`
	create := r.command(context.Background(), "kubectl", "create", "-f", "-")
	create.Stdin = strings.NewReader(lease)
	r.must(create.Run())
	r.kubectl("cp-scale --replicas 3 --yes"+hosts).exits(1, "is damaged", "--abort")
	r.kubectl("cp-scale --abort --yes"+hosts).exits(0, "Aborted", "nothing is undone").logged()
	r.leavesNothingBehind()
}
