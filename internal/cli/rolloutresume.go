package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// resume deals with what earlier runs have left, whatever the window says, and returns the machines that went.
func (r *roller) resume(ctx context.Context, holdings []*holding) (finished []ui.MachineRow) {
	for _, h := range holdings {
		switch {
		case ctx.Err() != nil:
		case h.unfinished != nil:
			finished = append(finished, r.resumeRecord(ctx, h)...)
		case !h.forbidden && h.anyMachine(hasHook) && (r.expired || h.anyMachine(r.named)):
			r.removeHooks(ctx, h)
		}
	}
	return finished
}

func hasHook(m cluster.Machine) bool { return m.HasPreTerminateHook || m.HasPreDrainHook }

func (r *roller) named(m cluster.Machine) bool {
	return slices.Contains(r.policy.Nodes, m.Name) || slices.Contains(r.policy.Nodes, m.Node)
}

func (h *holding) anyMachine(match func(cluster.Machine) bool) bool {
	return slices.ContainsFunc(h.Groups, func(g cluster.Group) bool { return slices.ContainsFunc(g.Machines, match) })
}

func (r *roller) resumeRecord(ctx context.Context, h *holding) []ui.MachineRow {
	record := h.unfinished
	intent := &record.Intent
	s, end := r.within(h)
	defer end()
	recovery := r.recovery(ctx, s, intent)
	if recovery == plan.LeaveAlone || r.dryRun {
		r.note("%s%q is unfinished, and comes first: %s", h.prefix(), intent.Summary, record.Command)
	}
	if recovery == plan.LeaveAlone {
		return nil
	}
	op := r.operation(s)
	op.abort = recovery == plan.GiveUp
	if !r.began(intent) {
		op.verb, op.request, op.manner = intent.Request[0], intent.Request[1:], nil
	}
	op.decide = func(context.Context, *cluster.Snapshot) (*plan.Intent, string, error) {
		return nil, fmt.Sprintf("%q no longer applies", intent.Summary), nil
	}
	status := r.runRecovery(ctx, h, op, intent)
	if status != ui.Done || intent.Kind == plan.ScaleMachines {
		return nil
	}
	return h.rowsOf(intent)
}

// began reports whether the operation is one of this very command.
func (r *roller) began(intent *plan.Intent) bool {
	return slices.Equal(intent.Request, append([]string{"rollout"}, r.arguments()...))
}

// recovery lets --expired, which runs on a schedule, clear up after any command that may have left a hook.
// The controller would otherwise wait there until somebody notices.
func (r *roller) recovery(ctx context.Context, s *session, intent *plan.Intent) plan.Recovery {
	own := r.began(intent)
	if !r.expired || !intent.ChangesMachineControlPlane() || len(intent.Request) == 0 {
		if own {
			return plan.Finish
		}
		return plan.LeaveAlone
	}
	_, err := s.Journal().AwaitFree(ctx, r.Notify)
	stillRuns := errors.As(err, new(*health.Refusal))
	switch {
	case stillRuns && own:
		return plan.Finish // The attempt is refused, with the name of the other run.
	case stillRuns:
		return plan.LeaveAlone
	}
	return plan.Recover(intent, s.Observe(ctx), s.options(), own)
}

// removeHooks is for the hooks that no record accounts for.
func (r *roller) removeHooks(ctx context.Context, h *holding) {
	s, end := r.within(h)
	defer end()
	op := r.operation(s)
	op.decide = func(_ context.Context, snapshot *cluster.Snapshot) (*plan.Intent, string, error) {
		return plan.RemoveHooksIntent(snapshot), "no hook is left", nil
	}
	r.runRecovery(ctx, h, op, &plan.Intent{Kind: plan.RemoveHooks, Summary: "take abandoned hooks off"})
}

// runRecovery runs an operation that comes before the run's own, and so has a confirmation of its own.
func (r *roller) runRecovery(ctx context.Context, h *holding, op *operation, intent *plan.Intent) ui.Status {
	summary := intent.Summary
	op.yes, op.dryRun = r.yes, r.dryRun
	if r.dryRun {
		op.conclude(op.attempt(ctx))
		if op.outcome.Plan != nil {
			r.report.Plans = append(r.report.Plans, h.planOf(0, op.outcome.Plan))
		} else {
			r.note("%s%s: %s", h.prefix(), summary, op.outcome.Message)
		}
		return op.outcome.Status
	}
	outcome := r.attempt(ctx, h, op)
	switch outcome.Status {
	case ui.Done:
		reason := "Replaced"
		if intent.Kind == plan.ScaleMachines || intent.Kind == plan.RemoveHooks {
			reason = "Finished"
		}
		r.announce(ctx, h, "", false, reason, "Finished an earlier run's work: "+summary)
	case ui.Aborted:
		r.announce(ctx, h, "", true, "Aborted", "Gave up an earlier run's work: "+summary)
	case ui.Refused, ui.Stopped:
		r.announceFailure(ctx, h, "", "Could not finish an earlier run's work: "+summary, outcome)
	}
	return outcome.Status
}

// rowsOf describes the machines that an earlier run chose.
func (h *holding) rowsOf(intent *plan.Intent) []ui.MachineRow {
	var rows []ui.MachineRow
	for _, t := range intent.Leaving {
		v := rollout.Verdict{
			Namespace: h.Target.Namespace, Cluster: h.Target.Name,
			Machine: cmp.Or(t.Machine, t.Name), UID: cmp.Or(t.MachineUID, t.NodeUID),
			Action: rollout.Replace, Method: cmp.Or(intent.Method, rollout.Swap), Reason: "an earlier run began it",
		}
		for _, group := range h.Groups {
			if group.UID != intent.Group {
				continue
			}
			v.GroupKind, v.Group, v.ControlPlane = group.Kind, group.Name, group.IsControlPlane()
			if m := group.Machine(v.UID); m != nil {
				v.Node, v.Created = m.Node, m.RunningSince()
			}
		}
		rows = append(rows, ui.MachineRow{Verdict: v, Done: true})
	}
	return rows
}
