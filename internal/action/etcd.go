package action

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const catchUpTime = 2 * time.Second

var errNoLeader = errors.New("etcd's leader cannot be reached")

// change sends a change through a live voter other than the target, the leader if it can.
func (t task) change(send func(etcd.Client, *cluster.MemberStatus) error) error {
	members := t.snapshot.Membership()
	var own *cluster.MemberStatus
	if t.target != nil {
		own = t.target.Seat(members)
	}
	other := func(seat cluster.MemberStatus) bool { return own == nil || seat.ID != own.ID }
	through := members.Leader()
	if through == nil || !other(*through) {
		through = plan.Heir(t.snapshot, members, other)
	}
	if through == nil {
		return errors.New("no live etcd member can be reached")
	}
	err := send(t.Member(through.ID), own)
	if etcd.IsRetryable(err) {
		return apply.Pending(err.Error())
	}
	return err
}

func (t task) addLearner(ctx context.Context) error {
	return t.change(func(c etcd.Client, _ *cluster.MemberStatus) error { return c.AddLearner(ctx, t.target.PeerURLs) })
}

func (t task) promoteMember(ctx context.Context) error {
	return t.change(func(c etcd.Client, own *cluster.MemberStatus) error {
		// etcd would promote a learner that has just been cut off. The lock was written a moment ago,
		// so one that reaches the voter's index is in touch now.
		voter, err := c.Status(ctx)
		if err != nil {
			return err
		}
		if until(ctx, catchUpTime, "it catches up", func(ctx context.Context) (bool, error) {
			learner, err := t.Member(own.ID).Status(ctx)
			return learner.GetRaftIndex() >= voter.RaftIndex, err
		}) != nil {
			return apply.Pending("it has yet to catch up with the leader")
		}
		return c.Promote(ctx, own.ID)
	})
}

func (t task) removeMember(ctx context.Context) error {
	return t.change(func(c etcd.Client, own *cluster.MemberStatus) error { return c.Remove(ctx, own.ID) })
}

func (t task) disarm(ctx context.Context) error {
	return t.change(func(c etcd.Client, _ *cluster.MemberStatus) error { return c.Disarm(ctx) })
}

func (t task) moveLeader(ctx context.Context) error {
	members := t.snapshot.Membership()
	heir := plan.Heir(t.snapshot, members, func(seat cluster.MemberStatus) bool {
		return !slices.ContainsFunc(append([]plan.Target{*t.target}, t.intent.Leaving...), func(leaving plan.Target) bool {
			own := leaving.Seat(members)
			return own != nil && own.ID == seat.ID
		})
	})
	if heir == nil {
		return errors.New("no member that stays is live")
	}
	return t.handLead(ctx, heir.ID)
}

func (t task) takeLead(ctx context.Context) error { return t.handLead(ctx, t.target.Member) }

func (t task) handLead(ctx context.Context, to cluster.ID) error {
	leader := t.snapshot.Membership().Leader()
	if leader == nil {
		return errNoLeader
	}
	return t.Member(leader.ID).MoveLeader(ctx, to)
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
