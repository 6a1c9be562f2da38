package operation_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/operationtest"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/progress"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// drainOnly is the Spec, the Planner and the surroundings of an operation whose one step never finishes.
type drainOnly struct {
	drain                  func(context.Context) error
	operationtest.Prompter `json:"-"`
	store                  operationtest.Store
	// action, if set, replaces that of the step.
	action plan.Action

	now        time.Time
	uncordoned bool
	// statuses holds the drain's status line at each change of the display.
	statuses []string
}

func (d *drainOnly) run(ctx context.Context, unrecorded bool) error {
	runner := &operation.Runner{
		Observer: d, Executor: d, Clock: d, Prompter: d, Hints: operationtest.Hints,
		Lease: func() store.Exclusive { return &d.store },
	}
	decide := func(context.Context, *cluster.Snapshot) (*plan.Operation, error) {
		return &plan.Operation{Spec: d}, nil
	}
	request := operation.Request{Decide: decide}
	if unrecorded {
		request.Lock = operation.Transient
	}
	return runner.Run(ctx, request).Err
}

func (d *drainOnly) Follow(ctx context.Context, work operation.Work) error {
	return work(ctx, func(steps []operation.Progress) { d.statuses = append(d.statuses, steps[0].Waiting) })
}

func (*drainOnly) Kind() plan.Kind                    { return "Test" }
func (*drainOnly) Scope() plan.Scope                  { return plan.Scope{} }
func (d *drainOnly) Planner(*plan.State) plan.Planner { return d }
func (*drainOnly) CheckAbort() error                  { return nil }
func (*drainOnly) Summary() string                    { return "drain" }
func (*drainOnly) NextSteps() []string                { return nil }
func (*drainOnly) HandoverTime() time.Duration        { return 0 }

func (d *drainOnly) Do(ctx context.Context, _ *plan.Operation, step plan.Step, _ *cluster.Snapshot) error {
	if step.Action == plan.DrainNode {
		return d.drain(ctx)
	}
	ctx, cancel := progress.Interruptible(ctx)
	defer cancel()
	d.uncordoned = ctx.Err() == nil
	return nil
}

func (d *drainOnly) Remaining() ([]plan.Step, error) {
	return []plan.Step{{Action: cmp.Or(d.action, plan.DrainNode), Title: "Drain cp1", Timeout: time.Minute}}, nil
}

func (d *drainOnly) Rollback() []plan.Step {
	if d.uncordoned {
		return nil
	}
	return []plan.Step{{Action: plan.Uncordon}}
}

func (d *drainOnly) Observe(context.Context, operation.View) *cluster.Snapshot {
	return &cluster.Snapshot{}
}
func (d *drainOnly) Now() time.Time                           { return d.now }
func (d *drainOnly) Sleep(_ context.Context, t time.Duration) { d.now = d.now.Add(t) }
func (d *drainOnly) Gate(plan.Step) error                     { return nil }
func (d *drainOnly) Incomplete() string                       { return "" }

func TestAStopReachesALongStepAndSaysWhatItWaitedFor(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	d := &drainOnly{drain: func(ctx context.Context) error {
		progress.Report(ctx, "a webhook does not answer")
		wait, cancel := progress.Interruptible(ctx)
		defer cancel()
		stop()
		<-wait.Done()
		if ctx.Err() != nil {
			t.Error("the step's own context has ended too")
		}
		return wait.Err()
	}}
	err := d.run(ctx, false)
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "a webhook does not answer") ||
		!d.uncordoned {
		t.Errorf("error %v, rolled back: %t", err, d.uncordoned)
	}
}

func TestAStatusStaysOnShowBetweenRounds(t *testing.T) {
	const status = "pod a/b may not go yet"
	d := &drainOnly{drain: func(context.Context) error { return retry.InProgressError(status) }}
	err := d.run(t.Context(), false)
	got := slices.Compact(d.statuses)
	if !slices.Equal(got, []string{"", status}) || !strings.Contains(err.Error(), status) {
		t.Errorf("statuses %q, error %v", got, err)
	}
}

func TestAfterALostLockOnlyAnUnrecordedOperationIsRolledBack(t *testing.T) {
	for _, unrecorded := range []bool{false, true} {
		d := &drainOnly{}
		d.drain = func(context.Context) error {
			d.store.Err = store.ErrLost
			return retry.InProgressError("")
		}
		err := d.run(t.Context(), unrecorded)
		if !errors.Is(err, store.ErrLost) || d.uncordoned != unrecorded {
			t.Errorf("unrecorded %t: error %v, rolled back: %t", unrecorded, err, d.uncordoned)
		}
	}
}

func TestAnActionThatDeclaresNoEffectsIsNeverTaken(t *testing.T) {
	d := &drainOnly{action: "teleport"}
	err := d.run(t.Context(), false)
	if err == nil || !strings.Contains(err.Error(), "does not declare its effects") {
		t.Errorf("error %v", err)
	}
}
