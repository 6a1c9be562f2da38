package action

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// commitTime lets the writes that etcd has already received reach the leader.
	commitTime = 40 * time.Millisecond
	// prepareTime bounds the wait for a host, so that one which is silent or locked does not hold up the move.
	prepareTime = 5 * time.Second
)

func (t task) moveLeaderFrom(ctx context.Context) error {
	leaving := append([]plan.Target{*t.target}, t.scope.Leaving...)
	transferee := plan.Transferee(t.snapshot, leaving)
	if t.step.Params != nil {
		later := params[plan.LeaderParams](t).Later
		transferee = cmp.Or(plan.Transferee(t.snapshot, slices.Concat(leaving, later)), transferee)
	}
	if transferee == nil {
		return errors.New("no member that stays is healthy")
	}
	return t.transferLeadership(ctx, transferee.ID)
}

func (t task) moveLeaderTo(ctx context.Context) error {
	return t.transferLeadership(ctx, t.target.MemberID)
}

// transferLeadership moves the leadership while no apiserver writes. A leader that is handing over drops the
// proposals that reach it, and one that a follower has forwarded then fails only when it times out, after 7 s.
func (t task) transferLeadership(ctx context.Context, to cluster.ID) error {
	leader := t.snapshot.Membership().Leader()
	if leader == nil {
		return errNoLeader
	}
	defer t.pauseAPIServers(ctx)()
	return t.Member(leader.ID).MoveLeader(ctx, to)
}

// pauseAPIServers pauses those that it can reach, for at most half a second. The move is safe without that.
func (t task) pauseAPIServers(ctx context.Context) (resume func()) {
	var hosts []host.Verified
	for _, h := range plan.PausedForLeaderMove(t.snapshot) {
		hosts = append(hosts, host.Verified{Host: t.Hosts.SSH(h.InventoryName), MachineID: h.MachineID})
	}
	if len(hosts) == 0 {
		return func() {}
	}
	onAll := func(do func(int)) {
		var all sync.WaitGroup
		for i := range hosts {
			all.Go(func() { do(i) })
		}
		all.Wait()
	}
	pauses := make([]*kubeadm.Pause, len(hosts))
	onAll(func(i int) { pauses[i] = preparePause(ctx, hosts[i]) })
	onAll(func(i int) { _ = pauses[i].Begin() })
	clock.Sleep(ctx, commitTime)
	return func() { onAll(func(i int) { _ = pauses[i].End() }) }
}

// preparePause returns a pause that does nothing if the host is not ready for it in time.
func preparePause(ctx context.Context, h host.Verified) *kubeadm.Pause {
	ctx, giveUp := context.WithCancel(ctx)
	defer time.AfterFunc(prepareTime, giveUp).Stop()
	pause, _ := kubeadm.PreparePause(ctx, h)
	return pause
}
