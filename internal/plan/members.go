package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// These are shared by the planners that change etcd's membership themselves.

// ScaleHosts returns an operation, as yet without its Spec, for a decision on the hosts of an inventory.
// kind is put before the names and numbers in its summary, and is empty for nodes.
func ScaleHosts(s *cluster.Snapshot, d scale.Decision, kind string) *Operation {
	summary := fmt.Sprintf("scale %sfrom %d to %d", kind, d.From, d.To)
	if d.From == d.To {
		summary = fmt.Sprintf("replace %s%s with %s", kind, strings.Join(d.Leaving, ", "),
			strings.Join(d.Joining, ", "))
	}
	return &Operation{Summary: summary, Notes: d.Notes, EtcdCluster: s.Membership().Views[0].ClusterID}
}

// SnapshotFirst is the snapshot that comes before the first change of membership, if one is wanted.
func (s *State) SnapshotFirst(wanted bool) []Step {
	if !wanted || s.Done(SaveSnapshot, "") {
		return nil
	}
	return []Step{{Action: SaveSnapshot, Title: "Save a snapshot of etcd"}}
}

// ClearStaleFiles moves the files of an earlier cluster away from a host that joins.
func (s *State) ClearStaleFiles(t Target) []Step {
	if len(t.StaleFiles) == 0 || s.Done(MoveStaleFiles, t.Name) {
		return nil
	}
	return []Step{Do(MoveStaleFiles, t, "Move the stale files on %s to a backup directory")}
}

// SplitLeaving separates the leaving targets whose members are down or already removed from the rest.
// The former go before any host joins, since etcd adds no member while one is down.
func (s *State) SplitLeaving() (down, rest []Target) {
	for _, t := range s.Scope.Leaving {
		member := s.MemberOf(t)
		if t.MemberID != 0 && (member == nil || !member.IsHealthyVoter()) {
			down = append(down, t)
		} else {
			rest = append(rest, t)
		}
	}
	return down, rest
}

// MemberRemoval moves leadership away from the target's member if need be, and then removes the member.
// afterJoins is true if the removal comes after any joins of the plan. A member that stays will then be there to take
// over as leader, even if none is healthy now.
func (s *State) MemberRemoval(t Target, afterJoins bool) []Step {
	member := s.MemberOf(t)
	if member == nil {
		return nil
	}
	leader := s.Members.Leader()
	if leader == nil || leader.ID != member.ID {
		return []Step{RemoveMemberStep(t)}
	}
	return []Step{s.leaderTransfer(t, leader.ID, afterJoins), RemoveMemberStep(t)}
}

// leaderTransfer prefers a member that stays. While none of those is healthy, one that leaves later has to lead.
func (s *State) leaderTransfer(t Target, leader cluster.ID, afterJoins bool) Step {
	transferee := Transferee(s.Snapshot, []Target{{MemberID: leader}})
	staying := Transferee(s.Snapshot, append([]Target{{MemberID: leader}}, s.Scope.Leaving...))
	if afterJoins || staying != nil || transferee == nil {
		return MoveLeaderStep(t)
	}
	i := slices.IndexFunc(s.Scope.Leaving, func(other Target) bool {
		member := s.MemberOf(other)
		return member != nil && member.ID == transferee.ID
	})
	return Do(MoveLeaderTo, s.Scope.Leaving[i], "Make %s etcd's leader for now")
}

// MoveLeaderStep moves etcd's leadership from the target to a member that stays.
func MoveLeaderStep(t Target) Step {
	return Do(MoveLeaderFrom, t, "Move etcd's leadership away from %s")
}

// RemoveMemberStep removes the target's member.
func RemoveMemberStep(t Target) Step {
	step := Do(RemoveMember, t, "Remove the etcd member of %s")
	return step.AsIrreversible().Within(SilentMemberTimeout + ReconfigureTimeout)
}

// Transferee returns the healthy voter that is newest, and so will be the last to leave, or nil.
// The members of the excluded targets are not eligible. It is the member to make leader, and the one to send a change
// to if the leader cannot take it.
func Transferee(s *cluster.Snapshot, excluded []Target) *cluster.MemberStatus {
	membership := s.Membership()
	isNewer := func(a, b *cluster.MemberStatus) bool {
		nodeA, nodeB := s.Node(a.Host), s.Node(b.Host)
		return nodeA != nil && nodeB != nil && nodeA.Created.After(nodeB.Created)
	}
	var newest *cluster.MemberStatus
	for i := range membership.Members {
		member := &membership.Members[i]
		isExcluded := slices.ContainsFunc(excluded, func(t Target) bool { return t.MemberIn(membership) == member })
		if member.IsHealthyVoter() && !isExcluded && (newest == nil || isNewer(member, newest)) {
			newest = member
		}
	}
	return newest
}

// The types of etcd's alarms.
const (
	AlarmNoSpace = "NOSPACE"
	AlarmCorrupt = "CORRUPT"
)

// Alarms returns the alarms that any member has reported.
func Alarms(s *cluster.Snapshot) []cluster.Alarm {
	var alarms []cluster.Alarm
	for _, e := range s.Etcd.Endpoints {
		alarms = append(alarms, e.Alarms...)
	}
	return alarms
}

// IsCorrupt reports whether a CORRUPT alarm names the member.
func IsCorrupt(s *cluster.Snapshot, member cluster.ID) bool {
	return slices.Contains(Alarms(s), cluster.Alarm{Member: member, Type: AlarmCorrupt})
}

// SnapshotSource returns the endpoint to take a snapshot from, or nil. With no name, that is the voter with the
// newest data that no alarm calls corrupt.
func SnapshotSource(s *cluster.Snapshot, name string) *cluster.Endpoint {
	rank := func(e *cluster.Endpoint) int {
		switch {
		case IsCorrupt(s, e.ID):
			return -1
		case !e.Quorum.OK():
			return 0
		case cannotStartPod(s, e):
			return 1
		}
		return 2
	}
	var best *cluster.Endpoint
	for i := range s.Etcd.Endpoints {
		e := &s.Etcd.Endpoints[i]
		matches := name == "" || name == e.Host || name == e.URL
		if !matches || !e.Answer.OK() || e.Learner {
			continue
		}
		if best == nil || cmp.Or(rank(e)-rank(best), cmp.Compare(e.AppliedIndex, best.AppliedIndex)) > 0 {
			best = e
		}
	}
	return best
}

// cannotStartPod is true if a snapshot needs a pod on a node whose kubelet may not learn of it,
// because that kubelet talks to its own node's apiserver.
func cannotStartPod(s *cluster.Snapshot, e *cluster.Endpoint) bool {
	node := s.Node(e.Route.Host)
	if e.Route.Kind != cluster.RouteExec || node == nil {
		return false
	}
	return node.NotReady != "" || node.APIServer.Probe.Unhealthy()
}

// PausedForLeaderMove returns the hosts whose apiservers are held still while etcd's leadership moves. There are none
// if the way to the leader leads through an apiserver.
func PausedForLeaderMove(s *cluster.Snapshot) []*cluster.Host {
	leader := s.Membership().Leader()
	if leader == nil {
		return nil
	}
	route := leader.Endpoint.Route.Kind
	if route != cluster.RouteSSH && route != cluster.RouteDirect {
		return nil
	}
	var hosts []*cluster.Host
	for _, node := range s.Nodes {
		h := s.Host(node.Name)
		if h != nil && h.SSH.OK() && node.APIServer.Probe.OK() {
			hosts = append(hosts, h)
		}
	}
	return hosts
}
