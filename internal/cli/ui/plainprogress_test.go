package ui

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

func TestALongWaitKeepsSayingWhatItIsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		_ = Terminal{Err: &log}.Follow(t.Context(), func(_ context.Context, show func([]operation.Progress)) error {
			step := plan.Step{Action: plan.Join, Title: "Join cp4", Waiting: "etcd: connection refused"}
			show([]operation.Progress{{Step: step, State: operation.StepRunning, Started: time.Now()}})
			time.Sleep(70 * time.Second)
			return nil
		})
		const want = "[   0s] start   Join cp4\n" +
			"[   0s] waiting etcd: connection refused\n" +
			"[  30s] still   Join cp4 (30s): etcd: connection refused\n" +
			"[  60s] still   Join cp4 (1m0s): etcd: connection refused\n"
		if log.String() != want {
			t.Errorf("got:\n%s", &log)
		}
	})
}

func TestAStatusThatOnlyAgesIsWrittenOnce(t *testing.T) {
	var log strings.Builder
	_ = Terminal{Err: &log}.Follow(t.Context(), func(_ context.Context, show func([]operation.Progress)) error {
		for _, status := range []string{"it exited 1s ago", "it exited 2s ago", "it started 1s ago"} {
			step := plan.Step{Action: plan.Join, Title: "Join cp4", Waiting: status}
			show([]operation.Progress{{Step: step, State: operation.StepRunning, Started: time.Now()}})
		}
		return nil
	})
	if strings.Contains(log.String(), "2s ago") || !strings.Contains(log.String(), "it started") {
		t.Errorf("got:\n%s", &log)
	}
}
