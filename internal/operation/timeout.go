package operation

import (
	"context"
	"fmt"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
)

// withTimeout ends ctx after the timeout. If that grows, handoverTime is added to it.
func withTimeout(
	ctx context.Context, timeout time.Duration, grows bool, handoverTime func() time.Duration,
) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	began := time.Now()
	go func() {
		limit := timeout
		for clock.Sleep(ctx, limit-time.Since(began)) {
			extra := handoverTime()
			longer := max(timeout+extra, extra) // The sum can overflow.
			if !grows || longer == limit {
				cancel(fmt.Errorf("not finished within --timeout %s", limit))
			}
			limit = longer
		}
	}()
	return ctx, func() { cancel(nil) }
}
