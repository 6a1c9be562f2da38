package observe

import (
	"context"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// rollCallGrace is how much longer than a member's own list the roll call may take.
const rollCallGrace = 250 * time.Millisecond

// rollCall is one etcdctl that asks every member for its status. Starting a program in a pod is
// most of what a look costs with a kubeconfig alone.
type rollCall struct {
	begin    sync.Once
	ended    chan struct{}
	statuses map[string]*pb.StatusResponse
}

// called is a member's client for one probe. Only good news is taken from the roll call: a member
// that it misses is asked in its own pod, which tells why.
type called struct {
	etcd.Etcdctl
	call     *rollCall
	patience time.Duration
	listed   func()
	overdue  <-chan struct{}
}

// withRollCall starts the pass's roll call from this client's pod, unless another has.
func (p *pass) withRollCall(ctx context.Context, client etcd.Etcdctl) etcd.Client {
	call := &p.rollCall
	call.begin.Do(func() {
		var urls []string
		for _, s := range p.sites {
			if s.pods[kube.Etcd] != nil {
				urls = append(urls, ownPlace(s).url)
			}
		}
		call.ended = make(chan struct{})
		go func() {
			defer close(call.ended)
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.deadline)
			defer cancel()
			call.statuses = client.StatusOf(ctx, urls)
		}()
	})
	overdue := make(chan struct{})
	listed := sync.OnceFunc(func() { time.AfterFunc(rollCallGrace, func() { close(overdue) }) })
	return called{Etcdctl: client, call: call, patience: p.probeTimeout() / 3, listed: listed, overdue: overdue}
}

func (c called) Members(ctx context.Context, quorum bool) ([]*pb.Member, error) {
	defer c.listed()
	return c.Etcdctl.Members(ctx, quorum)
}

func (c called) Status(ctx context.Context) (*pb.StatusResponse, error) {
	select {
	case <-c.call.ended:
		if status := c.call.statuses[c.URL]; status != nil {
			return status, nil
		}
	case <-c.overdue:
	case <-time.After(c.patience):
	case <-ctx.Done():
	}
	return c.Etcdctl.Status(ctx)
}
