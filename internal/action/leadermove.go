package action

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// commitTime lets the writes that etcd has already received reach the leader.
const commitTime = 40 * time.Millisecond

// moveLeaderQuietly moves the leadership while no apiserver writes. A leader that is handing over drops the
// proposals that reach it, and one that a follower has forwarded then fails only when it times out, after 7 s.
func (t task) moveLeaderQuietly(ctx context.Context, p plan.LeaderParams) error {
	own := []plan.Target{*t.target}
	transferee := cmp.Or(plan.Transferee(t.snapshot, append(own, p.Later...)), plan.Transferee(t.snapshot, own))
	leader := t.snapshot.Membership().Leader()
	if transferee == nil || leader == nil {
		return errors.New("no other member is healthy")
	}
	route := leader.Endpoint.Route.Kind
	if route == cluster.RouteSSH || route == cluster.RouteDirect { // Any other route leads through an apiserver.
		defer t.pauseAPIServers(ctx)()
	}
	return t.Member(leader.ID).MoveLeader(ctx, transferee.ID)
}

// pauseAPIServers pauses those that it can reach, for at most half a second. The move is safe without that.
func (t task) pauseAPIServers(ctx context.Context) (resume func()) {
	var hosts []host.Verified
	for _, node := range t.snapshot.Nodes {
		h := t.snapshot.Host(node.Name)
		if h != nil && h.SSH.OK() && node.APIServer.Probe.OK() {
			hosts = append(hosts, host.Verified{Host: t.Hosts.SSH(h.InventoryName), MachineID: h.MachineID})
		}
	}
	onAll := func(do func(int)) {
		var all sync.WaitGroup
		for i := range hosts {
			all.Go(func() { do(i) })
		}
		all.Wait()
	}
	pauses := make([]*kubeadm.Pause, len(hosts))
	onAll(func(i int) { pauses[i], _ = kubeadm.PreparePause(ctx, hosts[i]) })
	onAll(func(i int) { _ = pauses[i].Begin() })
	clock.Sleep(ctx, commitTime)
	return func() { onAll(func(i int) { _ = pauses[i].End() }) }
}
