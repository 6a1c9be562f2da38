// Package progress lets a running step report what it waits for, and notice a request to stop, through its context.
package progress

import (
	"context"
	"sync"
)

// runningStep is what an action can reach of the engine through its context.
type runningStep struct {
	// stop ends when the run is asked to stop. The action's own context does not.
	stop context.Context

	mu sync.Mutex
	// report is nil once the action has returned, so that a late report cannot land on another step.
	report func(string)
}

type runningStepKey struct{}

// WithStep returns the context for one action, and a function to call when the action has returned.
// The context does not end with stop: a step is cut short only where it asks for that with [Interruptible].
func WithStep(stop context.Context, report func(string)) (context.Context, func()) {
	step := &runningStep{stop: stop, report: report}
	end := func() {
		step.mu.Lock()
		defer step.mu.Unlock()
		step.report = nil
	}
	return context.WithValue(context.WithoutCancel(stop), runningStepKey{}, step), end
}

// Report shows text as the status line of the step that ctx belongs to: what it is waiting for, and
// the last error that it saw. Any goroutine may call it. Outside a step it does nothing.
func Report(ctx context.Context, text string) {
	step, ok := ctx.Value(runningStepKey{}).(*runningStep)
	if !ok {
		return
	}
	step.mu.Lock()
	defer step.mu.Unlock()
	if step.report != nil {
		step.report(text)
	}
}

// Interruptible returns a context that also ends when the run is asked to stop, by Ctrl-C or by its
// timeout. An action uses it around whatever is safe to cut short. A rollback is never interrupted.
func Interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	step, ok := ctx.Value(runningStepKey{}).(*runningStep)
	if !ok {
		return context.WithCancel(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(step.stop, func() { cancel(context.Cause(step.stop)) })
	return ctx, func() {
		detach()
		cancel(nil)
	}
}
