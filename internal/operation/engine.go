package operation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	pollInterval = time.Second
	// retryTimeout is how long a step may keep failing, or its gate keep refusing it.
	// An election, or an apiserver's restart, passes well within it.
	retryTimeout = 90 * time.Second
	// rollbackTimeout bounds the whole rollback.
	rollbackTimeout = retryTimeout + 2*time.Minute
)

// errAborted is the cause of a stop that the user has asked for with --abort.
var errAborted = errors.New("aborted")

// retryableError is a failure of one pass that the next may not have. It is retried for up to retryTimeout.
type retryableError struct{ error }

// engine is the loop through which every change goes: prove the lock, observe, plan again, gate, take one step.
type engine struct {
	*Runner
	op   *plan.Operation
	lock store.Lock
	view View
	// resumable is true if the record is in the Lease, so that a run that takes the lock from us takes the operation
	// over. If it is false, nobody else will clean up, so this run rolls back even after it has lost the lock.
	resumable bool
	tracker   tracker

	// planner is that of the latest pass.
	planner plan.Planner
	// inDoubt is an irreversible step whose call failed in this run, and may have taken effect all the same.
	// While it is set, nothing is rolled back.
	inDoubt *plan.Step
	// current is the key of the first remaining step, and currentSince is when it became that.
	current      string
	currentSince time.Time
	// rollingBack is true once the run has stopped, which it did at rollbackStart.
	rollingBack   bool
	rollbackStart time.Time
}

// run takes steps until none remains, and releases the lock. Any error is a [*StoppedError].
func (e *engine) run(ctx context.Context) error {
	err := e.reconcile(ctx)
	if err != nil {
		return e.stop(ctx, err)
	}
	err = e.lock.Release(context.WithoutCancel(ctx), true)
	if err != nil {
		cause := fmt.Errorf("the change is complete, but its record could not be cleared: %w", err)
		return &StoppedError{Cause: cause, Incomplete: "only the record is left"}
	}
	return nil
}

// stop rolls back what can safely be rolled back, and releases the lock. It keeps the record if something stays
// incomplete, unless the cause is an abort. It always returns a [*StoppedError].
func (e *engine) stop(ctx context.Context, cause error) error {
	abort := errors.Is(cause, errAborted)
	if ctx.Err() != nil && errors.Is(cause, context.Cause(ctx)) {
		cause = e.tracker.withStatus(cause)
	}
	e.tracker.abandon()
	if errors.Is(cause, store.ErrLost) && e.resumable {
		return &StoppedError{Cause: cause, Incomplete: "the operation is now the other run's"}
	}
	e.op.Status.Interrupted = ctx.Err() != nil && !abort
	e.op.Status.Aborted = abort
	ctx = context.WithoutCancel(ctx)
	stopped := &StoppedError{Cause: cause}
	deleteRecord := false
	if e.inDoubt != nil {
		stopped.Incomplete = "the last step may or may not have taken effect, so nothing was undone"
	} else {
		deleteRecord = e.rollBack(ctx, stopped, abort)
	}
	err := e.lock.Release(ctx, deleteRecord)
	if err != nil && stopped.Incomplete == "" {
		stopped.Incomplete = "only the record is left: " + err.Error()
	}
	return stopped
}

// rollBack takes the planner's rollback steps, and writes what stays half done to stopped.
// It reports whether the record can be deleted.
func (e *engine) rollBack(ctx context.Context, stopped *StoppedError, abort bool) bool {
	e.rollingBack = true
	e.rollbackStart = e.Clock.Now()
	err := e.reconcile(ctx)
	// A step that fails may add to the Status, for example that a join has failed, and so change the rollback.
	if retry.IsPermanent(err) {
		err = e.reconcile(ctx)
	}
	if err == nil {
		stopped.Incomplete = e.planner.Incomplete()
		return abort || stopped.Incomplete == ""
	}
	e.tracker.abandon()
	stopped.Incomplete = "the rollback failed: " + err.Error()
	if abort {
		stopped.Cause = err
	}
	return false
}

// reconcile takes the steps of the plan, or of the rollback, until none remains.
func (e *engine) reconcile(ctx context.Context) error {
	var failingSince time.Time
	var lastTaken string
	for {
		taken, done, err := e.reconcileOnce(ctx)
		var retryable retryableError
		switch {
		case done:
			return nil
		case err == nil:
			failingSince = time.Time{}
		case !errors.As(err, &retryable):
			return err
		case failingSince.IsZero():
			failingSince = e.Clock.Now()
		case e.Clock.Now().Sub(failingSince) > retryTimeout:
			return retryable.error
		}
		if err != nil && ctx.Err() == nil {
			e.tracker.waiting(fmt.Sprintf("%v (trying for up to %s)", err, retryTimeout))
		}
		repeated := taken != "" && taken == lastTaken
		if repeated {
			e.tracker.waiting("it was accepted, and the cluster does not show it yet")
		}
		if taken == "" || repeated {
			e.Clock.Sleep(ctx, pollInterval)
		}
		lastTaken = taken
	}
}

// reconcileOnce is one pass. taken is the key of the step that succeeded, and is empty while the first step is a wait
// or is still in progress. done is true if no step remains.
func (e *engine) reconcileOnce(ctx context.Context) (taken string, done bool, err error) {
	s, steps, err := e.replan(ctx)
	if err != nil || len(steps) == 0 {
		return "", err == nil, err
	}
	step := steps[0]
	err = cmp.Or(plan.GateDeclared(step), e.checkTimeout(step), e.gate(step))
	if err != nil || step.Action == plan.Wait {
		return "", false, err
	}
	// Observing took time, in which the lock could have expired. The same write stores that the step has begun.
	before := e.op.Status.Clone()
	e.op.Status.Begin(step)
	err = e.gateLock(ctx)
	if err != nil {
		e.op.Status = before // The step is not taken, so a rollback must not count it as a point of no return.
		return "", false, err
	}
	taken, err = e.takeStep(ctx, step, s)
	return taken, false, err
}

// replan returns a fresh Snapshot, and the steps that remain according to it.
func (e *engine) replan(ctx context.Context) (*cluster.Snapshot, []plan.Step, error) {
	if ctx.Err() != nil {
		return nil, nil, context.Cause(ctx)
	}
	err := e.gateLock(ctx)
	if err != nil {
		return nil, nil, err
	}
	s := e.Observer.Observe(ctx, e.view)
	if ctx.Err() != nil { // An observation that was cancelled shows failures that are not real.
		return nil, nil, context.Cause(ctx)
	}
	state := plan.NewState(e.op, s, e.Hints())
	e.planner = e.op.Spec.Planner(state)
	steps, err := e.remaining()
	if err != nil {
		return nil, nil, err
	}
	e.tracker.update(steps)
	// If the step in doubt is no longer in the plan, the cluster shows that it did take effect.
	isInDoubt := func(step plan.Step) bool { return step.Key() == e.inDoubt.Key() }
	if e.inDoubt != nil && !plan.IsWaitForState(steps) && !slices.ContainsFunc(steps, isInDoubt) {
		e.op.Status.MarkDone(e.inDoubt.Action, e.inDoubt.Subject)
		e.inDoubt = nil
	}
	return state.Snapshot, steps, nil
}

func (e *engine) remaining() ([]plan.Step, error) {
	if !e.rollingBack {
		return e.planner.Remaining()
	}
	spent := e.Clock.Now().Sub(e.rollbackStart)
	steps := slices.DeleteFunc(e.planner.Rollback(), func(s plan.Step) bool {
		return s.Optional && spent > retryTimeout
	})
	if len(steps) > 0 && spent > rollbackTimeout {
		return nil, fmt.Errorf("%q did not finish in %s", steps[0].Title, rollbackTimeout)
	}
	return steps, nil
}

// gate asks the planner whether the step is safe now. A rollback must be possible on an unhealthy cluster, so it is
// not gated here: the planner leaves its unsafe steps out, with [plan.State.GateRollback].
func (e *engine) gate(step plan.Step) error {
	if e.rollingBack {
		return nil
	}
	err := e.planner.Gate(step)
	if err != nil {
		return retryableError{err}
	}
	return nil
}

// gateLock stores the Status. The write fails if another run has taken the lock, which is what makes it a gate.
// It is never cut short.
func (e *engine) gateLock(ctx context.Context) error {
	if e.rollingBack && !e.resumable {
		return nil
	}
	err := e.lock.Save(context.WithoutCancel(ctx), e.op)
	if err == nil || errors.Is(err, store.ErrLost) {
		return err
	}
	return retryableError{err}
}

// checkTimeout starts a step's clock when the step first leads the plan, and fails once its Timeout has passed.
func (e *engine) checkTimeout(step plan.Step) error {
	if step.Key() != e.current {
		e.current = step.Key()
		e.currentSince = e.Clock.Now()
	}
	if step.Timeout == 0 || e.Clock.Now().Sub(e.currentSince) <= step.Timeout {
		return nil
	}
	reason := cmp.Or(e.tracker.status(), "it gave no reason")
	return fmt.Errorf("%s: not finished in %s: %s", step.Title, step.Timeout, reason)
}

// takeStep makes one attempt at a step, and returns its key if it succeeded.
func (e *engine) takeStep(ctx context.Context, step plan.Step, s *cluster.Snapshot) (string, error) {
	stepCtx, end := progress.WithStep(ctx, e.tracker.waiting)
	err := e.Executor.Do(stepCtx, e.op, step, s)
	end()
	var inProgress retry.InProgressError
	switch {
	case err == nil:
		e.tracker.waiting("")
		e.inDoubt = nil
		e.op.Status.MarkDone(step.Action, step.Subject)
		return step.Key(), nil
	case errors.As(err, &inProgress):
		e.tracker.waiting(string(inProgress))
		return "", nil
	case retry.IsPermanent(err):
		return "", fmt.Errorf("%s: %w", step.Title, err)
	case step.Irreversible:
		e.inDoubt = &step
	}
	return "", retryableError{fmt.Errorf("%s: %w", step.Title, err)}
}
