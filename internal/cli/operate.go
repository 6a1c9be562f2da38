package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectlcp/kubectl-cp/internal/act"
	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/ui"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// consent is the flags of every command that changes something.
type consent struct {
	dryRun, yes bool
	timeout     time.Duration
}

func (c *consent) addFlags(command *cobra.Command, timeout time.Duration) {
	command.Flags().BoolVar(&c.dryRun, "dry-run", false, "Print the plan, and change nothing")
	command.Flags().BoolVarP(&c.yes, "yes", "y", false, "Do not ask for confirmation")
	command.Flags().DurationVar(&c.timeout, "timeout", timeout, "Stop at the next safe point after this long; 0 is no limit")
}

// operation is one run of a command that changes something. It takes the way that all of them
// take: wait for the lock, observe, decide, confirm, lock, apply.
type operation struct {
	*session
	consent
	world *act.World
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
	if err := op.PrintOutcome(op.format, op.outcome); err != nil || op.outcome.Status.Succeeded() {
		return err
	}
	return exitFailed
}

func (op *operation) conclude(err error) {
	if err != nil {
		op.describeFailure(err)
	}
	op.outcome.Target = cmp.Or(op.outcome.Target, op.Target)
}

func (op *operation) end(status ui.Ending, message string) error {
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
	if errors.Is(err, ui.ErrLeft) {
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
	return op.options().Spell(op.verb, slices.Concat(op.request, op.manner)...)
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
	seen, lockErr := store.AwaitFree(ctx, op.Say)
	if errors.As(lockErr, new(*health.Refusal)) {
		return lockErr
	}
	if seen.Record != nil && op.Fleet != nil { // A host that has half left may be in no group any more.
		op.Fleet.Also = seen.Record.Intent.Touched()
	}
	op.Groups = op.Groups || seen.Record != nil && seen.Record.Intent.Group != ""
	snapshot := op.Observe(ctx)
	if op.outcome.Target = snapshot.Target; ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if lockErr != nil { // What is wrong with the cluster tells more than that its lock cannot be read.
		report := health.Judge(snapshot, op.options())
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

// dropRecord clears an obsolete record that no new one replaces.
func dropRecord(ctx context.Context, store *journal.Store, seen journal.State) error {
	lock, err := store.Acquire(ctx, seen, identity(), seen.Record)
	if err != nil {
		return err
	}
	return lock.Release(ctx, true)
}

// choose returns the record to work from: the unfinished one if this is the same request, or a new one.
func (op *operation) choose(ctx context.Context, unfinished *journal.Record, s *cluster.Snapshot) (*journal.Record, error) {
	request := append([]string{op.verb}, op.request...)
	switch {
	case unfinished == nil && op.abort:
		return nil, op.end(ui.Unchanged, "no operation is unfinished")
	case unfinished == nil:
	case op.abort || slices.Equal(unfinished.Intent.Request, request) && !op.obsolete(unfinished, s, false):
		return unfinished, nil
	case !op.obsolete(unfinished, s, true):
		return nil, &health.Refusal{
			Reason: fmt.Sprintf("%q, begun by %s at %s, is unfinished", unfinished.Intent.Summary, unfinished.Actor, unfinished.Started.UTC().Format(time.RFC3339)),
			Hint:   "Finish it: " + unfinished.Command + ". Or give it up: " + op.options().Spell("scale", "--abort"),
		}
	}
	return op.fresh(ctx, s)
}

// fresh decides anew. With nothing to do it ends the operation, and returns no record.
func (op *operation) fresh(ctx context.Context, s *cluster.Snapshot) (*journal.Record, error) {
	intent, why, err := op.decide(ctx, s)
	if err != nil {
		return nil, err
	}
	if intent == nil {
		return nil, op.end(ui.Unchanged, why)
	}
	intent.Request, intent.ID = append([]string{op.verb}, op.request...), rand.String(8)
	return &journal.Record{Command: op.commandLine(), Actor: actor(), Started: s.Time, Intent: *intent}, nil
}

// obsolete reports whether a record can be dropped with no loss: the cluster has gone another way
// and holds nothing of it, or, if orDone, the operation has since completed without us.
func (op *operation) obsolete(record *journal.Record, s *cluster.Snapshot, orDone bool) bool {
	planner, err := op.planFor(&record.Intent, s)
	if err != nil {
		return false
	}
	steps, err := planner.Remaining()
	if err != nil {
		return planner.InFlight() == "" && len(planner.Unwind()) == 0
	}
	return orDone && !slices.ContainsFunc(steps, func(step plan.Step) bool { return !step.Verifies() })
}

func (op *operation) confirm(ctx context.Context, record *journal.Record, s *cluster.Snapshot, resumed bool) (bool, error) {
	proposal, err := op.propose(record, s, resumed)
	if err != nil {
		return false, err
	}
	op.outcome.Plan = proposal
	switch {
	case op.dryRun:
		return false, op.end(ui.Planned, "nothing was changed (dry run)")
	case op.yes:
	case !op.Interactive():
		return false, &health.Refusal{Reason: "there is no terminal on which to confirm this", Hint: "Add --yes to go ahead."}
	default:
		if approved, err := op.Confirm(ctx, proposal); err != nil {
			return false, err
		} else if !approved {
			op.outcome.PlanShown = true
			return false, op.end(ui.Declined, "nothing was changed")
		}
	}
	op.ShowProposal(proposal)
	op.outcome.PlanShown = true
	return true, nil
}

func (op *operation) apply(ctx context.Context, lock apply.Lock, intent *plan.Intent) error {
	if op.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, op.timeout, fmt.Errorf("not finished within --timeout %s", op.timeout))
		defer cancel()
	}
	op.Fresh = op.standing == recorded || op.standing == errand // The others must work when etcd does not.
	defer func() { op.Fresh = false }()
	began := time.Now()
	err := op.Follow(ctx, func(ctx context.Context, show func([]plan.Progress)) error {
		engine := &apply.Engine{World: op.world, Lock: lock, Clock: apply.WallClock{}, Plan: op.planFor, Show: show}
		if op.abort {
			return engine.Abort(ctx, intent)
		}
		return engine.Run(ctx, intent)
	})
	if !errors.Is(err, ui.ErrLeft) { // The engine would still be writing to it.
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

// identity has a suffix to tell two runs apart that share a host and a process ID, as pods do.
func identity() string { return actor() + "/" + rand.String(5) }

// actor names whoever runs this process, for others who find its lock.
func actor() string {
	name := "someone"
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	hostname, _ := os.Hostname()
	return fmt.Sprintf("%s@%s (pid %d)", name, hostname, os.Getpid())
}
