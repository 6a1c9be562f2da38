// Package operation runs every change to a cluster: it waits for the lock, observes, decides or resumes, asks for
// confirmation, takes the steps, and rolls back. It knows neither flags nor clients, so that the commands and the
// simulation run the same code. Package live connects it to a real cluster.
package operation

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Observer reads the cluster. What it cannot read is part of the Snapshot.
type Observer interface {
	Observe(context.Context, View) *cluster.Snapshot
}

// Executor changes the cluster.
type Executor interface {
	// Do takes a step, under a deadline of its own. Taking a step twice must be harmless. It may add to the
	// operation's Status. An error is retried after a fresh observation, unless package retry says otherwise.
	Do(ctx context.Context, op *plan.Operation, step plan.Step, s *cluster.Snapshot) error
	// HandoverTime is how long the policies allow for the handovers met so far. Any goroutine may call it.
	HandoverTime() time.Duration
}

// Prompter is the user's side of a run.
type Prompter interface {
	Notify(message string)
	// Interactive reports whether there is a person to ask.
	Interactive() bool
	Confirm(context.Context, *Proposal) (bool, error)
	ShowProposal(*Proposal)
	// Follow runs the work, and shows its progress. It may return [ErrStepAbandoned].
	Follow(context.Context, Work) error
}

// Clock lets a simulation skip the waiting.
type Clock interface {
	Now() time.Time
	// Sleep returns early when ctx ends.
	Sleep(ctx context.Context, d time.Duration)
}

// Runner runs requests on one cluster.
type Runner struct {
	Observer Observer
	Executor Executor
	Prompter Prompter
	Clock    Clock
	// Lease returns the cluster's lock, or nil if there is no API to keep one. It is a function because
	// an observation can find that the cluster manages itself, which moves the lock.
	Lease func() store.Exclusive
	// Hosts keeps the record of a request with [Request.RecordOnHosts].
	Hosts store.Store
	// Hints formats the command lines that messages suggest, with the flags that select this cluster.
	Hints func() health.Options
	// Actor names whoever runs this process.
	Actor string
	// Thorough is true if the Observer can make a thorough observation.
	Thorough bool
}

// run is the state of one call of [Runner.Run].
type run struct {
	*Runner
	request Request
	result  Result
}

// Run carries a request out. When ctx ends, it stops at the next safe point and rolls back. A safe point is between
// two steps, or in a part of a step that the action has declared interruptible.
func (r *Runner) Run(ctx context.Context, request Request) Result {
	run := &run{Runner: r, request: request}
	attempt := run.withoutLeaseRecord
	if request.Lock == Exclusive {
		attempt = run.withLeaseRecord
	}
	run.result.conclude(attempt(ctx))
	if run.result.InFlight != "" && request.Lock == Exclusive && !run.request.Abort {
		run.result.Hint = strings.TrimSpace(run.result.Hint + " To finish: " + run.commandLine())
	}
	return run.result
}

// withLeaseRecord runs, resumes or aborts an operation whose record is in the Lease. It never returns nil: a run
// that has not failed returns an [ending].
func (r *run) withLeaseRecord(ctx context.Context) error {
	lease := r.Lease()
	if lease == nil {
		return Usagef("changing a cluster needs its kubeconfig, since the lock is kept in the cluster")
	}
	seen, loadErr := lease.Load(ctx)
	_, isUnavailable := errors.AsType[*store.UnavailableError](loadErr)
	// An earlier run may have stopped the one apiserver that the kubeconfig names.
	if isUnavailable && r.request.View.Detours {
		s := r.Observer.Observe(ctx, r.request.View)
		if s.API != nil && s.API.Answer.OK() {
			seen, loadErr = lease.Load(ctx)
		}
	}
	switch {
	case isRefusal(loadErr):
		return loadErr
	case errors.Is(loadErr, store.ErrDamaged):
		return r.discardDamaged(ctx, lease, seen, loadErr)
	}
	view := r.request.View
	// A cache could still show the cordon that the last run has lifted, and the plan would take it for the user's.
	// Without the Lease there may be no quorum, and then only the cache can say anything.
	view.Fresh = loadErr == nil
	if seen.Record != nil {
		view = view.covering(seen.Record.Operation)
	}
	s, err := r.observe(ctx, view)
	if err != nil {
		return err
	}
	if loadErr != nil { // What is wrong with the cluster tells more than that its lock cannot be read.
		report := health.Evaluate(s, r.Hints())
		return &health.Refusal{Reason: loadErr.Error(), Findings: report.Blockers()}
	}

	record, err := r.resumeOrDecide(ctx, seen.Record, s)
	if isNothingToDo(err) && seen.Record != nil && !r.request.DryRun {
		return cmp.Or(lease.Discard(ctx, seen), err) // The record is obsolete, and no new one replaces it.
	}
	if err != nil {
		return err
	}
	resumed := record == seen.Record
	err = r.confirm(ctx, record, s, resumed)
	if err != nil {
		return err
	}
	lock, err := lease.Acquire(ctx, seen, record)
	if err != nil {
		return err
	}
	return r.execute(ctx, lock, record.Operation, view, Exclusive)
}

// withoutLeaseRecord runs an operation that keeps its record on the hosts, or keeps none. It does not read the Lease
// until the user has confirmed, which is safe because each step is gated as it is taken. It never returns nil.
func (r *run) withoutLeaseRecord(ctx context.Context) error {
	s, err := r.observe(ctx, r.request.View)
	if err != nil {
		return err
	}
	var onHosts store.State
	if r.request.RecordOnHosts {
		onHosts, err = r.Hosts.Load(ctx)
		if err != nil {
			return err
		}
	}
	record, err := r.decide(ctx, r.request.Decide, s)
	if err != nil {
		return err
	}
	err = r.confirm(ctx, record, s, false)
	if err != nil {
		return err
	}
	mode := r.request.Lock
	if record.Operation.Spec.Scope().NeedsLock {
		mode = Transient
	}
	lock := &optionalLock{}
	if r.request.RecordOnHosts {
		lock.record, err = r.Hosts.Acquire(ctx, onHosts, record)
	}
	if err == nil {
		err = r.lockLease(ctx, lock, mode, s)
	}
	if err != nil {
		return err
	}
	return r.execute(ctx, lock, record.Operation, r.request.View, mode)
}

// observe is the first look of every request, and so refuses the control planes that kubeadm did not make.
func (r *run) observe(ctx context.Context, view View) (*cluster.Snapshot, error) {
	s := r.Observer.Observe(ctx, view)
	r.result.Target = s.Target
	abortsWorkers := r.request.Abort && view.Groups
	if s.Distribution != nil && !r.request.AnyDistribution && !abortsWorkers {
		return s, health.RefuseDistribution(s.Distribution.Name)
	}
	return s, context.Cause(ctx)
}

// resumeOrDecide returns the record to work from: the unfinished one if this is the same request, or a new one.
func (r *run) resumeOrDecide(
	ctx context.Context, unfinished *store.Record, s *cluster.Snapshot,
) (*store.Record, error) {
	switch {
	case unfinished == nil && r.request.Abort:
		// Without a record, all that can be left is our deletion hooks on Cluster API Machines.
		// Removing them is an operation like any other.
		r.request.Abort = false
		r.request.Args = []string{"--abort"}
		return r.decide(ctx, func(context.Context, *cluster.Snapshot) (*plan.Operation, error) {
			return machines.RemoveHooks(s, "no operation is unfinished")
		}, s)
	case unfinished == nil:
		return r.decide(ctx, r.request.Decide, s)
	case r.request.Abort:
		return unfinished, r.prepareAbort(unfinished.Operation, s)
	}
	planner := plan.For(unfinished.Operation, s, r.Hints())
	steps, diverged := planner.Remaining()
	// A record is obsolete if the cluster is no longer as it was confirmed, and nothing is half done or left to undo.
	obsolete := diverged != nil && planner.Incomplete() == "" && len(planner.Rollback()) == 0
	// It is complete if at most the final wait for health remains, for which another request need not be refused.
	complete := diverged == nil && !slices.ContainsFunc(steps, func(step plan.Step) bool {
		return !step.IsVerification()
	})
	switch {
	case !obsolete && r.request.Matches(unfinished):
		return unfinished, nil
	case obsolete, complete:
		return r.decide(ctx, r.request.Decide, s)
	}
	return nil, plan.Refuse("Finish it: "+unfinished.Command+". Or abort it: "+r.abortCommand(),
		"%q, begun by %s at %s, is unfinished", unfinished.Operation.Summary, unfinished.Actor, started(unfinished))
}

func (r *run) decide(ctx context.Context, decide Decide, s *cluster.Snapshot) (*store.Record, error) {
	op, err := decide(ctx, s)
	if err != nil {
		return nil, err
	}
	op.ID = strings.ToLower(rand.Text()[:8])
	return &store.Record{
		Request:   r.request.key(),
		Command:   r.commandLine(),
		Actor:     r.Actor,
		Started:   s.Time,
		Operation: op,
	}, nil
}

// prepareAbort notes a handover that the abort does not undo. It refuses an abort that would leave a backend
// disabled, unless the user has given --lb none.
func (r *run) prepareAbort(op *plan.Operation, s *cluster.Snapshot) error {
	node := op.Status.HalfHandedOver()
	if node != "" {
		undo := r.Hints().CommandLine("drain "+health.ShellQuote(node), "--abort")
		op.Status.Notef("A handover may be half done. To undo it: %s", undo)
	}
	if r.request.WithoutBalancer {
		return nil
	}
	return plan.For(op, s, r.Hints()).CheckAbort()
}

// discardDamaged refuses every request but an abort, which deletes the record.
func (r *run) discardDamaged(ctx context.Context, lease store.Exclusive, seen store.State, damage error) error {
	if !r.request.Abort {
		return plan.Refuse("Delete the record: "+r.abortCommand(), "%v", damage)
	}
	const nothingUndone = "The record cannot say what its operation had done, so nothing is undone: " +
		"a node may be left cordoned, out of the load balancer, or half joined."
	s, err := r.observe(ctx, View{ConnectOnly: true})
	if err != nil {
		return err
	}
	err = r.approve(ctx, &Proposal{
		Target:  s.Target,
		Summary: "delete the damaged record of an operation",
		Steps:   []plan.Step{{Action: "delete-record", Title: "Delete the " + lease.String()}},
		Notes:   []string{damage.Error(), nothingUndone},
	})
	if err == nil {
		err = lease.Discard(ctx, seen)
	}
	if err != nil {
		return err
	}
	r.result.Notes = []string{nothingUndone}
	r.result.Hint = "Check the cluster: " + r.Hints().CommandLine("health")
	return ending{Aborted, "deleted the damaged record"}
}

// execute takes the operation's steps, or rolls them back, and releases the lock.
func (r *run) execute(ctx context.Context, lock store.Lock, op *plan.Operation, view View, mode LockMode) error {
	if r.request.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = withTimeout(ctx, r.request.Timeout, r.request.TimeoutGrows, r.Executor.HandoverTime)
		defer cancel()
	}
	// A fresh read needs etcd's quorum, and the operations of the other lock modes must work without one.
	view.Fresh = mode == Exclusive || mode == Transient
	view.SkipBalancer = view.SkipBalancer || op.Spec.Scope().IgnoresBalancer
	view.Deep = op.Spec.Scope().NeedsHashes
	e := &engine{Runner: r.Runner, op: op, lock: lock, view: view, resumable: mode == Exclusive || r.request.Resumable}
	began := r.Clock.Now()
	err := r.Prompter.Follow(ctx, func(ctx context.Context, show func([]Progress)) error {
		e.tracker = tracker{clock: r.Clock, show: show}
		if r.request.Abort {
			return e.stop(ctx, errAborted)
		}
		return e.run(ctx)
	})
	if errors.Is(err, ErrStepAbandoned) { // The engine may still be writing to the operation.
		return &StoppedError{Cause: err, Incomplete: "that step may or may not have taken effect"}
	}
	r.result.Notes = slices.Clone(op.Status.Notes)
	stopped, _ := errors.AsType[*StoppedError](err)
	switch {
	case errors.Is(err, errAborted):
		r.result.InFlight = stopped.Incomplete
		return ending{Aborted, fmt.Sprintf("aborted %q", op.Summary)}
	case err != nil:
		return err
	}
	r.result.Notes = append(r.result.Notes, e.planner.NextSteps()...)
	return ending{Done, fmt.Sprintf("%s, in %s", e.planner.Summary(), r.Clock.Now().Sub(began).Round(time.Second))}
}

func (r *run) commandLine() string {
	return r.Hints().CommandLine(r.request.Verb, slices.Concat(r.request.Args, r.request.ExtraArgs)...)
}

// abortCommand names the command that the user has just run, since krew may have installed no other.
func (r *run) abortCommand() string { return r.Hints().CommandLine(r.request.Verb, "--abort") }

func started(record *store.Record) string { return record.Started.UTC().Format(time.RFC3339) }

func isRefusal(err error) bool { return errors.As(err, new(*health.Refusal)) }

func isNothingToDo(err error) bool { return errors.As(err, new(plan.NothingToDo)) }
