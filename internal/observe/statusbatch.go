package observe

import (
	"context"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// statusBatchGrace is how much longer than a member's own member list the batch may take.
const statusBatchGrace = 250 * time.Millisecond

// statusBatch is one etcdctl that gets the status of every member. With a kubeconfig alone, most of a check's time
// goes on starting processes in pods, and this starts one more than there are members rather than twice as many.
type statusBatch struct {
	begin    sync.Once
	ended    chan struct{}
	statuses map[string]*pb.StatusResponse
}

// batchedClient is a member's client for one probe. Only successes are taken from the batch. A member that is
// missing from it is asked in its own pod, which gives the reason.
type batchedClient struct {
	etcd.Etcdctl
	batch   *statusBatch
	maxWait time.Duration
	listed  func()
	overdue <-chan struct{}
}

// withStatusBatch starts the observation's batch in this client's pod, unless another client has started it.
func (ob *observation) withStatusBatch(ctx context.Context, client etcd.Etcdctl) etcd.Client {
	batch := &ob.statusBatch
	batch.begin.Do(func() {
		var urls []string
		for _, h := range ob.allHosts {
			if h.pods[kube.Etcd] != nil {
				urls = append(urls, ownEndpoint(h).url)
			}
		}
		batch.ended = make(chan struct{})
		go func() {
			defer close(batch.ended)
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ob.deadline)
			defer cancel()
			batch.statuses = client.StatusOf(ctx, urls)
		}()
	})
	overdue := make(chan struct{})
	listed := sync.OnceFunc(func() { time.AfterFunc(statusBatchGrace, func() { close(overdue) }) })
	return batchedClient{
		Etcdctl: client,
		batch:   batch,
		maxWait: ob.probeTimeout() / 3,
		listed:  listed,
		overdue: overdue,
	}
}

func (c batchedClient) Members(ctx context.Context, quorum bool) ([]*pb.Member, error) {
	defer c.listed()
	return c.Etcdctl.Members(ctx, quorum)
}

func (c batchedClient) Status(ctx context.Context) (*pb.StatusResponse, error) {
	select {
	case <-c.batch.ended:
		status := c.batch.statuses[c.URL]
		if status != nil {
			return status, nil
		}
	case <-c.overdue:
	case <-time.After(c.maxWait):
	case <-ctx.Done():
	}
	return c.Etcdctl.Status(ctx)
}
