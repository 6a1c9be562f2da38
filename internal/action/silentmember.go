package action

import (
	"context"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const metricsTimeout = 5 * time.Second

// silentMember is the wait for the leader to give up on one member that is about to be removed.
type silentMember struct {
	since time.Time
	link  etcd.PeerLink
}

// awaitSilentMembers holds back a step that removes a member, or has a controller remove one, while that could stall
// etcd. See [etcd.PeerLink]. The removal is safe without it, so it goes ahead if the leader's metrics do not tell.
func (t task) awaitSilentMembers(ctx context.Context) error {
	var pending error
	for _, target := range t.losingTheirMembers() {
		membership := t.snapshot.Membership()
		member, leader := target.MemberIn(membership), membership.Leader()
		if leader == nil || !mayBeSilent(member) || member.ID == leader.ID {
			continue
		}
		if !t.leaderIsDoneWith(ctx, *leader, member.ID) {
			pending = retry.InProgressError("until etcd's leader gives up its connections to " +
				member.DisplayName() + ", or the removal would stall every write")
		}
	}
	return pending
}

func (t task) losingTheirMembers() []plan.Target {
	switch {
	case t.step.Action == plan.SetReplicas:
		return t.scope.Leaving
	case slices.Contains([]plan.Action{plan.RemoveMember, plan.DeleteMachine, plan.Remediate}, t.step.Action):
		return []plan.Target{*t.target}
	}
	return nil
}

// mayBeSilent leaves out a member that has never started, and so has no name and no streams. It also leaves out one
// whose host refuses connections, since that host has closed the streams as well.
func mayBeSilent(member *cluster.MemberStatus) bool {
	if member == nil || member.Name == "" || member.IsHealthyVoter() {
		return false
	}
	return member.Endpoint == nil || member.Endpoint.Answer.State != cluster.Refused
}

func (t task) leaderIsDoneWith(ctx context.Context, leader cluster.MemberStatus, peer cluster.ID) bool {
	wait := t.silentMembers[peer]
	if wait != nil && time.Since(wait.since) >= plan.SilentMemberTimeout {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, metricsTimeout)
	defer cancel()
	page, err := t.MemberMetrics(ctx, leader, etcd.SendFailuresMetric, etcd.ReceivedBytesMetric)
	if err != nil {
		return wait == nil // A page that could be read before is worth another try.
	}
	if wait == nil {
		wait = &silentMember{since: time.Now()}
		t.silentMembers[peer] = wait
	}
	if wait.link.Leader != leader.ID {
		wait.link = etcd.PeerLink{Leader: leader.ID, Peer: peer}
	}
	return wait.link.Settled(page, time.Now())
}
