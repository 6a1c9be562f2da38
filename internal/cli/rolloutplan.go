package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/ui"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// holding is one of the clusters that a rollout covers.
type holding struct {
	rollout.Estate
	// cluster is nil for an inventory's.
	cluster    *capi.Cluster
	unfinished *journal.Record
	judged     bool
}

// clusterKey tells which holding a verdict belongs to.
type clusterKey struct{ namespace, name string }

func (h *holding) key() clusterKey { return clusterKey{h.Target.Namespace, h.Target.Name} }

func keyOf(v *rollout.Verdict) clusterKey { return clusterKey{v.Namespace, v.Cluster} }

// within returns a session on the holding's cluster, and what ends it.
func (r *roller) within(h *holding) (*session, func()) {
	if h.cluster == nil {
		return r.root, func() {}
	}
	s := r.root.on(h.cluster)
	s.Groups = true
	return s, s.Close
}

func (r *roller) inventoryAge() string {
	if r.root.Fleet == nil {
		return ""
	}
	return r.root.Fleet.Inventory.Vars.Get(rollout.MaxAgeAnnotation)
}

// survey reads the machines, and the API server's clock.
func (r *roller) survey(ctx context.Context) ([]*holding, time.Time, error) {
	s := r.root
	if s.Fleet != nil {
		return r.surveyHosts(ctx)
	}
	management, err := s.management(ctx)
	if err = cmp.Or(err, s.findNamed(ctx)); err != nil {
		return nil, time.Time{}, err
	}
	namespace, found := s.namespace, []capi.Holding{{Cluster: s.Cluster}}
	if r.all {
		namespace = ""
	}
	if s.Cluster != nil {
		found[0].Groups, err = s.Cluster.Groups(ctx)
	} else {
		found, err = management.Survey(ctx, namespace, r.selector)
	}
	if err != nil {
		return nil, time.Time{}, err
	}
	records, err := journal.Records(ctx, s.home, namespace)
	holdings := make([]*holding, len(found))
	for i, f := range found {
		target := cluster.Target{Name: f.Name, Namespace: f.Namespace, Context: s.Target.Context}
		holdings[i] = &holding{Estate: rollout.Estate{Target: target, Groups: f.Groups}, cluster: f.Cluster, unfinished: records[journal.Beside(s.home, f.Namespace, f.Owner()).Key()]}
	}
	return holdings, s.home.Now(), err
}

func (r *roller) surveyHosts(ctx context.Context) ([]*holding, time.Time, error) {
	s := r.root
	snapshot := s.Observe(ctx)
	h := &holding{Estate: rollout.EstateOf(snapshot, r.inventoryAge(), s.options()), judged: true}
	if len(snapshot.Nodes) == 0 {
		return nil, time.Time{}, &health.Refusal{Reason: "no control-plane node can be seen", Findings: h.Faults}
	}
	if snapshot.Operation != nil { // With the API down there is none, and certificates can still be renewed.
		records, err := journal.Records(ctx, s.home, metav1.NamespaceSystem)
		if h.unfinished = records[s.Journal().Key()]; err != nil {
			return nil, time.Time{}, err
		}
	}
	r.report.Target = snapshot.Target
	return []*holding{h}, snapshot.Time, nil
}

func estates(holdings []*holding) []rollout.Estate {
	all := make([]rollout.Estate, len(holdings))
	for i, h := range holdings {
		all[i] = h.Estate
	}
	return all
}

// decide asks only those clusters for their health that have a machine to replace. One that turns
// out to be sick leaves its share of the run's limit to the others.
func (r *roller) decide(ctx context.Context, holdings []*holding, now time.Time) []rollout.Verdict {
	for {
		verdicts, due := rollout.Decide(estates(holdings), r.policy, now), map[clusterKey]bool{}
		for _, v := range verdicts {
			// A named machine that could not go while sound may go if it is sick.
			if v.Goes() || v.Action == rollout.Skip && !r.expired {
				due[keyOf(&v)] = true
			}
		}
		unjudged := slices.DeleteFunc(slices.Clone(holdings), func(h *holding) bool { return h.judged || !due[h.key()] })
		if len(unjudged) == 0 || r.asOf != "" || ctx.Err() != nil { // Today's health says nothing of another day.
			return verdicts
		}
		var checks errgroup.Group
		checks.SetLimit(clustersAtOnce)
		for _, h := range unjudged {
			checks.Go(func() error {
				s, end := r.within(h)
				defer end()
				s.Groups = false
				h.Faults, h.judged = rollout.EstateOf(s.Observe(ctx), "", s.options()).Faults, true
				return nil
			})
		}
		_ = checks.Wait()
	}
}

// requireNamed refuses a name that means no machine, or several. One that this run has just finished replacing is gone by right.
func (r *roller) requireNamed(verdicts []rollout.Verdict) error {
	for _, name := range r.policy.Nodes {
		var owners []string
		for _, v := range verdicts {
			if v.Machine == name || v.Node == name {
				owners = append(owners, v.Namespace+"/"+v.Cluster)
			}
		}
		if len(owners) > 1 {
			return usagef("%q is a node of %s; name the Cluster", name, strings.Join(owners, " and "))
		}
		if len(owners) == 0 && len(r.report.Operations) == 0 {
			return usagef("no machine or node is named %q. To list them: %s", name, r.root.options().Spell("rollout", "--expired", "--max-age", "365d", "--dry-run"))
		}
	}
	return nil
}

// confirm asks once, for the whole run.
func (r *roller) confirm(ctx context.Context, batches [][]*ui.MachineRow) (bool, error) {
	proposal := &ui.Proposal{Target: r.report.Target, Summary: "roll " + r.report.Summary.String(), Destructive: batches[len(batches)-1][0].Action == rollout.Replace}
	for _, batch := range batches {
		first := batch[0]
		how := map[rollout.Method]string{
			"": "in place, restarting one node at a time", rollout.Swap: "with a spare host", rollout.DeleteFirst: "old before new",
			rollout.Surge: "new before old", rollout.RolloutAfter: "new before old",
		}[first.Method]
		title := fmt.Sprintf("Replace %s of %s, %s (%s)", machineNames(batch), first.Group, how, first.Reason)
		if first.Action == rollout.Renew {
			title = fmt.Sprintf("Renew the certificates of %s %s", machineNames(batch), how)
		}
		if r.report.Target.Name == "" && first.Cluster != "" {
			title = first.Namespace + "/" + first.Cluster + ": " + title
		}
		proposal.Steps = append(proposal.Steps, plan.Step{Action: plan.Action(first.Action), Subject: first.Machine, Title: title})
	}
	switch {
	case r.yes:
		r.ShowProposal(proposal)
		return true, nil
	case !r.Interactive():
		return false, &health.Refusal{Reason: "there is no terminal on which to confirm this", Hint: "Add --yes to go ahead."}
	}
	return r.Confirm(ctx, proposal)
}

// intent decides on a batch again, from a fresh Snapshot, and refuses unless the verdicts are as they were confirmed.
func (r *roller) intent(ctx context.Context, op *operation, s *cluster.Snapshot, batch []*ui.MachineRow) (*plan.Intent, string, error) {
	if err := op.releaseHooks(ctx, s); err != nil {
		return nil, "", err
	}
	policy := r.policy
	policy.Windows, policy.MaxReplacements = nil, 0
	estate := rollout.EstateOf(s, r.inventoryAge(), op.options())
	if s.Groups == nil && len(s.Hosts) == 0 {
		return nil, "", &health.Refusal{Reason: "its Machines cannot be read", Findings: estate.Faults}
	}
	verdicts := rollout.Decide([]rollout.Estate{estate}, policy, s.Time)
	var (
		fresh []rollout.Verdict
		names []string
	)
	for _, m := range batch {
		switch at := slices.IndexFunc(verdicts, func(v rollout.Verdict) bool { return v.Machine == m.Machine && v.UID == m.UID }); {
		case at < 0: // Someone else has replaced it.
		case !verdicts[at].Goes():
			return nil, "", &health.Refusal{Reason: m.Machine + ": " + verdicts[at].Reason}
		case verdicts[at].Action != m.Action || verdicts[at].Method != m.Method || len(fresh) > 0 && verdicts[at].Batch != fresh[0].Batch:
			return nil, "", &health.Refusal{Reason: m.Machine + " can no longer go in the way that was confirmed", Hint: "Run the command again."}
		default:
			fresh, names = append(fresh, verdicts[at]), append(names, m.Machine)
		}
	}
	switch {
	case len(fresh) == 0:
		return nil, "it is gone already", nil
	case fresh[0].Action == rollout.Renew:
		intent, err := op.renewalIntent(ctx, s, names, policy)
		return intent, "", err
	case fresh[0].Method == rollout.Swap:
		decision, err := scale.Decide(s, scale.Request{Replicas: len(s.Nodes), Remove: names, AllowEven: true}, op.options())
		if err != nil {
			return nil, "", err
		}
		return r.hosts.nodesIntent(ctx, op, s, decision)
	case fresh[0].ControlPlane:
		return plan.ReplaceMachinesIntent(s, fresh), "", nil
	}
	return plan.ReplaceWorkersIntent(s, fresh), "", nil
}
