package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// RepairEtcd is a short job on etcd. Its gates are narrow, since it is run on sick clusters.
const RepairEtcd Kind = "RepairEtcd"

// errands returns the fixed steps that have yet to succeed.
func (b base) errands() []Step {
	return slices.DeleteFunc(slices.Clone(b.Errands), func(s Step) bool { return b.done(s.Action, s.Subject) })
}

// Repairs makes the intents of cp-etcd. Each returns a nil intent, and why, when there is nothing to do.
type Repairs struct{ base }

// RepairsFor prepares to decide on one Snapshot.
func RepairsFor(s *cluster.Snapshot, options health.Options) Repairs {
	return Repairs{newBase(&Intent{Kind: RepairEtcd}, s, options)}
}

// gated completes the intent, and refuses it at once if any of its steps would be refused.
func (r Repairs) gated(summary string, steps ...Step) (*Intent, string, error) {
	r.Summary, r.Errands, r.EtcdCluster = summary, steps, r.members.Views[0].ClusterID
	for _, step := range steps {
		if err := etcdRepair(r).Gate(step); err != nil {
			return nil, "", err
		}
	}
	return r.Intent, "", nil
}

func (b base) requireQuorum() error {
	if voters, live := b.members.Voters(); voters > 0 && live >= cluster.Majority(voters) {
		return nil
	}
	return &health.Refusal{Reason: "etcd has no one quorum that can be seen, so nothing may be changed", Findings: b.report.Blockers()}
}

func memberTarget(seat cluster.MemberStatus) Target {
	return Target{Name: seat.DisplayName(), Member: seat.ID, PeerURLs: seat.PeerURLs}
}

// find takes a member's ID, or its host's or its own name if that is unambiguous.
func (r Repairs) find(name string) (*cluster.MemberStatus, error) {
	var matches, all []string
	var found *cluster.MemberStatus
	for i, seat := range r.members.Members {
		if seat.ID.String() == strings.TrimLeft(strings.ToLower(name), "0") {
			return &r.members.Members[i], nil
		}
		all = append(all, fmt.Sprintf("%s (%s)", seat.ID, seat.DisplayName()))
		if name != "" && (seat.Host == name || seat.Name == name) {
			found, matches = &r.members.Members[i], append(matches, seat.ID.String())
		}
	}
	switch len(matches) {
	case 0:
		return nil, refuse("Name one of: "+strings.Join(all, ", "), "etcd has no member %q", name)
	case 1:
		return found, nil
	}
	return nil, refuse("Name one by its ID: "+strings.Join(matches, ", "), "%d members go by %q", len(matches), name)
}

// Remove takes out a member that no longer runs, or a learner that is stuck.
func (r Repairs) Remove(name string, save bool) (*Intent, string, error) {
	if err := r.requireQuorum(); err != nil {
		return nil, "", err
	}
	seat, err := r.find(name)
	if err != nil {
		return nil, "", err
	}
	t := memberTarget(*seat)
	t.Unhealthy, r.SaveFirst = true, save
	r.Leaving = []Target{t}
	r.Afterwards = []string{fmt.Sprintf("If the host at %s returns, move etcd's data folder there away before it joins again.", strings.Join(seat.PeerURLs, ", "))}
	if save {
		r.noteSnapshotPod(Source(r.Snapshot, ""))
	}
	if r.hasAlarm(alarmCorrupt) {
		r.Afterwards = append(r.Afterwards, "The alarm stays until you clear it: "+r.CommandLine("etcd disarm"))
	}
	if !r.Etcd.External && r.mayBeCorrupt(seat) && r.Node(seat.Host) != nil {
		replace := r.CommandLine("scale", "--replicas", "N", "--remove", seat.Host)
		r.Afterwards = append(r.Afterwards, "Then replace the node, which has no member now: "+replace)
	}
	if r.Etcd.External && !seat.Learner {
		r.Afterwards = append(r.Afterwards, "The apiservers may still list it; "+r.CommandLine("health")+" says so if they do.")
	}
	summary := fmt.Sprintf("remove etcd member %s (%s)", seat.ID, strings.Join(seat.PeerURLs, ", "))
	return r.gated(summary, append(r.save(), removal(t))...)
}

// MoveLeader hands leadership to the named member, or else to the newest.
func (r Repairs) MoveLeader(to string) (*Intent, string, error) {
	if err := r.requireQuorum(); err != nil {
		return nil, "", err
	}
	leader := r.members.Leader()
	if leader == nil {
		return nil, "", refuse("Try again in some seconds.", "etcd's leader cannot be reached")
	}
	heir := Heir(r.Snapshot, r.members, func(seat cluster.MemberStatus) bool { return seat.ID != leader.ID })
	if to != "" {
		var err error
		if heir, err = r.find(to); err != nil {
			return nil, "", err
		}
	}
	switch {
	case heir == nil:
		return nil, "", refuse("", "%s is the only live voter", leader.DisplayName())
	case heir.ID == leader.ID:
		return nil, leader.DisplayName() + " already leads", nil
	}
	r.Notes = []string{"etcd drops a write that is on its way to the leader at that instant."}
	return r.gated(fmt.Sprintf("move etcd's leadership from %s to %s", leader.DisplayName(), heir.DisplayName()), do(TakeLead, memberTarget(*heir), "Make %s the leader"))
}

// Heir returns the eligible live voter that is newest, and so will be the last to leave, or nil.
func Heir(s *cluster.Snapshot, members cluster.Membership, eligible func(cluster.MemberStatus) bool) *cluster.MemberStatus {
	var heir *cluster.MemberStatus
	newer := func(a, b *cluster.MemberStatus) bool {
		x, y := s.Node(a.Host), s.Node(b.Host)
		return x != nil && y != nil && x.Created.After(y.Created)
	}
	for i, seat := range members.Members {
		if seat.IsHealthyVoter() && eligible(seat) && (heir == nil || newer(&seat, heir)) {
			heir = &members.Members[i]
		}
	}
	return heir
}

// Save copies one member's database. It needs no quorum, since a cluster that has none needs it most.
func (r Repairs) Save(from string) (*Intent, string, error) {
	if from == "" && r.members.Split() {
		return nil, "", &health.Refusal{Reason: "the members hold different data", Hint: "Choose whose to save, with --from HOST.", Findings: r.report.Blockers()}
	}
	source := Source(r.Snapshot, from)
	if source == nil {
		return nil, "", &health.Refusal{Reason: "no voting etcd member answers" + strings.TrimSuffix(" at "+from, " at "), Findings: r.report.Blockers()}
	}
	if !source.Quorum.OK() {
		r.Notes = []string{source.Name() + " is in no quorum, so its data may lack the latest writes."}
		r.Afterwards = r.Notes
	}
	r.noteSnapshotPod(source)
	r.Summary, r.Errands = "save a snapshot of etcd", []Step{do(Save, Target{Name: source.Name()}, "Save the database of %s")}
	return r.Intent, "", nil
}

func (r Repairs) noteSnapshotPod(source *cluster.Endpoint) {
	if source != nil && source.Route.Kind == cluster.RouteExec {
		r.Notes = append(slices.Clone(r.Notes),
			"With a kubeconfig alone, the snapshot comes through a short-lived pod in kube-system, beside etcd's own.")
	}
}

// cannotStartPod is true if a snapshot needs a pod on a node whose kubelet may not hear of it, since
// it talks to its own apiserver.
func cannotStartPod(s *cluster.Snapshot, e *cluster.Endpoint) bool {
	node := s.Node(e.Route.Host)
	return e.Route.Kind == cluster.RouteExec && node != nil && (node.NotReady != "" || node.APIServer.Probe.Unhealthy())
}

// Source returns the endpoint to take a snapshot from: the named one, or the one with the newest data
// that no alarm calls corrupt.
func Source(s *cluster.Snapshot, name string) *cluster.Endpoint {
	rank := func(e *cluster.Endpoint) int {
		switch {
		case corrupt(s, e.ID):
			return -1
		case e.Quorum.OK() && !cannotStartPod(s, e):
			return 2
		case e.Quorum.OK():
			return 1
		}
		return 0
	}
	var best *cluster.Endpoint
	for i := range s.Etcd.Endpoints {
		e := &s.Etcd.Endpoints[i]
		if !e.Answer.OK() || e.Learner || name != "" && name != e.Host && name != e.URL {
			continue
		}
		if best == nil || cmp.Or(rank(e)-rank(best), cmp.Compare(e.AppliedIndex, best.AppliedIndex)) > 0 {
			best = e
		}
	}
	return best
}
