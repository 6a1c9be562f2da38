package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/test/lab"
)

const (
	peerPort = 2380
	// waitTimeout bounds the wait for a fault to show, or to pass.
	waitTimeout = 3 * time.Minute
)

// labStory shows a diagnosis, a swap and a recovery on a kubeadm cluster, through the real kubectl.
func labStory(ctx context.Context, s console, binDir string) (err error) {
	s.say("Bring up three control-plane nodes behind HAProxy, and two spare hosts.\n" +
		"# The first run also builds the lab, which takes some minutes.")
	l, err := lab.Up(ctx, lab.FreshKubeadm, s.out)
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
	for _, act := range []func(context.Context) error{t.diagnose, t.swap, t.recoverQuorum} {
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

func (t tour) diagnose(ctx context.Context) error {
	t.say("A healthy control plane.")
	if err := t.await(ctx, "a healthy control plane", healthy); err != nil {
		return err
	}
	if err := t.kubectl(ctx, exitOK, "cp-health"); err != nil {
		return err
	}
	t.say("Cut the etcd member on cp3 from its peers (port %d). Its Node stays Ready.", peerPort)
	if err := t.lab.Host("cp3").Cut(peerPort); err != nil {
		return err
	}
	// If it was the leader, the others must elect a new one first.
	if err := t.await(ctx, "the cut to show", func(r health.Report) bool {
		blockers := r.Blockers()
		return len(blockers) == 1 && blockers[0].Check == health.CheckEtcdIsolated && blockers[0].Subject == "cp3"
	}); err != nil {
		return err
	}
	return t.kubectl(ctx, exitFailed, "cp-health")
}

func (t tour) swap(ctx context.Context) error {
	// The lab's hosts may not show kubeadm their kernel's configuration.
	swap := "cp-scale --ssh --replicas 3 --yes --ignore-preflight-errors SystemVerification" + balancer() +
		" --add " + t.lab.Host("cp4").Address + " --remove "
	t.say("Removing a healthy node now is refused.")
	if err := t.kubectl(ctx, exitFailed, swap+"cp2"); err != nil {
		return err
	}
	t.say("Swap the broken one for a spare.")
	if err := t.kubectl(ctx, exitOK, swap+"cp3"); err != nil {
		return err
	}
	return t.kubectl(ctx, exitOK, "cp-health --wait 1m")
}

func (t tour) recoverQuorum(ctx context.Context) error {
	t.say("cp1 and cp4 lose their power. The quorum is gone, and the API with it.")
	if err := errors.Join(t.lab.Host("cp1").Stop(), t.lab.Host("cp4").Stop()); err != nil {
		return err
	}
	survivor := " --ssh=" + t.lab.Host("cp2").Address
	if err := t.kubectl(ctx, exitFailed, "cp-health"+survivor); err != nil {
		return err
	}
	t.say("They will not come back. Make a cluster of the survivor.")
	if err := t.kubectl(ctx, exitOK, "cp-etcd recover --yes --fenced cp1,cp4"+survivor+balancer()); err != nil {
		return err
	}
	return t.kubectl(ctx, exitOK, "cp-health --wait 2m")
}

func balancer() string { return " --lb-host " + lab.BalancerAddress() }

func (t tour) kubectl(ctx context.Context, want int, line string) error {
	cmd := t.lab.Command(ctx, "kubectl", strings.Fields(line)...)
	cmd.Env = append(cmd.Env, "HOME="+t.lab.Home()) // It has the lab's SSH key.
	return t.show("kubectl "+line, cmd, want)
}

func healthy(r health.Report) bool { return r.Status == health.Healthy }

// await checks the cluster, without showing the output, until its report is as wanted.
func (t tour) await(ctx context.Context, what string, wanted func(health.Report) bool) error {
	for deadline := time.Now().Add(waitTimeout); ; {
		var (
			report health.Report
			stderr strings.Builder
		)
		cmd := t.lab.Command(ctx, "kubectl", "cp-health", "-o", "json")
		cmd.Stderr = &stderr
		out, err := cmd.Output() // An unhealthy cluster gives both an error and a report.
		switch {
		case json.Unmarshal(out, &report) != nil:
			cause := errors.Join(err, errors.New(strings.TrimSpace(stderr.String())))
			return fmt.Errorf("wait for %s: cp-health gave no report: %w", what, cause)
		case wanted(report):
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("waited %s for %s; the findings are %+v", waitTimeout, what, report.Findings)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
}
