package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
)

// withTimeout ends ctx after --timeout. Unless the operator gave that flag, the limit grows by handoverTime, since a
// policy can allow hours for one pod.
func withTimeout(
	ctx context.Context, timeout time.Duration, given bool, handoverTime func() time.Duration,
) (context.Context, context.CancelFunc) {
	if given {
		return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not finished within --timeout %s", timeout))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	began := time.Now()
	go func() {
		for limit := timeout; clock.Sleep(ctx, limit-time.Since(began)); {
			longer := handover.AddLimits(timeout, handoverTime())
			if longer == limit {
				cancel(fmt.Errorf("not finished within --timeout %s", limit))
			}
			limit = longer
		}
	}()
	return ctx, func() { cancel(nil) }
}
