package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const (
	// workload is the Cluster that the lab's CAPI profile comes with.
	workload = "wl"
	peerPort = 2380
	// waitTimeout bounds the wait for a fault to show, or to pass.
	waitTimeout = 3 * time.Minute
)

// labStory checks, breaks, repairs and scales a Cluster API cluster, through the real kubectl.
func labStory(ctx context.Context, s console, binDir string) (err error) {
	s.say("Bring up a management cluster, and the workload cluster %s with one control-plane Machine.\n"+
		"# The first run also builds the lab, which takes some minutes.", workload)
	l, err := lab.Up(ctx, lab.CAPI, s.out)
	if err != nil {
		return err
	}
	defer func() {
		s.say("Take the lab down.")
		err = errors.Join(err, l.Down())
	}()
	// kubectl finds plugins on PATH, and whatever the plugin saves should go with the lab.
	if err := errors.Join(
		os.Setenv("PATH", binDir+string(os.PathListSeparator)+os.Getenv("PATH")),
		os.Setenv("XDG_STATE_HOME", filepath.Join(l.StateDir(), "plugin")),
	); err != nil {
		return err
	}
	t := tour{s, l}
	for _, act := range []func(context.Context) error{t.check, t.grow, t.breakAndRestore, t.shrink} {
		if err := act(ctx); err != nil {
			return err
		}
	}
	return nil
}

type tour struct {
	console
	lab *lab.Lab
}

func (t tour) check(ctx context.Context) error {
	t.say("A healthy control plane.")
	if _, err := t.await(ctx, "a healthy control plane", healthy); err != nil {
		return err
	}
	return t.kubectl(ctx, exitOK, "cp-health", workload)
}

func (t tour) grow(ctx context.Context) error {
	t.say("One node tolerates no failure. Scale to three.")
	if err := t.kubectl(ctx, exitOK, "cp-scale", workload, "--replicas", "3", "--yes"); err != nil {
		return err
	}
	t.say("Now it tolerates one.")
	return t.kubectl(ctx, exitOK, "cp-health", workload)
}

func (t tour) breakAndRestore(ctx context.Context) error {
	report, err := t.await(ctx, "a healthy control plane", healthy)
	if err != nil {
		return err
	}
	newest := slices.MaxFunc(report.Nodes, func(a, b health.NodeReport) int { return a.Created.Compare(b.Created) })
	victim := t.lab.Host(newest.Name)

	t.say("Cut the etcd member on the newest node, %s, from its peers (port %d).", victim.Name, peerPort)
	if err := victim.Cut(peerPort); err != nil {
		return err
	}
	// If it was the leader, the others must elect a new one first.
	if _, err := t.await(ctx, "the cut to show", func(r health.Report) bool {
		blockers := r.Blockers()
		return len(blockers) == 1 && blockers[0].Check == health.CheckEtcdIsolated && blockers[0].Subject == victim.Name
	}); err != nil {
		return err
	}
	if err := t.kubectl(ctx, exitFailed, "cp-health", workload); err != nil {
		return err
	}

	t.say("Removing the two oldest Machines would leave only the unhealthy one, so that is refused.")
	if err := t.kubectl(ctx, exitFailed, "cp-scale", workload, "--replicas", "1", "--yes"); err != nil {
		return err
	}

	t.say("Restore the network, and wait until the control plane is healthy.")
	if err := victim.Reconnect(); err != nil {
		return err
	}
	return t.kubectl(ctx, exitOK, "cp-health", workload, "--wait", "3m")
}

func (t tour) shrink(ctx context.Context) error {
	t.say("Now the same command goes through, and the newest Machine stays.")
	if err := t.kubectl(ctx, exitOK, "cp-scale", workload, "--replicas", "1", "--yes"); err != nil {
		return err
	}
	t.say("Back to one healthy node.")
	return t.kubectl(ctx, exitOK, "cp-health", workload)
}

func (t tour) kubectl(ctx context.Context, want int, args ...string) error {
	return t.show("kubectl "+strings.Join(args, " "), t.lab.Command(ctx, "kubectl", args...), want)
}

func healthy(r health.Report) bool { return r.Status == health.Healthy }

// await checks the workload cluster, without showing the output, until its report is as wanted.
func (t tour) await(ctx context.Context, what string, wanted func(health.Report) bool) (health.Report, error) {
	for deadline := time.Now().Add(waitTimeout); ; {
		var (
			report health.Report
			stderr strings.Builder
		)
		cmd := t.lab.Command(ctx, "kubectl", "cp-health", workload, "-o", "json")
		cmd.Stderr = &stderr
		out, err := cmd.Output() // An unhealthy cluster gives both an error and a report.
		switch {
		case json.Unmarshal(out, &report) != nil:
			cause := errors.Join(err, errors.New(strings.TrimSpace(stderr.String())))
			return report, fmt.Errorf("wait for %s: cp-health gave no report: %w", what, cause)
		case wanted(report):
			return report, nil
		case time.Now().After(deadline):
			return report, fmt.Errorf("waited %s for %s; the findings are %+v", waitTimeout, what, report.Findings)
		}
		select {
		case <-ctx.Done():
			return report, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}
