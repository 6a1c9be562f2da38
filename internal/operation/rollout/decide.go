package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/machines"
	"github.com/kubectlcp/kubectl-cp/internal/plan/workers"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	expiry "github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// decide checks the health of only those clusters that have a machine to replace, and then plans each batch.
// A cluster that turns out to be unhealthy, or a machine that is refused, leaves its share of the limit to the others.
func (s *series) decide(ctx context.Context) []expiry.Verdict {
	for {
		verdicts := expiry.Decide(s.machines(), s.Policy, s.report.Time)
		if s.AsOf != nil || ctx.Err() != nil { // Today's health says nothing of another day.
			return verdicts
		}
		if !s.checkHealth(ctx, verdicts) && s.preview(ctx, verdicts) {
			return verdicts
		}
	}
}

// checkHealth reports whether there was a cluster left to check.
func (s *series) checkHealth(ctx context.Context, verdicts []expiry.Verdict) bool {
	due := map[clusterKey]bool{}
	for _, v := range verdicts {
		// A named machine that cannot go while it is healthy may go if it is not.
		if v.Selected() || v.Action == expiry.Skip && !s.expired() {
			due[keyOf(v)] = true
		}
	}
	unchecked := plan.Filter(s.clusters, func(c *clusterState) bool { return c.snapshot == nil && due[c.key()] })
	_ = inParallel(unchecked, func(state *clusterState) error {
		c, release := s.connect(state)
		defer release()
		state.snapshot = c.Observe(ctx, operation.View{})
		state.snapshot.Groups = state.Groups // They have just been read.
		state.Blockers = s.machinesOf(c, state.snapshot).Blockers
		return nil
	})
	return len(unchecked) > 0
}

// requireNamed refuses a name that means no machine, or several. One that this run has just replaced may be gone.
func (s *series) requireNamed(verdicts []expiry.Verdict) error {
	for _, name := range s.Policy.Nodes {
		var owners []string
		for _, v := range verdicts {
			if v.Machine == name || v.Node == name {
				owners = append(owners, v.Namespace+"/"+v.Cluster)
			}
		}
		if len(owners) > 1 {
			return operation.Usagef("%q is a node of %s; name the Cluster", name, strings.Join(owners, " and "))
		}
		if len(owners) == 0 && len(s.report.Operations) == 0 {
			list := s.root.Hints().CommandLine("rollout", "--expired", "--max-age", "365d", "--dry-run")
			return operation.Usagef("no machine or node is named %q. To list them: %s", name, list)
		}
	}
	return nil
}

// decideBatch returns the operation for a batch, from a fresh Snapshot. A swap takes no other host than spare.
func (s *series) decideBatch(
	ctx context.Context, c *live.Cluster, state *clusterState, snapshot *cluster.Snapshot, confirmed batch,
	spare string,
) (*plan.Operation, error) {
	b, err := s.redecide(c, state, snapshot, confirmed)
	var op *plan.Operation
	switch {
	case err != nil:
		return nil, err
	case len(b) == 0:
		return nil, plan.NothingToDo("it is gone already")
	case b[0].Action == expiry.Renew:
		return c.Renew(ctx, snapshot, b.names(), s.Policy)
	case b[0].Method == expiry.Swap:
		request := scale.Request{Replicas: len(snapshot.Nodes), Remove: b.names(), AllowEven: true}
		decision, err := scale.Decide(withOnlySpare(snapshot, spare), request, c.Hints())
		if err != nil {
			return nil, err
		}
		return c.ScaleNodes(ctx, snapshot, decision, s.Scale)
	case b[0].ControlPlane:
		op = machines.Replace(snapshot, b)
	default:
		op = workers.Replace(snapshot, b)
	}
	wholeGroup := !b[0].ControlPlane && b[0].Method == expiry.RolloutAfter
	return op, c.PlanHandovers(ctx, op, snapshot, wholeGroup)
}

// redecide returns the present verdicts on a batch's machines, and refuses unless they are as they were confirmed.
func (s *series) redecide(
	c *live.Cluster, state *clusterState, snapshot *cluster.Snapshot, confirmed batch,
) (batch, error) {
	current := s.machinesOf(c, snapshot)
	current.Refused = state.Refused
	if snapshot.Groups == nil && len(snapshot.Hosts) == 0 {
		return nil, &health.Refusal{Reason: "its Machines cannot be read", Findings: current.Blockers}
	}
	policy := s.Policy
	policy.Windows = nil
	policy.MaxReplacements = 0
	verdicts := expiry.Decide([]expiry.ClusterMachines{current}, policy, snapshot.Time)
	var fresh batch
	for _, old := range confirmed {
		i := slices.IndexFunc(verdicts, func(v expiry.Verdict) bool {
			return v.Machine == old.Machine && v.UID == old.UID
		})
		if i < 0 { // Someone else has replaced it.
			continue
		}
		v := verdicts[i]
		if !v.Selected() {
			return nil, plan.Refuse("", "%s: %s", v.Machine, v.Reason)
		}
		fresh = append(fresh, v)
		if v.Action != old.Action || v.Method != old.Method || v.Batch != fresh[0].Batch {
			return nil, plan.Refuse("Run the command again.",
				"%s can no longer go in the way that was confirmed", v.Machine)
		}
	}
	return fresh, nil
}

// confirm asks once, for the whole series.
func (s *series) confirm(ctx context.Context, batches []batch) (bool, error) {
	if len(batches) == 0 {
		return true, nil
	}
	p := &operation.Proposal{Target: s.report.Target, Summary: "roll " + summarize(s.report.Machines).String()}
	for _, b := range batches {
		first := b[0]
		planned := s.clusterOf(first).plans[b.key()]
		heading := plan.Step{Action: plan.Action(first.Action), Subject: first.Machine, Title: s.headline(b, planned)}
		p.Steps = append(p.Steps, heading)
		p.Destructive = p.Destructive || first.Action == expiry.Replace
		if s.Yes { // Each batch shows its steps as it begins.
			continue
		}
		for _, step := range planned.proposal.Steps {
			step.Title = "- " + step.Title
			p.Steps = append(p.Steps, step)
		}
		for _, note := range planned.proposal.Notes {
			p.Notes = appendNew(p.Notes, note)
		}
	}
	if s.Yes {
		s.root.Prompter.ShowProposal(p)
	}
	return operation.Ask(ctx, s.root.Prompter, p, s.Yes)
}

func (s *series) headline(b batch, planned *batchPlan) string {
	first := b[0]
	how := "new before old"
	switch first.Method {
	case expiry.Swap:
		how = "with " + planned.spare
	case expiry.DeleteFirst:
		how = "old before new"
	}
	title := fmt.Sprintf("Replace %s of %s, %s (%s)", b, first.Group, how, first.Reason)
	if first.Action == expiry.Renew {
		title = fmt.Sprintf("Renew the certificates of %s in place, restarting one node at a time", b)
	}
	if s.report.Target.Name == "" && first.Cluster != "" {
		title = first.Namespace + "/" + first.Cluster + ": " + title
	}
	return title
}
