// Package apply is the one loop through which every change goes: hold the lock, observe, plan
// again, gate, take one step.
package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// pollEvery paces waits and retries.
	pollEvery = time.Second
	// patience is how long a step may keep failing, or its gate stay shut. An election, or an
	// apiserver's restart, passes well within it.
	patience = 90 * time.Second
	// unwindTime bounds the tidying up after a stop.
	unwindTime = patience + 2*time.Minute
)

// World is the cluster, real or simulated.
type World interface {
	Observe(ctx context.Context) *cluster.Snapshot
	// Do takes a step, under a deadline of its own. Taking a step twice must be harmless.
	// An error is retried after a fresh observation, unless it is [Final].
	Do(ctx context.Context, intent *plan.Intent, step plan.Step, s *cluster.Snapshot) error
}

// Lock is the held lock and its record; see [journal.Lock].
type Lock interface {
	Hold(ctx context.Context, intent *plan.Intent) error
	Release(ctx context.Context, finished bool) error
}

// Clock lets a simulation skip the waiting.
type Clock interface {
	Now() time.Time
	// Sleep returns early when ctx ends.
	Sleep(ctx context.Context, d time.Duration)
}

// Engine carries out one intent.
type Engine struct {
	World World
	Lock  Lock
	Clock Clock
	// Plan is [plan.For] with its wording bound.
	Plan func(*plan.Intent, *cluster.Snapshot) (plan.Planner, error)
	// Show receives every step's state after each change.
	Show func([]plan.Progress)
	// Unrecorded is true for an operation that keeps no record. No other run can finish it, so it is
	// rolled back even without the lock.
	Unrecorded bool

	tracker tracker
	// inDoubt is a step that cannot be taken back, and may or may not have happened.
	inDoubt *plan.Step
	// current is the key of the step at hand, and since is when it became that.
	current string
	since   time.Time
	// rollingBack is true once the run has stopped.
	rollingBack bool
}

// Run takes steps until none remains, and releases the lock. When ctx ends it stops at the next
// safe point. Any error is a [*Stopped].
func (e *Engine) Run(ctx context.Context, intent *plan.Intent) error {
	e.tracker = tracker{clock: e.Clock, show: e.Show}
	_, cause := e.loop(ctx, intent, plan.Planner.Remaining, true)
	if cause != nil {
		return e.stop(ctx, intent, cause, false)
	}
	if err := e.release(ctx, true); err != nil {
		return &Stopped{Cause: fmt.Errorf("the change is complete, but its record could not be cleared: %w", err), InFlight: "only the record is left"}
	}
	return nil
}

// Abort gives the intent up: it undoes what can safely be undone, and drops the record even if
// something stays in flight. It always returns a [*Stopped], whose cause is [ErrAborted] if all went well.
func (e *Engine) Abort(ctx context.Context, intent *plan.Intent) error {
	e.tracker = tracker{clock: e.Clock, show: e.Show}
	return e.stop(ctx, intent, ErrAborted, true)
}

func (e *Engine) stop(ctx context.Context, intent *plan.Intent, cause error, giveUp bool) error {
	if ctx.Err() != nil && errors.Is(cause, context.Cause(ctx)) {
		cause = e.tracker.withStatus(cause)
	}
	e.tracker.abandon()
	e.rollingBack = true
	if errors.Is(cause, journal.ErrLost) && !e.Unrecorded {
		return &Stopped{Cause: cause, InFlight: "the operation is now the other run's"}
	}
	intent.Interrupted = ctx.Err() != nil && !giveUp
	stopped := &Stopped{Cause: cause, InFlight: "the last step may or may not have taken effect, so nothing was undone"}
	if e.inDoubt == nil {
		last, err := e.unwind(context.WithoutCancel(ctx), intent)
		if err != nil {
			e.tracker.abandon()
			stopped.InFlight, giveUp = "tidying up failed: "+err.Error(), false
			if errors.Is(cause, ErrAborted) {
				stopped.Cause = err
			}
		} else {
			stopped.InFlight = last.InFlight()
		}
	}
	if err := e.release(ctx, giveUp || stopped.InFlight == ""); err != nil && stopped.InFlight == "" {
		stopped.InFlight = "only the record is left: " + err.Error()
	}
	return stopped
}

func (e *Engine) unwind(ctx context.Context, intent *plan.Intent) (plan.Planner, error) {
	began := e.Clock.Now()
	next := func(p plan.Planner) ([]plan.Step, error) {
		spent := e.Clock.Now().Sub(began)
		steps := slices.DeleteFunc(p.Unwind(), func(s plan.Step) bool { return s.Optional && spent > patience })
		if len(steps) > 0 && spent > unwindTime {
			return nil, fmt.Errorf("%q did not finish in %s", steps[0].Title, unwindTime)
		}
		return steps, nil
	}
	last, err := e.loop(ctx, intent, next, false)
	if errors.As(err, &Final{}) { // What the step has learnt, such as that a join failed, may show another way back.
		return e.loop(ctx, intent, next, false)
	}
	return last, err
}

func (e *Engine) release(ctx context.Context, finished bool) error {
	return e.Lock.Release(context.WithoutCancel(ctx), finished)
}

// loop returns the planner that found nothing left to do.
func (e *Engine) loop(ctx context.Context, intent *plan.Intent, next func(plan.Planner) ([]plan.Step, error), gated bool) (plan.Planner, error) {
	var (
		troubleSince time.Time
		lastTaken    string
	)
	for {
		planner, taken, trouble, err := e.turn(ctx, intent, next, gated)
		if err != nil || planner != nil {
			return planner, err
		}
		switch {
		case trouble == nil:
			troubleSince = time.Time{}
		case troubleSince.IsZero():
			troubleSince = e.Clock.Now()
		case e.Clock.Now().Sub(troubleSince) > patience:
			return nil, trouble
		}
		if trouble != nil && ctx.Err() == nil {
			e.tracker.waiting(fmt.Sprintf("%v (trying for up to %s)", trouble, patience))
		}
		if taken != "" && taken == lastTaken {
			e.tracker.waiting("it was accepted, and the cluster does not show it yet")
		}
		if taken == "" || taken == lastTaken { // Nothing moved, or the cluster has yet to show it.
			e.Clock.Sleep(ctx, pollEvery)
		}
		lastTaken = taken
	}
}

// turn is one pass. It returns a planner when no step remains, the key of a step that it took,
// trouble that may pass, or an error that ends the loop.
func (e *Engine) turn(ctx context.Context, intent *plan.Intent, next func(plan.Planner) ([]plan.Step, error), gated bool) (finished plan.Planner, taken string, trouble, err error) {
	if ctx.Err() != nil {
		return nil, "", nil, context.Cause(ctx)
	}
	// A write of the lock is never cut short.
	steady := context.WithoutCancel(ctx)
	if trouble, err := e.hold(steady, intent); trouble != nil || err != nil {
		return nil, "", trouble, err
	}
	snapshot := intent.WithoutOutcasts(e.World.Observe(ctx))
	if ctx.Err() != nil { // What was seen while being cancelled is not to be trusted.
		return nil, "", nil, context.Cause(ctx)
	}
	planner, err := e.Plan(intent, snapshot)
	if err != nil {
		return nil, "", nil, err
	}
	steps, err := next(planner)
	if err != nil {
		return nil, "", nil, err
	}
	e.tracker.update(steps)
	if e.inDoubt != nil && !blind(steps) && !slices.ContainsFunc(steps, func(s plan.Step) bool { return s.Key() == e.inDoubt.Key() }) {
		intent.MarkDone(*e.inDoubt)
		e.inDoubt = nil
	}
	if len(steps) == 0 {
		return planner, "", nil, nil
	}
	step := steps[0]
	if err := e.overdue(step); err != nil {
		return nil, "", nil, err
	}
	if gated {
		if err := planner.Gate(step); err != nil {
			return nil, "", err, nil
		}
	}
	if step.Action == plan.Wait {
		return nil, "", nil, nil
	}
	// Observing took time, in which the lock could have lapsed. The same write stores that the step has begun.
	intent.Begin(step)
	if trouble, err := e.hold(steady, intent); trouble != nil || err != nil {
		return nil, "", trouble, err
	}
	taken, trouble, err = e.take(ctx, intent, step, snapshot)
	return nil, taken, trouble, err
}

func (e *Engine) hold(ctx context.Context, intent *plan.Intent) (trouble, fatal error) {
	if e.Unrecorded && e.rollingBack {
		return nil, nil
	}
	err := e.Lock.Hold(ctx, intent)
	if errors.Is(err, journal.ErrLost) {
		return nil, err
	}
	return err, nil
}

func (e *Engine) overdue(step plan.Step) error {
	if step.Key() != e.current {
		e.current, e.since = step.Key(), e.Clock.Now()
	}
	if step.Limit == 0 || e.Clock.Now().Sub(e.since) <= step.Limit {
		return nil
	}
	return fmt.Errorf("%s: not finished in %s: %s", step.Title, step.Limit, cmp.Or(e.tracker.status(), "it gave no reason"))
}

func (e *Engine) take(ctx context.Context, intent *plan.Intent, step plan.Step, s *cluster.Snapshot) (taken string, trouble, fatal error) {
	// A step that has begun is cut short only where it has asked for that with Interruptible.
	stepCtx, end := withRunningStep(ctx, e.tracker.waiting)
	err := e.World.Do(stepCtx, intent, step, s)
	end()
	var pending Pending
	switch {
	case err == nil:
		e.tracker.waiting("")
		e.inDoubt = nil
		intent.MarkDone(step)
		return step.Key(), nil, nil
	case errors.As(err, &pending):
		e.tracker.waiting(string(pending))
		return "", nil, nil
	case errors.As(err, &Final{}):
		return "", nil, fmt.Errorf("%s: %w", step.Title, err)
	}
	if step.Commits {
		e.inDoubt = &step
	}
	return "", fmt.Errorf("%s: %w", step.Title, err), nil
}
