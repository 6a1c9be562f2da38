package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/live"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	expiry "github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// batchPlan is a batch as its own planner and preflight checks see it before the confirmation.
type batchPlan struct {
	proposal *operation.Proposal
	// spare and leaver are the inventory's names for the hosts that join and leave. The run takes no other spare.
	spare, leaver string
}

// key is the same for the same work, whatever its number in the series.
func (b batch) key() string { return fmt.Sprint(b[0].Action, " ", b[0].Method, b.names()) }

func (s *series) reportPlan(state *clusterState, batch int, proposal *operation.Proposal) {
	planned := Plan{Batch: batch, Namespace: state.Target.Namespace, Cluster: state.Target.Name, Proposal: proposal}
	s.report.Plans = append(s.report.Plans, planned)
}

func (s *series) reportPlans(batches []batch) {
	for _, b := range batches {
		state := s.clusterOf(b[0])
		planned := state.plans[b.key()]
		if planned != nil { // There is none for another day.
			s.reportPlan(state, b[0].Batch, planned.proposal)
		}
	}
}

// preview plans the batches that have no plan yet, and changes nothing. It reports whether all passed their checks.
// Otherwise the verdicts must be made again.
func (s *series) preview(ctx context.Context, verdicts []expiry.Verdict) bool {
	byCluster := map[clusterKey][]batch{}
	for _, b := range batchesOf(verdicts) {
		byCluster[keyOf(b[0])] = append(byCluster[keyOf(b[0])], b)
	}
	var refused atomic.Bool
	_ = inParallel(s.clusters, func(state *clusterState) error {
		batches := byCluster[state.key()]
		unplanned := slices.ContainsFunc(batches, func(b batch) bool { return state.plans[b.key()] == nil })
		if unplanned && !s.previewCluster(ctx, state, batches) {
			refused.Store(true)
		}
		return nil
	})
	s.batchRefused = s.batchRefused || refused.Load()
	return !refused.Load()
}

// previewCluster reports whether every batch passed.
func (s *series) previewCluster(ctx context.Context, state *clusterState, batches []batch) bool {
	c, release := s.connect(state)
	defer release()
	if state.object != nil { // Its health is known, and only its pods are still to be read.
		c.Observe(ctx, operation.View{ConnectOnly: true})
	}
	if state.object == nil || state.plans == nil { // Which spare a swap gets depends on the swaps before it.
		state.plans = map[string]*batchPlan{}
	}
	var earlier []*batchPlan
	refusals := map[expiry.Attempt]string{}
	for _, b := range batches {
		key := b.key()
		if state.plans[key] == nil {
			planned, err := s.previewBatch(ctx, c, state, b, earlier)
			if err != nil {
				maps.Copy(refusals, refusalsOf(b, err))
				continue
			}
			state.plans[key] = planned
		}
		earlier = append(earlier, state.plans[key])
	}
	passed := len(refusals) == 0
	maps.Copy(refusals, state.Refused)
	state.Refused = refusals
	return passed
}

// refusalsOf gives the reason, with what to do about it, to the machines that the error is about.
func refusalsOf(b batch, err error) map[expiry.Attempt]string {
	sentences := []string{err.Error() + "."}
	refusal, ok := errors.AsType[*health.Refusal](err)
	if ok {
		for _, finding := range refusal.Findings {
			sentences = append(sentences, finding.Hint)
		}
		sentences = append(sentences, refusal.Hint)
	}
	reason := strings.Join(strings.Fields(strings.Join(slices.Compact(sentences), " ")), " ")
	pods, ok := errors.AsType[*inspect.PodsRefusal](err)
	if ok {
		return map[expiry.Attempt]string{{Action: expiry.Replace, Machine: pods.Machine}: reason}
	}
	reasons := map[expiry.Attempt]string{}
	for _, m := range b {
		reasons[expiry.Attempt{Action: m.Action, Machine: m.Machine}] = reason
	}
	return reasons
}

func (s *series) previewBatch(
	ctx context.Context, c *live.Cluster, state *clusterState, b batch, earlier []*batchPlan,
) (*batchPlan, error) {
	snapshot := state.snapshot
	spare, reused := "", ""
	if b[0].Method == expiry.Swap {
		spare, reused = nextSpare(snapshot, earlier)
		if spare == "" {
			return nil, &health.Refusal{Reason: "the swaps before this one use up the inventory's spare hosts"}
		}
	}
	if spare != "" && len(earlier) > 0 && len(state.Blockers) > 0 {
		return swapAfterRepair(snapshot, b[0].Machine, cmp.Or(reused, spare)), nil
	}
	op, err := s.decideBatch(ctx, c, state, snapshot, b, spare)
	if errors.As(err, new(plan.NothingToDo)) {
		nothing := &operation.Proposal{Target: snapshot.Target, Summary: err.Error(), Steps: []plan.Step{}}
		return &batchPlan{proposal: nothing}, nil
	}
	if err != nil {
		return nil, err
	}
	proposal, err := operation.Propose(op, snapshot, c.Hints())
	if err != nil {
		return nil, err
	}
	if len(earlier) > 0 { // The table of nodes would show those that have gone by then.
		proposal.Nodes = nil
	}
	planned := &batchPlan{proposal: proposal, spare: spare}
	if spare != "" {
		planned.leaver = op.Spec.Scope().Leaving[0].Host
	}
	if reused != "" {
		planned.spare = reused
		joinInstead(proposal, op.Spec.Scope(), reused)
	}
	return planned, nil
}

// swapAfterRepair stands for a swap that no planner accepts until an earlier one has replaced an unhealthy node.
func swapAfterRepair(s *cluster.Snapshot, node, spare string) *batchPlan {
	planned := &batchPlan{spare: spare, proposal: &operation.Proposal{
		Target:  s.Target,
		Summary: fmt.Sprintf("replace %s with %s", node, spare),
		Steps:   []plan.Step{},
		Notes:   []string{"The swap of " + node + " is planned and checked once the control plane is healthy again."},
	}}
	host := s.Host(node)
	if host != nil {
		planned.leaver = host.InventoryName
	}
	return planned
}

// nextSpare returns the first spare host that no earlier swap takes. When there is none, a host that an earlier
// swap frees is reused. That one still is a node, so a spare that is taken stands in for it in the plan.
func nextSpare(s *cluster.Snapshot, earlier []*batchPlan) (spare, reused string) {
	var spares, freed []string
	for _, host := range s.Hosts {
		if !host.ControlPlaneGroup || !host.SSH.OK() {
			continue
		}
		if s.Node(host.Name) == nil && !host.Joined {
			spares = append(spares, host.InventoryName)
		} else if slices.ContainsFunc(earlier, func(p *batchPlan) bool { return p.leaver == host.InventoryName }) {
			freed = append(freed, host.InventoryName)
		}
	}
	if len(spares) == 0 {
		return "", ""
	}
	slices.Sort(spares)
	slices.Sort(freed)
	for _, name := range slices.Concat(spares, freed) {
		switch {
		case slices.ContainsFunc(earlier, func(p *batchPlan) bool { return p.spare == name }):
		case slices.Contains(spares, name):
			return name, ""
		default:
			return spares[0], name
		}
	}
	return "", ""
}

// joinInstead puts the host that will really join in the place of its stand-in.
func joinInstead(proposal *operation.Proposal, scope plan.Scope, host string) {
	standIn := scope.Joining[0].Name
	proposal.Summary = fmt.Sprintf("replace %s with %s", scope.Leaving[0].Name, host)
	proposal.Notes = append(proposal.Notes, host+" is a spare only after an earlier swap, and is checked then.")
	// What a host has to move away or pull is found by those checks.
	proposal.Steps = slices.DeleteFunc(proposal.Steps, func(step plan.Step) bool {
		return step.Action == plan.MoveStaleFiles || step.Action == plan.PullImages
	})
	for i := range proposal.Steps {
		step := &proposal.Steps[i]
		if step.Target != nil && step.Target.Name == standIn {
			step.Title = strings.Replace(step.Title, standIn, host, 1)
			step.Subject = strings.Replace(step.Subject, standIn, host, 1)
		}
	}
}

// withOnlySpare returns the Snapshot as if the inventory had no other spare host.
func withOnlySpare(s *cluster.Snapshot, spare string) *cluster.Snapshot {
	narrowed := *s
	narrowed.Hosts = slices.Clone(s.Hosts)
	for i, host := range narrowed.Hosts {
		if host.InventoryName != spare && s.Node(host.Name) == nil {
			narrowed.Hosts[i].ControlPlaneGroup = false
		}
	}
	return &narrowed
}
