package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// holding is one of the clusters that a rollout covers.
type holding struct {
	rollout.ClusterMachines
	// cluster is nil for an inventory's.
	cluster    *capi.Cluster
	unfinished *journal.Record
	// forbidden is true when we may not read its lock, and so may not change it.
	forbidden bool
	// snapshot is nil until its health has been checked.
	snapshot *cluster.Snapshot
	// plans go by [batchKey].
	plans map[string]*batchPlan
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
	if r.root.Hosts == nil {
		return ""
	}
	return r.root.Hosts.Inventory.Vars.Get(rollout.MaxAgeAnnotation)
}

// survey reads the machines, and the API server's clock.
func (r *roller) survey(ctx context.Context) ([]*holding, time.Time, error) {
	s := r.root
	if s.Hosts != nil {
		return r.surveyHosts(ctx)
	}
	management, err := s.management(ctx)
	if err = cmp.Or(err, s.findNamed(ctx)); err != nil {
		return nil, time.Time{}, err
	}
	namespace, found := s.Namespace, []capi.ClusterGroups{{Cluster: s.Cluster}}
	if r.all {
		namespace = ""
	}
	if s.Cluster != nil {
		found[0].Groups, err = s.Cluster.Groups(ctx)
	} else {
		found, err = management.ListGroups(ctx, namespace, r.selector)
	}
	if err != nil {
		return nil, time.Time{}, err
	}
	holdings := make([]*holding, len(found))
	for i, f := range found {
		target := cluster.Target{Name: f.Name, Namespace: f.Namespace, Context: s.Target.Context}
		holdings[i] = &holding{ClusterMachines: rollout.ClusterMachines{Target: target, Groups: f.Groups}, cluster: f.Cluster}
	}
	if err := r.readRecords(ctx, holdings, namespace); err != nil {
		return nil, time.Time{}, err
	}
	r.readNodeAges(ctx, holdings)
	return holdings, s.ContextAPI.Now(), nil
}

func (h *holding) journal() *journal.Store {
	return journal.Beside(h.cluster.API, h.cluster.Namespace, h.cluster.Owner())
}

// readRecords finds the unfinished operations in one list. The CronJob may list no Leases, so it gets each by name.
func (r *roller) readRecords(ctx context.Context, holdings []*holding, namespace string) error {
	records, err := journal.Records(ctx, r.root.ContextAPI, namespace)
	if !apierrors.IsForbidden(err) {
		for _, h := range holdings {
			h.unfinished = records[h.journal().Key()]
		}
		return err
	}
	var reads errgroup.Group
	reads.SetLimit(clustersAtOnce)
	for _, h := range holdings {
		reads.Go(func() (err error) {
			h.unfinished, err = h.journal().Record(ctx)
			if !apierrors.IsForbidden(err) {
				return err
			}
			h.forbidden = true
			grant := r.hints(h.Target.Namespace, h.Target.Name).CommandLine("rollout", "--print-rbac")
			for i := range h.Groups {
				h.Groups[i].Obstacle = cluster.Obstacle{Message: "this account has no rights on its Cluster; " + grant + " prints them"}
			}
			return nil
		})
	}
	return reads.Wait()
}

// readNodeAges keeps the ages right after clusterctl move, which makes every Machine object anew.
func (r *roller) readNodeAges(ctx context.Context, holdings []*holding) {
	failures := make([]error, len(holdings))
	var reads errgroup.Group
	reads.SetLimit(clustersAtOnce)
	for i, h := range holdings {
		if r.expired && rollout.HasPolicy([]rollout.ClusterMachines{h.ClusterMachines}, r.policy) {
			reads.Go(func() error {
				failures[i] = h.cluster.ReadNodeAges(ctx, h.Groups)
				return nil
			})
		}
	}
	_ = reads.Wait()
	for i, err := range failures {
		if err != nil {
			r.note("%sits Nodes cannot be read, so a Machine that was moved here may be older than it looks: %v",
				holdings[i].prefix(), err)
		}
	}
}

func (r *roller) surveyHosts(ctx context.Context) ([]*holding, time.Time, error) {
	s := r.root
	snapshot := s.Observe(ctx)
	h := &holding{ClusterMachines: rollout.MachinesOf(snapshot, r.inventoryAge(), s.options()), snapshot: snapshot}
	if len(snapshot.Nodes) == 0 {
		return nil, time.Time{}, &health.Refusal{Reason: "no control-plane node can be seen", Findings: h.Blockers}
	}
	if snapshot.Operation != nil { // With the API down there is none, and certificates can still be renewed.
		records, err := journal.Records(ctx, s.ContextAPI, metav1.NamespaceSystem)
		if h.unfinished = records[s.Journal().Key()]; err != nil {
			return nil, time.Time{}, err
		}
	}
	r.report.Target = snapshot.Target
	return []*holding{h}, snapshot.Time, nil
}

func estates(holdings []*holding) []rollout.ClusterMachines {
	all := make([]rollout.ClusterMachines, len(holdings))
	for i, h := range holdings {
		all[i] = h.ClusterMachines
	}
	return all
}

// decide asks only those clusters for their health that have a machine to replace, and then plans each batch.
// A cluster that turns out to be sick, or a machine that is refused, leaves its share of the run's limit to the others.
func (r *roller) decide(ctx context.Context, holdings []*holding, now time.Time) []rollout.Verdict {
	for {
		verdicts := rollout.Decide(estates(holdings), r.policy, now)
		if r.asOf != "" || ctx.Err() != nil { // Today's health says nothing of another day.
			return verdicts
		}
		if !r.checkHealth(ctx, holdings, verdicts) && !r.preview(ctx, holdings, verdicts) {
			return verdicts
		}
	}
}

// checkHealth reports whether there was a cluster left to check.
func (r *roller) checkHealth(ctx context.Context, holdings []*holding, verdicts []rollout.Verdict) bool {
	due := map[clusterKey]bool{}
	for _, v := range verdicts {
		// A named machine that could not go while sound may go if it is sick.
		if v.Selected() || v.Action == rollout.Skip && !r.expired {
			due[keyOf(&v)] = true
		}
	}
	checked := false
	var checks errgroup.Group
	checks.SetLimit(clustersAtOnce)
	for _, h := range holdings {
		if h.snapshot != nil || !due[h.key()] {
			continue
		}
		checked = true
		checks.Go(func() error {
			s, end := r.within(h)
			defer end()
			s.Groups = false // They have just been read.
			h.snapshot = s.Observe(ctx)
			h.snapshot.Groups = h.Groups
			h.Blockers = rollout.MachinesOf(h.snapshot, "", s.options()).Blockers
			return nil
		})
	}
	_ = checks.Wait()
	return checked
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
			return usagef("no machine or node is named %q. To list them: %s", name, r.root.options().CommandLine("rollout", "--expired", "--max-age", "365d", "--dry-run"))
		}
	}
	return nil
}

// confirm asks once, for the whole run.
func (r *roller) confirm(
	ctx context.Context, owners map[clusterKey]*holding, batches [][]*ui.MachineRow,
) (bool, error) {
	proposal := &ui.Proposal{Target: r.report.Target, Summary: "roll " + r.report.Summary.String()}
	for _, batch := range batches {
		first := batch[0]
		planned := owners[keyOf(&first.Verdict)].plans[batchKey(batch)]
		heading := plan.Step{Action: plan.Action(first.Action), Subject: first.Machine}
		heading.Title = r.headline(batch, planned)
		proposal.Steps = append(proposal.Steps, heading)
		proposal.Destructive = proposal.Destructive || first.Action == rollout.Replace
		if r.yes { // Each batch shows its steps as it begins.
			continue
		}
		for _, step := range planned.proposal.Steps {
			step.Title = "- " + step.Title
			proposal.Steps = append(proposal.Steps, step)
		}
		for _, note := range planned.proposal.Notes {
			if !slices.Contains(proposal.Notes, note) {
				proposal.Notes = append(proposal.Notes, note)
			}
		}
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

func (r *roller) headline(batch []*ui.MachineRow, planned *batchPlan) string {
	first := batch[0]
	how := "new before old"
	switch first.Method {
	case rollout.Swap:
		how = "with " + planned.spare
	case rollout.DeleteFirst:
		how = "old before new"
	}
	title := fmt.Sprintf("Replace %s of %s, %s (%s)", machineNames(batch), first.Group, how, first.Reason)
	if first.Action == rollout.Renew {
		title = fmt.Sprintf("Renew the certificates of %s in place, restarting one node at a time", machineNames(batch))
	}
	if r.report.Target.Name == "" && first.Cluster != "" {
		title = first.Namespace + "/" + first.Cluster + ": " + title
	}
	return title
}

// intent decides on a batch again, from a fresh Snapshot, and refuses unless the verdicts are as they were confirmed.
// A swap takes no other host than spare. It changes nothing.
func (r *roller) intent(
	ctx context.Context, op *operation, h *holding, s *cluster.Snapshot, batch []*ui.MachineRow, spare string,
) (*plan.Intent, string, error) {
	policy := r.policy
	policy.Windows, policy.MaxReplacements = nil, 0
	estate := rollout.MachinesOf(s, r.inventoryAge(), op.options())
	estate.Refused = h.Refused
	if s.Groups == nil && len(s.Hosts) == 0 {
		return nil, "", &health.Refusal{Reason: "its Machines cannot be read", Findings: estate.Blockers}
	}
	verdicts := rollout.Decide([]rollout.ClusterMachines{estate}, policy, s.Time)
	var (
		fresh []rollout.Verdict
		names []string
	)
	for _, m := range batch {
		switch at := slices.IndexFunc(verdicts, func(v rollout.Verdict) bool { return v.Machine == m.Machine && v.UID == m.UID }); {
		case at < 0: // Someone else has replaced it.
		case !verdicts[at].Selected():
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
		request := scale.Request{Replicas: len(s.Nodes), Remove: names, AllowEven: true}
		decision, err := scale.Decide(withOnlySpare(s, spare), request, op.options())
		if err != nil {
			return nil, "", err
		}
		return r.hosts.nodesIntent(ctx, op, s, decision)
	}
	intentFor := plan.ReplaceWorkersIntent
	if fresh[0].ControlPlane {
		intentFor = plan.ReplaceMachinesIntent
	}
	intent := intentFor(s, fresh)
	return intent, "", op.world.PlanHandovers(ctx, intent, s)
}
