package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/act"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/ui"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// roller is one run of cp-rollout: a series of operations, each with its own lock and record.
type roller struct {
	*rolloutOptions
	root      *session
	snapshots act.Snapshots
	report    ui.RolloutReport
	// failed says why nothing more is done on a cluster.
	failed          map[clusterKey]string
	mentionedEvents bool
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
		if v.Goes() && limit > 0 && len(finished) >= limit {
			v.Action, v.Method, v.Batch, v.Reason = rollout.Defer, "", 0, fmt.Sprintf("--max-replacements %d is reached", limit)
		}
		r.report.Machines = append(r.report.Machines, ui.MachineRow{Verdict: v})
	}
	if r.report.Count(); r.dryRun || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	batches := r.batches()
	if len(batches) > 0 {
		if approved, err := r.confirm(ctx, batches); !approved {
			r.report.Status = ui.Declined
			return err
		}
	}
	for _, batch := range batches {
		r.take(ctx, holdings[slices.IndexFunc(holdings, func(h *holding) bool { return h.key() == keyOf(&batch[0].Verdict) })], batch)
	}
	r.announceRest(ctx, holdings)
	return context.Cause(ctx)
}

func (r *roller) batches() [][]*ui.MachineRow {
	var batches [][]*ui.MachineRow
	for i := range r.report.Machines {
		if m := &r.report.Machines[i]; m.Batch > 0 {
			batches = append(batches, make([][]*ui.MachineRow, max(m.Batch-len(batches), 0))...)
			batches[m.Batch-1] = append(batches[m.Batch-1], m)
		}
	}
	return batches
}

// resume finishes what earlier runs of this command began, whatever the window says, and returns the machines that went.
func (r *roller) resume(ctx context.Context, holdings []*holding) (finished []ui.MachineRow) {
	for _, h := range holdings {
		record := h.unfinished
		if record == nil || ctx.Err() != nil {
			continue
		}
		if !slices.Equal(record.Intent.Request, append([]string{"rollout"}, r.arguments()...)) || r.dryRun {
			r.report.Notes = append(r.report.Notes, fmt.Sprintf("%s%q is unfinished, and comes first: %s", h.prefix(), record.Intent.Summary, record.Command))
			continue
		}
		s, end := r.within(h)
		op := r.operation(s)
		op.yes = r.yes
		op.decide = func(context.Context, *cluster.Snapshot) (*plan.Intent, string, error) {
			return nil, fmt.Sprintf("%q no longer applies", record.Intent.Summary), nil
		}
		if r.attempt(ctx, h, op).Status == ui.Done {
			finished = append(finished, h.rowsOf(&record.Intent)...)
			r.announce(ctx, h, "", false, "Replaced", "Finished an earlier run's work: "+record.Intent.Summary)
		}
		end()
	}
	return finished
}

func (h *holding) prefix() string {
	if h.cluster == nil {
		return ""
	}
	return h.Target.Namespace + "/" + h.Target.Name + ": "
}

// rowsOf describes the machines that an earlier run chose.
func (h *holding) rowsOf(intent *plan.Intent) []ui.MachineRow {
	var rows []ui.MachineRow
	for _, t := range intent.Leaving {
		v := rollout.Verdict{Namespace: h.Target.Namespace, Cluster: h.Target.Name, Machine: cmp.Or(t.Machine, t.Name), UID: cmp.Or(t.MachineUID, t.NodeUID),
			Action: rollout.Replace, Method: cmp.Or(intent.Method, rollout.Swap), Reason: "an earlier run began it"}
		for _, group := range h.Groups {
			if group.UID != intent.Group {
				continue
			}
			v.GroupKind, v.Group, v.ControlPlane = group.Kind, group.Name, group.IsControlPlane()
			if m := group.Machine(v.UID); m != nil {
				v.Node, v.Created = m.Node, m.Created
			}
		}
		rows = append(rows, ui.MachineRow{Verdict: v, Done: true})
	}
	return rows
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
	if r.root.home != nil {
		now = r.root.home.Now()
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
		return r.intent(ctx, op, snapshot, batch)
	}
	what := machineNames(batch) + " of " + first.Group
	r.announce(ctx, h, first.Node, false, verbs[0], fmt.Sprintf("%s %s: %s", verbs[0], what, first.Reason))
	switch outcome := r.attempt(ctx, h, op); {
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
	return ui.ShortList(names)
}

// finish prints the report, and returns the exit code.
func (r *roller) finish(err error) error {
	report := &r.report
	if report.Machines == nil {
		report.Machines = []ui.MachineRow{}
	}
	report.Count()
	unserved := report.Summary.Overdue > 0 || len(r.failed) > 0 || !r.expired && report.Summary.Skipped > 0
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
