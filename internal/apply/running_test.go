package apply_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// drainOnly is the World, the Lock, the Clock and the Planner of an operation whose one step never finishes.
type drainOnly struct {
	drain func(context.Context) error
	// lockErr is what each check of the lock gives.
	lockErr error

	now        time.Time
	uncordoned bool
	// statuses holds the drain's status line at each change of the display.
	statuses []string
}

func (d *drainOnly) run(ctx context.Context, unrecorded bool) error {
	engine := &apply.Engine{
		World: d, Lock: d, Clock: d, Unrecorded: unrecorded,
		Plan: func(*plan.Intent, *cluster.Snapshot) (plan.Planner, error) { return d, nil },
		Show: func(steps []plan.Progress) { d.statuses = append(d.statuses, steps[0].Waiting) },
	}
	return engine.Run(ctx, &plan.Intent{})
}

func (d *drainOnly) Do(ctx context.Context, _ *plan.Intent, step plan.Step, _ *cluster.Snapshot) error {
	if step.Action == plan.Drain {
		return d.drain(ctx)
	}
	ctx, cancel := apply.Interruptible(ctx)
	defer cancel()
	d.uncordoned = ctx.Err() == nil
	return nil
}

func (d *drainOnly) Remaining() ([]plan.Step, error) {
	return []plan.Step{{Action: plan.Drain, Title: "Drain cp1", Limit: time.Minute}}, nil
}

func (d *drainOnly) Unwind() []plan.Step {
	if d.uncordoned {
		return nil
	}
	return []plan.Step{{Action: plan.Uncordon}}
}

func (d *drainOnly) Observe(context.Context) *cluster.Snapshot { return &cluster.Snapshot{} }
func (d *drainOnly) Hold(context.Context, *plan.Intent) error  { return d.lockErr }
func (d *drainOnly) Release(context.Context, bool) error       { return nil }
func (d *drainOnly) Now() time.Time                            { return d.now }
func (d *drainOnly) Sleep(_ context.Context, t time.Duration)  { d.now = d.now.Add(t) }
func (d *drainOnly) Gate(plan.Step) error                      { return nil }
func (d *drainOnly) InFlight() string                          { return "" }

func TestAStopReachesALongStepAndSaysWhatItWaitedFor(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	d := &drainOnly{drain: func(ctx context.Context) error {
		apply.Report(ctx, "a webhook does not answer")
		wait, cancel := apply.Interruptible(ctx)
		defer cancel()
		stop()
		<-wait.Done()
		if ctx.Err() != nil {
			t.Error("the step's own context has ended too")
		}
		return wait.Err()
	}}
	err := d.run(ctx, false)
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "a webhook does not answer") || !d.uncordoned {
		t.Errorf("error %v, rolled back: %t", err, d.uncordoned)
	}
}

func TestAStatusStaysOnShowBetweenRounds(t *testing.T) {
	const status = "pod a/b may not go yet"
	d := &drainOnly{drain: func(context.Context) error { return apply.Pending(status) }}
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
			d.lockErr = journal.ErrLost
			return apply.Pending("")
		}
		if err := d.run(t.Context(), unrecorded); !errors.Is(err, journal.ErrLost) || d.uncordoned != unrecorded {
			t.Errorf("unrecorded %t: error %v, rolled back: %t", unrecorded, err, d.uncordoned)
		}
	}
}
