package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// operation is one run of a command that changes something. It takes the way that all of them
// take: wait for the lock, observe, decide, confirm, lock, apply.
type operation struct {
	*session
	consent
	world *action.World
	// verb and request are the command and its arguments, in a form that equal requests share.
	verb    string
	request []string
	// manner is the further arguments, which say how it is done.
	manner   []string
	standing standing
	// decide returns a nil intent, and why, when there is nothing to do.
	decide func(context.Context, *cluster.Snapshot) (intent *plan.Intent, why string, err error)
	// abort gives the unfinished operation up.
	abort bool
	// repeats makes it run until it is stopped.
	repeats bool
	// instead, if set, is all that the command does.
	instead func(context.Context) error

	outcome ui.Outcome
}

// observedWorld is the real [apply.World].
type observedWorld struct {
	*action.World
	session *session
}

func (w observedWorld) Observe(ctx context.Context) *cluster.Snapshot { return w.session.Observe(ctx) }

// run prints exactly one outcome, unless the command line is wrong.
func (op *operation) run(ctx context.Context, find func(context.Context) error) error {
	if op.timeout < 0 {
		return usagef("--timeout must not be negative")
	}
	if op.instead != nil {
		return op.instead(ctx)
	}
	err := find(ctx)
	if err == nil && op.repeats {
		return op.repeat(ctx)
	}
	if err == nil {
		err = op.attempt(ctx)
	}
	if errors.As(err, &usageError{}) {
		return err
	}
	op.conclude(err)
	code := exitFailed
	if lapsed := op.lapsedLogin(err); lapsed != nil && op.outcome.Status == ui.Refused {
		op.outcome.Message, op.outcome.Hint, op.outcome.Findings = lapsed.Reason, lapsed.Hint, nil
		code = exitUnknown
	} else if lapsed != nil { // The change has begun, so it has failed.
		op.outcome.Hint = strings.TrimSpace(lapsed.Hint + ". " + op.outcome.Hint)
	}
	if err := op.PrintOutcome(op.format, op.outcome); err != nil || op.outcome.Status.Succeeded() {
		return err
	}
	return code
}

func (op *operation) conclude(err error) {
	if err != nil {
		op.describeFailure(err)
	}
	op.outcome.Target = cmp.Or(op.outcome.Target, op.Target)
}

func (op *operation) end(status ui.Status, message string) error {
	op.outcome.Status, op.outcome.Message = status, message
	return nil
}

func (op *operation) describeFailure(err error) {
	o := &op.outcome
	o.Status, o.Message = ui.Refused, err.Error()
	var refusal *health.Refusal
	if errors.As(err, &refusal) {
		o.Message, o.Hint, o.Findings = refusal.Reason, refusal.Hint, refusal.Findings
	}
	var stopped *apply.Stopped
	if errors.Is(err, ui.ErrStepAbandoned) {
		stopped = &apply.Stopped{InFlight: "that step may or may not have taken effect"}
	} else if !errors.As(err, &stopped) {
		return
	}
	o.Status, o.InFlight = ui.Stopped, stopped.InFlight
	if stopped.InFlight == "" {
		o.Notes = append(o.Notes, "Nothing is left in flight.")
	} else if !op.abort && op.standing == recorded {
		o.Hint = strings.TrimSpace(o.Hint + " To finish: " + op.commandLine())
	}
}

func (op *operation) commandLine() string {
	return op.options().CommandLine(op.verb, slices.Concat(op.request, op.manner)...)
}

func (op *operation) planFor(intent *plan.Intent, s *cluster.Snapshot) (plan.Planner, error) {
	return plan.For(intent, s, op.options())
}

func (op *operation) attempt(ctx context.Context) error {
	op.world.Identity = identity()
	if op.standing != recorded {
		return op.attemptErrand(ctx)
	}
	store := op.Journal()
	if store == nil {
		return usagef("changing a cluster needs its kubeconfig, since the lock is kept in the cluster")
	}
	store.API.Login(ctx)
	seen, lockErr := store.AwaitFree(ctx, op.Notify)
	if errors.As(lockErr, new(*health.Refusal)) {
		return lockErr
	}
	if errors.Is(lockErr, journal.ErrDamaged) {
		return op.damagedRecord(ctx, store, seen, lockErr)
	}
	if seen.Record != nil && op.Hosts != nil { // A host that has half left may be in no group any more.
		op.Hosts.Extra = seen.Record.Intent.Touched()
	}
	op.Groups = op.Groups || seen.Record != nil && seen.Record.Intent.Group != ""
	snapshot := op.Observe(ctx)
	if op.outcome.Target = snapshot.Target; ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if lockErr != nil { // What is wrong with the cluster tells more than that its lock cannot be read.
		report := health.Evaluate(snapshot, op.options())
		return &health.Refusal{Reason: lockErr.Error(), Findings: report.Blockers()}
	}
	record, err := op.choose(ctx, seen.Record, snapshot)
	if record == nil && err == nil && seen.Record != nil && !op.dryRun {
		return dropRecord(ctx, store, seen)
	} else if record == nil {
		return err
	}
	if approved, err := op.confirm(ctx, record, snapshot, record == seen.Record); !approved {
		return err
	}
	lock, err := store.Acquire(ctx, seen, op.world.Identity, record)
	if err != nil {
		return err
	}
	return op.apply(ctx, lock, &record.Intent)
}

func (op *operation) apply(ctx context.Context, lock apply.Lock, intent *plan.Intent) error {
	if op.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = withTimeout(ctx, op.timeout, op.flags.Changed("timeout"), op.world.HandoverTime)
		defer cancel()
	}
	op.Fresh = op.standing == recorded || op.standing == errand // The others must work when etcd does not.
	defer func() { op.Fresh = false }()
	began := time.Now()
	err := op.Follow(ctx, func(ctx context.Context, show func([]plan.Progress)) error {
		engine := &apply.Engine{World: observedWorld{op.world, op.session}, Lock: lock, Clock: clock.Wall{}, Plan: op.planFor, Show: show}
		engine.Unrecorded = op.standing != recorded
		if op.abort {
			return engine.Abort(ctx, intent)
		}
		return engine.Run(ctx, intent)
	})
	if !errors.Is(err, ui.ErrStepAbandoned) { // The engine would still be writing to it.
		op.outcome.Notes = slices.Clone(intent.Traces)
	}
	var stopped *apply.Stopped
	if errors.Is(err, apply.ErrAborted) && errors.As(err, &stopped) {
		op.outcome.InFlight = stopped.InFlight
		return op.end(ui.Aborted, fmt.Sprintf("gave up %q", intent.Summary))
	}
	if err != nil {
		return err
	}
	op.outcome.Notes = append(op.outcome.Notes, intent.Afterwards...)
	return op.end(ui.Done, fmt.Sprintf("%s, in %s", intent.Summary, time.Since(began).Round(time.Second)))
}

// repeat runs the operation again and again until ctx ends, and prints each outcome that is news.
func (op *operation) repeat(ctx context.Context) error {
	const every = 2 * time.Second
	for last := ""; ; clock.Sleep(ctx, every) {
		op.outcome = ui.Outcome{}
		err := op.attempt(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if errors.As(err, &usageError{}) {
			return err
		}
		if op.conclude(err); op.outcome.Message != last || op.outcome.Status == ui.Done {
			if err := op.PrintOutcome(op.format, op.outcome); err != nil {
				return err
			}
		}
		last = op.outcome.Message
	}
}
