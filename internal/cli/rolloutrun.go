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
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// roller is one run of cp-rollout: a series of operations, each with its own lock and record.
type roller struct {
	*rolloutOptions
	root      *session
	snapshots action.Snapshots
	report    ui.RolloutReport
	// failed says why nothing more is done on a cluster.
	failed          map[clusterKey]string
	mentionedEvents bool
	// refused is true when the checks of a batch have failed before the confirmation.
	refused bool
}

func (r *roller) roll(ctx context.Context) error {
	r.failed, r.report.Everything = map[clusterKey]string{}, r.dryRun && r.expired
	holdings, now, err := r.survey(ctx)
	if r.report.Target = cmp.Or(r.report.Target, r.root.Target); err != nil {
		return err
	}
	r.policy.Started = now
	finished := r.resume(ctx, holdings)
	if len(r.report.Operations) > 0 && ctx.Err() == nil {
		if holdings, now, err = r.survey(ctx); err != nil {
			return err
		}
	}
	if r.expired && !rollout.HasPolicy(estates(holdings), r.policy) && len(r.report.Operations) == 0 {
		return usagef("no policy says when a machine expires: give --max-age or --certs-within, or annotate a Cluster with %s", rollout.MaxAgeAnnotation)
	}
	limit := r.policy.MaxReplacements
	if limit > 0 { // What was finished for an earlier run counts.
		r.policy.MaxReplacements = max(limit-len(finished), 1)
	}
	r.report.Time, _ = r.moment(now)
	verdicts := r.decide(ctx, holdings, r.report.Time)
	if err := r.requireNamed(verdicts); err != nil {
		return err
	}
	r.report.Machines = finished
	for _, v := range verdicts {
		if v.Selected() && limit > 0 && len(finished) >= limit {
			v.Action, v.Method, v.Batch, v.Reason = rollout.Defer, "", 0, fmt.Sprintf("--max-replacements %d is reached", limit)
		}
		r.report.Machines = append(r.report.Machines, ui.MachineRow{Verdict: v})
	}
	r.report.Count()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	owners := map[clusterKey]*holding{}
	for _, h := range holdings {
		owners[h.key()] = h
	}
	batches := batchesOf(r.report.Machines)
	if r.dryRun {
		for _, batch := range batches {
			h := owners[keyOf(&batch[0].Verdict)]
			if planned := h.plans[batchKey(batch)]; planned != nil { // There is none for another day.
				r.report.Plans = append(r.report.Plans, h.planOf(batch[0].Batch, planned.proposal))
			}
		}
		return nil
	}
	if len(batches) > 0 {
		if approved, err := r.confirm(ctx, owners, batches); !approved {
			r.report.Status = ui.Declined
			return err
		}
	}
	for _, batch := range batches {
		r.take(ctx, owners[keyOf(&batch[0].Verdict)], batch)
	}
	r.announceRest(ctx, holdings)
	return context.Cause(ctx)
}

func batchesOf(rows []ui.MachineRow) [][]*ui.MachineRow {
	var batches [][]*ui.MachineRow
	for i := range rows {
		if m := &rows[i]; m.Batch > 0 {
			batches = append(batches, make([][]*ui.MachineRow, max(m.Batch-len(batches), 0))...)
			batches[m.Batch-1] = append(batches[m.Batch-1], m)
		}
	}
	return batches
}

func (r *roller) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.report.Notes, text) {
		r.report.Notes = append(r.report.Notes, text)
	}
}

func (h *holding) prefix() string {
	if h.cluster == nil {
		return ""
	}
	return h.Target.Namespace + "/" + h.Target.Name + ": "
}

// attempt runs one operation. After a failure, its cluster is left alone.
func (r *roller) attempt(ctx context.Context, h *holding, op *operation) ui.Outcome {
	op.conclude(op.attempt(ctx))
	outcome := op.outcome
	if r.report.Operations = append(r.report.Operations, outcome); !outcome.Status.Succeeded() {
		r.failed[h.key()] = outcome.Message
	}
	r.ShowOutcome(outcome)
	return outcome
}

func (r *roller) take(ctx context.Context, h *holding, batch []*ui.MachineRow) {
	now := time.Now()
	if r.root.ContextAPI != nil {
		now = r.root.ContextAPI.Now()
	}
	leave := func(action rollout.Action, reason string) {
		for _, m := range batch {
			m.Action, m.Method, m.Batch, m.Reason, m.Overdue = action, "", 0, reason, action == rollout.Skip && m.Expired(now)
		}
	}
	switch why := r.failed[h.key()]; {
	case ctx.Err() != nil:
		leave(rollout.Defer, "the run was stopped")
		return
	case why != "":
		leave(rollout.Skip, "an earlier step on its cluster failed: "+why)
		return
	case !r.policy.Windows.Open(now):
		leave(rollout.Defer, "the window has closed")
		return
	}
	s, end := r.within(h)
	defer end()
	op, first, verbs := r.operation(s), batch[0], [2]string{"Replacing", "Replaced"}
	if first.Action == rollout.Renew {
		op.standing, verbs = errand, [2]string{"Renewing", "Renewed"}
	}
	decided := false
	op.decide = func(ctx context.Context, snapshot *cluster.Snapshot) (*plan.Intent, string, error) {
		decided = true
		return r.intent(ctx, op, h, snapshot, batch, h.plans[batchKey(batch)].spare)
	}
	what := machineNames(batch) + " of " + first.Group
	r.announce(ctx, h, first.Node, false, verbs[0], fmt.Sprintf("%s %s: %s", verbs[0], what, first.Reason))
	outcome := r.attempt(ctx, h, op)
	if outcome.Status == ui.Stopped {
		r.announceFailure(ctx, h, first.Node, verbs[0]+" "+what, outcome)
	}
	switch {
	case ctx.Err() != nil && !outcome.Status.Succeeded():
		leave(rollout.Defer, "the run was stopped")
	case !outcome.Status.Succeeded():
		leave(rollout.Skip, outcome.Message)
	case !decided:
		leave(rollout.Defer, "another run's unfinished replacement came first")
	default:
		for _, m := range batch {
			m.Done = true
		}
		r.announce(ctx, h, first.Node, false, verbs[1], verbs[1]+" "+what)
	}
}

func machineNames(rows []*ui.MachineRow) string {
	var names []string
	for _, m := range rows {
		names = append(names, m.Machine)
	}
	return prose.ShortList(names)
}

// finish prints the report, and returns the exit code.
func (r *roller) finish(err error) error {
	report := &r.report
	if report.Machines == nil {
		report.Machines = []ui.MachineRow{}
	}
	report.Count()
	unserved := report.Summary.Overdue > 0 || len(r.failed) > 0 || r.refused || !r.expired && report.Summary.Skipped > 0
	lapsed := r.root.lapsedLogin(err)
	if lapsed != nil {
		err = lapsed
	}
	var refusal *health.Refusal
	switch {
	case errors.As(err, &refusal):
		report.Status, report.Message = ui.Refused, strings.TrimSpace(err.Error()+". "+refusal.Hint)
	case err != nil:
		report.Status, report.Message = ui.Stopped, err.Error()+"."
	case report.Status != "":
	case r.dryRun:
		report.Status, report.Message = ui.Planned, "nothing was changed (dry run)."
	case unserved && len(report.Operations) > 0:
		report.Status = ui.Stopped
	case unserved:
		report.Status = ui.Refused
	case slices.ContainsFunc(report.Operations, func(o ui.Outcome) bool { return o.Status != ui.Unchanged }):
		report.Status = ui.Done
	case report.Summary.Replaced+report.Summary.Renewed > 0:
		report.Status = ui.Done
	default:
		report.Status = ui.Unchanged
	}
	invalid := slices.ContainsFunc(report.Machines, func(m ui.MachineRow) bool { return m.InvalidPolicy })
	if invalid && report.Status == ui.Unchanged {
		report.Status = ui.Refused
	}
	switch err := r.PrintRollout(r.format, *report); {
	case err != nil:
		return err
	case invalid:
		return exitUsage
	case lapsed != nil && len(report.Operations) == 0:
		return exitUnknown
	case unserved || !report.Status.Succeeded():
		return exitFailed
	}
	return nil
}
