// Package etcdmaint plans the commands of cp-etcd. They keep no record, and their gates are narrow,
// since they are run on unhealthy clusters.
package etcdmaint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// RepairSpec is a repair whose steps are fixed when it is confirmed.
type RepairSpec struct {
	Steps []plan.Step
	// Removing is the member that it removes, if any.
	Removing []plan.Target
	// ComparesData is true if its gate needs the members' hashes.
	ComparesData bool
}

// Kind implements [plan.Spec].
func (*RepairSpec) Kind() plan.Kind { return "RepairEtcd" }

// Scope implements [plan.Spec]. A load balancer that is down must not slow a repair of etcd.
func (s *RepairSpec) Scope() plan.Scope {
	return plan.Scope{Targets: plan.Targets{Leaving: s.Removing}, IgnoresBalancer: true, NeedsHashes: s.ComparesData}
}

// Planner implements [plan.Spec].
func (s *RepairSpec) Planner(state *plan.State) plan.Planner { return repairPlanner{etcd{state}, s} }

type repairPlanner struct {
	etcd
	spec *RepairSpec
}

func (p repairPlanner) Remaining() ([]plan.Step, error) {
	// A removal whose reply was lost shows in the member list.
	return slices.DeleteFunc(p.NotDone(p.spec.Steps), func(step plan.Step) bool {
		return step.Has(plan.RemovesMember) && p.gateHasQuorum() == nil && p.MemberOf(*step.Target) == nil
	}), nil
}

func (p repairPlanner) Gate(step plan.Step) error {
	if step.Action == plan.SaveSnapshot {
		return nil
	}
	err := p.checkSameQuorum()
	switch {
	case err != nil:
		return err
	case step.Has(plan.RemovesMember):
		return cmp.Or(p.gateMemberIsDead(*step.Target), p.GateQuorum(step))
	case step.Has(plan.MovesLeader):
		return p.gateTransferee(*step.Target)
	case step.Action == plan.Disarm:
		return cmp.Or(p.gateCorruption(), p.gateQuota())
	}
	return p.CheckEffects(step)
}

func (repairPlanner) Rollback() []plan.Step { return nil }

func (repairPlanner) Incomplete() string { return "" }

// etcd is what this package's decisions and planners share.
type etcd struct{ *plan.State }

// decide starts on an operation that needs a quorum.
func decide(s *cluster.Snapshot, hints health.Options) (etcd, error) {
	e := etcd{plan.NewState(&plan.Operation{}, s, hints)}
	return e, e.gateHasQuorum()
}

// finish completes the operation, and refuses it at once if any of the steps would be refused.
func (e etcd) finish(summary string, spec plan.Spec, steps []plan.Step) (*plan.Operation, error) {
	e.Op.Summary = summary
	e.Op.Spec = spec
	e.Op.EtcdCluster = e.Members.Views[0].ClusterID
	for _, step := range steps {
		err := spec.Planner(e.State).Gate(step)
		if err != nil {
			return nil, err
		}
	}
	return e.Op, nil
}

func (e etcd) gateHasQuorum() error {
	voters, healthy := e.Members.Voters()
	if voters > 0 && healthy >= cluster.Majority(voters) {
		return nil
	}
	reason := "cannot confirm that etcd has quorum"
	if voters > 0 {
		reason += fmt.Sprintf(" (%d of %d voters are healthy)", healthy, voters)
	}
	return &health.Refusal{Reason: reason, Findings: e.Report.Blockers()}
}

func (e etcd) checkSameQuorum() error {
	err := e.gateHasQuorum()
	if err == nil && e.EtcdRestored() {
		return plan.Refuse("", "etcd is not the cluster that was confirmed")
	}
	return err
}

// find takes a member's ID, or its host's or its own name if that is unambiguous.
func (e etcd) find(name string) (*cluster.MemberStatus, error) {
	var matches, all []string
	var found *cluster.MemberStatus
	for i, member := range e.Members.Members {
		if member.ID.String() == strings.TrimLeft(strings.ToLower(name), "0") {
			return &e.Members.Members[i], nil
		}
		all = append(all, fmt.Sprintf("%s (%s)", member.ID, member.DisplayName()))
		if name != "" && (member.Host == name || member.Name == name) {
			found = &e.Members.Members[i]
			matches = append(matches, member.ID.String())
		}
	}
	switch len(matches) {
	case 0:
		return nil, plan.Refuse("Name one of: "+strings.Join(all, ", "), "etcd has no member %q", name)
	case 1:
		return found, nil
	}
	return nil, plan.Refuse("Name one by its ID: "+strings.Join(matches, ", "),
		"%d members go by %q", len(matches), name)
}

// MoveLeader transfers leadership to the named member, or with no name to the newest.
func MoveLeader(s *cluster.Snapshot, to string, hints health.Options) (*plan.Operation, error) {
	e, err := decide(s, hints)
	if err != nil {
		return nil, err
	}
	leader := e.Members.Leader()
	if leader == nil {
		return nil, plan.Refuse("Try again in some seconds.", "etcd's leader cannot be reached")
	}
	transferee := plan.Transferee(s, []plan.Target{plan.BindMember(*leader)})
	if to != "" {
		transferee, err = e.find(to)
	}
	switch {
	case err != nil:
		return nil, err
	case transferee == nil:
		return nil, plan.Refuse("", "%s is the only healthy voter", leader.DisplayName())
	case transferee.ID == leader.ID:
		return nil, plan.NothingToDo(leader.DisplayName() + " already leads")
	}
	if len(plan.PausedForLeaderMove(s)) == 0 {
		e.Op.AddNote("etcd drops a write that is on its way to the leader at that instant. " +
			"With --ssh the apiservers are paused to prevent that.")
	}
	summary := fmt.Sprintf("move etcd's leadership from %s to %s", leader.DisplayName(), transferee.DisplayName())
	steps := []plan.Step{plan.Do(plan.MoveLeaderTo, plan.BindMember(*transferee), "Make %s the leader")}
	return e.finish(summary, &RepairSpec{Steps: steps}, steps)
}

func (e etcd) gateTransferee(t plan.Target) error {
	member := e.MemberOf(t)
	if member == nil || !member.IsHealthyVoter() {
		return plan.Refuse("Choose another.", "%s is not a healthy voter", t.Name)
	}
	return nil
}

// Save copies one member's database. It needs no quorum, since a cluster that has none needs a snapshot most.
func Save(s *cluster.Snapshot, from string, hints health.Options) (*plan.Operation, error) {
	e := etcd{plan.NewState(&plan.Operation{Summary: "save a snapshot of etcd"}, s, hints)}
	if from == "" && e.Members.Split() {
		return nil, &health.Refusal{
			Reason:   "the members hold different data",
			Hint:     "Choose whose to save, with --from HOST.",
			Findings: e.Report.Blockers(),
		}
	}
	source := plan.SnapshotSource(s, from)
	if source == nil {
		reason := strings.TrimSuffix("no voting etcd member answers at "+from, " at ")
		return nil, &health.Refusal{Reason: reason, Findings: e.Report.Blockers()}
	}
	if !source.Quorum.OK() {
		warning := source.Name() + " is in no quorum, so its data may lack the latest writes."
		e.Op.AddNote(warning)
		e.Op.NextSteps = []string{warning}
	}
	e.noteSnapshotPod(source)
	save := plan.Do(plan.SaveSnapshot, plan.Target{Name: source.Name()}, "Save the database of %s")
	e.Op.Spec = &RepairSpec{Steps: []plan.Step{save}}
	return e.Op, nil
}

func (e etcd) noteSnapshotPod(source *cluster.Endpoint) {
	if source != nil && source.Route.Kind == cluster.RouteExec {
		e.Op.AddNote("With a kubeconfig alone, " +
			"the snapshot comes through a short-lived pod in kube-system, beside etcd's own.")
	}
}
