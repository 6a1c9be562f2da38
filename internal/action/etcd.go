package action

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const catchUpTime = 2 * time.Second

var errNoLeader = errors.New("etcd's leader cannot be reached")

// viaVoter calls send with the client of a healthy voter other than the target, the leader if it can. It also passes
// the target's member, or nil. The step was planned from the same Snapshot, so one that needs a member has it.
func (t task) viaVoter(send func(etcd.Client, *cluster.MemberStatus) error) error {
	members := t.snapshot.Membership()
	var member *cluster.MemberStatus
	var excluded []plan.Target
	if t.target != nil {
		excluded = append(excluded, *t.target)
		member = t.target.MemberIn(members)
	}
	voter := members.Leader()
	if voter == nil || member != nil && voter.ID == member.ID {
		voter = plan.Transferee(t.snapshot, excluded)
	}
	if voter == nil {
		return errors.New("no healthy etcd member can be reached")
	}
	err := send(t.Member(voter.ID), member)
	if etcd.IsRetryable(err) { // etcd has changed nothing, so the step is repeated, and is not in doubt.
		return retry.InProgressError(err.Error())
	}
	return err
}

func (t task) addLearner(ctx context.Context) error {
	return t.viaVoter(func(c etcd.Client, _ *cluster.MemberStatus) error {
		return c.AddLearner(ctx, t.target.PeerURLs)
	})
}

func (t task) promoteLearner(ctx context.Context) error {
	return t.viaVoter(func(c etcd.Client, member *cluster.MemberStatus) error {
		// etcd would promote a learner that has just been cut off. The lock was written a moment ago,
		// so one that reaches the voter's index is connected now.
		voter, err := c.Status(ctx)
		if err != nil {
			return err
		}
		if until(ctx, catchUpTime, "it catches up", func(ctx context.Context) (bool, error) {
			learner, err := t.Member(member.ID).Status(ctx)
			return learner.GetRaftIndex() >= voter.RaftIndex, err
		}) != nil {
			return retry.InProgressError("it has yet to catch up with the leader")
		}
		return c.Promote(ctx, member.ID)
	})
}

func (t task) removeMember(ctx context.Context) error {
	return t.viaVoter(func(c etcd.Client, member *cluster.MemberStatus) error { return c.Remove(ctx, member.ID) })
}

func (t task) disarm(ctx context.Context) error {
	return t.viaVoter(func(c etcd.Client, _ *cluster.MemberStatus) error { return c.Disarm(ctx) })
}

func (t task) compact(ctx context.Context) error {
	leader := t.snapshot.Membership().Leader()
	if leader == nil {
		return errNoLeader
	}
	err := t.Member(leader.ID).Compact(ctx, leader.Endpoint.Revision)
	if err != nil && strings.Contains(err.Error(), "has been compacted") {
		return nil
	}
	return err
}
