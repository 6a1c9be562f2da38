package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// What the planners share that change etcd's membership on an inventory's hosts.

const (
	// settleLimit is how long a host may take to become healthy.
	settleLimit = 10 * time.Minute
	// changeLimit is how long etcd may keep turning a change down.
	changeLimit = 2 * time.Minute
	// lagLimit is how many entries a learner may seem to trail by, since members answer at different moments.
	lagLimit = 1000
)

func hostsIntent(kind Kind, s *cluster.Snapshot, d scale.Decision) *Intent {
	return &Intent{
		Kind: kind, From: d.From, To: d.To, Tolerance: d.ToleranceAfter, Notes: d.Notes, EtcdCluster: s.Membership().Views[0].ClusterID,
		Leaving: bind(s, d.Leaving, d.Unhealthy), Staying: bind(s, d.Staying, nil), Joining: bind(s, d.Joining, nil),
	}
}

func (b base) seat(t Target) *cluster.MemberStatus { return t.Seat(b.members) }

func (b base) host(t Target) *cluster.Host {
	if i := slices.IndexFunc(b.Hosts, func(h cluster.Host) bool { return h.InventoryName == t.Host }); i >= 0 {
		return &b.Hosts[i]
	}
	return nil
}

func (b base) reachable(t Target) bool { host := b.host(t); return host != nil && host.SSH.OK() }

// unseen says what keeps the remaining steps from being known. involved is true for the targets
// whose hosts have yet to be dealt with.
func (b base) unseen(involved func(Target) bool) string {
	if !b.Observed(cluster.SourceNodes) || len(b.members.Members) == 0 || !b.members.Views[0].Confirmed {
		return cmp.Or(firstFault(b.report.Blockers()), "etcd gives no member list")
	}
	for _, t := range slices.Concat(b.Leaving, b.Joining) {
		if host := b.host(t); host != nil && !host.SSH.OK() && !b.Unreachable(host.Name) && involved(t) {
			return t.Name + " cannot be read over SSH: " + host.SSH.Cause
		}
	}
	return ""
}

// byUrgency parts the leavers into those that go before anyone joins, since they are sick or half
// gone, and the rest. Among the first, a member that does not vote comes before one that does.
// An external member that votes is never among them, since the apiservers may still rest on it.
func (b base) byUrgency() (first, later []Target) {
	var voting []Target
	for _, t := range b.Leaving {
		switch seat := b.seat(t); {
		case t.Member != 0 && (seat == nil || !seat.IsHealthyVoter()):
			first = append(first, t)
		case t.Unhealthy && b.Kind != ScaleEtcd:
			voting = append(voting, t)
		default:
			later = append(later, t)
		}
	}
	return append(first, voting...), later
}

func (b base) save() []Step {
	if !b.SaveFirst || b.done(Save, "") {
		return nil
	}
	return []Step{{Action: Save, Title: "Save a snapshot of etcd"}}
}

func (b base) unseat(t Target) []Step {
	seat := b.seat(t)
	if seat == nil {
		return nil
	}
	var steps []Step
	if leader := b.members.Leader(); leader != nil && leader.ID == seat.ID {
		steps = append(steps, b.handOver(t, seat))
	}
	return append(steps, removal(t))
}

func removal(t Target) Step {
	return do(RemoveMember, t, "Remove the etcd member of %s").committing().within(changeLimit)
}

// handOver prefers a member that stays. When no such member is live yet, one that leaves later must do.
func (b base) handOver(t Target, leader *cluster.MemberStatus) Step {
	leaver := func(seat cluster.MemberStatus) int {
		return slices.IndexFunc(b.Leaving, func(l Target) bool { return l.Member == seat.ID })
	}
	// A sound leaver's turn comes after the joins, which bring its heir.
	foreseen := t.Member != 0 && (!t.Unhealthy || b.Kind == ScaleEtcd)
	if Heir(b.Snapshot, b.members, func(seat cluster.MemberStatus) bool { return seat.ID != leader.ID && leaver(seat) < 0 }) == nil {
		if heir := Heir(b.Snapshot, b.members, func(seat cluster.MemberStatus) bool { return seat.ID != leader.ID }); heir != nil && !foreseen {
			return do(TakeLead, b.Leaving[leaver(*heir)], "Make %s etcd's leader for now")
		}
	}
	return do(MoveLeader, t, "Move etcd's leadership away from %s")
}
