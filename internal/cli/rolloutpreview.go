package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// batchPlan is a batch as its own planner and preflight checks see it before the confirmation.
type batchPlan struct {
	proposal *ui.Proposal
	// spare and leaver are the inventory's names for the hosts of a swap. The run takes no other spare.
	spare, leaver string
}

// batchKey is the same for the same work, whatever its number in the run.
func batchKey(batch []*ui.MachineRow) string {
	words := []string{string(batch[0].Action), string(batch[0].Method)}
	for _, m := range batch {
		words = append(words, m.Machine)
	}
	return strings.Join(words, " ")
}

func (h *holding) planOf(batch int, proposal *ui.Proposal) ui.RolloutPlan {
	return ui.RolloutPlan{Batch: batch, Namespace: h.Target.Namespace, Cluster: h.Target.Name, Proposal: proposal}
}

// preview plans the batches that have no plan yet, and changes nothing. It reports whether one was refused,
// in which case the verdicts must be made again.
func (r *roller) preview(ctx context.Context, holdings []*holding, verdicts []rollout.Verdict) bool {
	rows := make([]ui.MachineRow, len(verdicts))
	for i, v := range verdicts {
		rows[i].Verdict = v
	}
	byCluster := map[clusterKey][][]*ui.MachineRow{}
	for _, batch := range batchesOf(rows) {
		key := keyOf(&batch[0].Verdict)
		byCluster[key] = append(byCluster[key], batch)
	}
	var refused atomic.Bool
	var clusters errgroup.Group
	clusters.SetLimit(clustersAtOnce)
	for _, h := range holdings {
		batches := byCluster[h.key()]
		if !slices.ContainsFunc(batches, func(batch []*ui.MachineRow) bool { return h.plans[batchKey(batch)] == nil }) {
			continue
		}
		clusters.Go(func() error {
			if !r.previewCluster(ctx, h, batches) {
				refused.Store(true)
			}
			return nil
		})
	}
	_ = clusters.Wait()
	r.refused = r.refused || refused.Load()
	return refused.Load()
}

// previewCluster reports whether every batch passed.
func (r *roller) previewCluster(ctx context.Context, h *holding, batches [][]*ui.MachineRow) bool {
	s, end := r.within(h)
	defer end()
	if h.cluster != nil { // Its health is known, and only its pods are still to be read.
		s.ConnectOnly = true
		s.Observe(ctx)
		s.ConnectOnly = false
	}
	if h.cluster == nil || h.plans == nil { // Which spare a swap gets depends on the swaps before it.
		h.plans = map[string]*batchPlan{}
	}
	op := r.operation(s)
	var earlier []*batchPlan
	refusals := map[rollout.Attempt]string{}
	for _, batch := range batches {
		key := batchKey(batch)
		if h.plans[key] == nil {
			planned, err := r.previewBatch(ctx, op, h, batch, earlier)
			if err != nil {
				maps.Copy(refusals, refusalsOf(batch, err))
				continue
			}
			h.plans[key] = planned
		}
		earlier = append(earlier, h.plans[key])
	}
	passed := len(refusals) == 0
	maps.Copy(refusals, h.Refused)
	h.Refused = refusals
	return passed
}

// refusalsOf gives the reason, with what to do about it, to the machines that the error is about.
func refusalsOf(batch []*ui.MachineRow, err error) map[rollout.Attempt]string {
	sentences := []string{err.Error() + "."}
	if refusal, ok := errors.AsType[*health.Refusal](err); ok {
		for _, finding := range refusal.Findings {
			sentences = append(sentences, finding.Hint)
		}
		sentences = append(sentences, refusal.Hint)
	}
	reason := strings.Join(strings.Fields(strings.Join(slices.Compact(sentences), " ")), " ")
	if pods, ok := errors.AsType[*action.PodsRefusal](err); ok {
		return map[rollout.Attempt]string{{Action: rollout.Replace, Machine: pods.Machine}: reason}
	}
	reasons := map[rollout.Attempt]string{}
	for _, m := range batch {
		reasons[rollout.Attempt{Action: m.Action, Machine: m.Machine}] = reason
	}
	return reasons
}

func (r *roller) previewBatch(
	ctx context.Context, op *operation, h *holding, batch []*ui.MachineRow, earlier []*batchPlan,
) (*batchPlan, error) {
	s := h.snapshot
	spare, reused := "", ""
	if batch[0].Method == rollout.Swap {
		spare, reused = nextSpare(s, earlier)
		if spare == "" {
			return nil, &health.Refusal{Reason: "the swaps before this one use up the inventory's spare hosts"}
		}
	}
	if spare != "" && len(earlier) > 0 && len(h.Blockers) > 0 {
		return swapAfterRepair(s, batch[0].Machine, cmp.Or(reused, spare)), nil
	}
	intent, why, err := r.intent(ctx, op, h, s, batch, spare)
	if err != nil {
		return nil, err
	}
	if intent == nil {
		return &batchPlan{proposal: &ui.Proposal{Target: s.Target, Summary: why, Steps: []plan.Step{}}}, nil
	}
	proposal, err := op.propose(&journal.Record{Intent: *intent}, s, false)
	if err != nil {
		return nil, err
	}
	if len(earlier) > 0 { // The table of nodes would show those that have gone by then.
		proposal.Nodes = nil
	}
	planned := &batchPlan{proposal: proposal, spare: spare}
	if spare != "" {
		planned.leaver = intent.Leaving[0].Host
	}
	if reused != "" {
		planned.spare = reused
		joinInstead(proposal, intent, reused)
	}
	return planned, nil
}

// swapAfterRepair stands for a swap that no planner accepts until an earlier one has replaced a sick node.
func swapAfterRepair(s *cluster.Snapshot, node, spare string) *batchPlan {
	planned := &batchPlan{spare: spare, proposal: &ui.Proposal{
		Target:  s.Target,
		Summary: fmt.Sprintf("replace %s with %s", node, spare),
		Steps:   []plan.Step{},
		Notes:   []string{"The swap of " + node + " is planned and checked once the control plane is healthy again."},
	}}
	if host := s.Host(node); host != nil {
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
func joinInstead(proposal *ui.Proposal, intent *plan.Intent, host string) {
	standIn := intent.Joining[0].Name
	proposal.Summary = fmt.Sprintf("replace %s with %s", intent.Leaving[0].Name, host)
	proposal.Notes = append(proposal.Notes, host+" is a spare only after an earlier swap, and is checked then.")
	// What a host has to set aside or pull is found by those checks.
	proposal.Steps = slices.DeleteFunc(proposal.Steps, func(step plan.Step) bool {
		return step.Action == plan.SetAside || step.Action == plan.Pull
	})
	for i := range proposal.Steps {
		if step := &proposal.Steps[i]; step.On != nil && step.On.Name == standIn {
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
