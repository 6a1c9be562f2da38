package scalenodes

import (
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// beforeJoins is the subject of the update that takes unhealthy nodes away from the clients.
const beforeJoins = "unhealthy"

// dropUnhealthy comes first, since a join may go through an endpoint that names one of these nodes.
func (p planner) dropUnhealthy(unhealthy []plan.Target) []plan.Step {
	done := p.Done(plan.UpdateClients, beforeJoins) || p.Done(plan.UpdateClients, "")
	if !p.spec.Clients.Needed || len(unhealthy) == 0 || done {
		return nil
	}
	rest := plan.Filter(p.spec.Leaving, func(t plan.Target) bool { return !plan.Includes(unhealthy, t.Name) })
	return []plan.Step{{
		Action:  plan.UpdateClients,
		Subject: beforeJoins,
		Title:   "Point the API's clients away from " + names(unhealthy),
		Params:  plan.ClientsParams{Serving: p.ready(p.spec.Staying, rest), Removed: unhealthy, BestEffort: true},
	}}
}

// updateClients comes after the new nodes are ready, and before a healthy one leaves. Doing both in one step reloads
// each proxy only once.
func (p planner) updateClients() []plan.Step {
	removesHealthy := slices.ContainsFunc(p.spec.Leaving, func(t plan.Target) bool { return !t.Unhealthy })
	if !p.spec.Clients.Needed || len(p.spec.Joining) == 0 && !removesHealthy || p.Done(plan.UpdateClients, "") {
		return nil
	}
	return []plan.Step{{
		Action: plan.UpdateClients,
		Title:  "Point the API's clients at " + names(slices.Concat(p.spec.Staying, p.spec.Joining)),
		Params: plan.ClientsParams{
			// A new node comes first, since it will be the last to be replaced.
			Serving:   p.ready(p.spec.Joining, p.spec.Staying),
			Removed:   p.spec.Leaving,
			EveryNode: p.spec.Clients.EveryNode && removesHealthy,
		},
	}}
}

// restoreClients ends a rollback. It lists the leaving nodes again that have been put back. A setting that has room
// for only one server keeps its new one, which works as well.
func (p planner) restoreClients(leaving []plan.Target, earlier []plan.Step) []plan.Step {
	missing := plan.Filter(leaving, p.missingFromClients)
	if len(missing) == 0 || slices.ContainsFunc(missing, func(t plan.Target) bool { return p.Unreachable(t.Name) }) {
		return nil
	}
	joined := plan.Filter(p.spec.Joining, func(t plan.Target) bool { return p.Done(plan.Join, t.Name) })
	restore := plan.Step{
		Action: plan.RestoreClients,
		Title:  "Give " + names(missing) + " back to the API's clients",
		Params: plan.ClientsParams{
			Serving:    p.ready(joined, p.spec.Staying, missing),
			Removed:    plan.Filter(leaving, p.pastReturn),
			BestEffort: true,
		},
	}
	var steps []plan.Step
	for _, t := range plan.Filter(missing, func(t plan.Target) bool { return !p.Ready(t) }) {
		// If the wait is skipped, so is the step that depends on it.
		restore.Optional = true
		wait := plan.WaitUntilReady(t, p.ProblemOf(t.Name)).AsOptional()
		if !slices.ContainsFunc(earlier, func(step plan.Step) bool { return step.Key() == wait.Key() }) {
			steps = append(steps, wait)
		}
	}
	return append(steps, restore)
}

// missingFromClients reports whether a leaving node that can still be put back may have been taken out of the lists.
func (p planner) missingFromClients(t plan.Target) bool {
	status := &p.Op.Status
	changed := status.HasBegun("", plan.UpdateClients) || status.HasBegun(beforeJoins, plan.UpdateClients) ||
		status.IsInDoubt(plan.RestoreClients, "")
	return changed && !p.Done(plan.RestoreClients, "") && !p.pastReturn(t) && (!t.Unhealthy || p.Ready(t))
}

func (p planner) ready(targets ...[]plan.Target) []plan.Target {
	return plan.Filter(slices.Concat(targets...), p.Ready)
}

func names(targets []plan.Target) string { return strings.Join(plan.Names(targets), ", ") }
