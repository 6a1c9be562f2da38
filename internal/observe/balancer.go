package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// balancerTimeout allows for a cloud API, which needs several slow calls.
const balancerTimeout = 15 * time.Second

// startReadingBalancer reads a balancer that the operator has named while the hosts are read, since its login takes as
// long as theirs. finish takes the HAProxies that were found on the nodes. If there are any, it reads again with them.
func (ob *observation) startReadingBalancer(ctx context.Context) (finish func(nodeProxies lb.Balancer)) {
	// Under Cluster API the Cluster names the balancer, and a cluster without hosts may yet turn out to have one.
	if ob.Hosts == nil || ob.Cluster != nil || ob.UsesNodeProxies() {
		return func(nodeProxies lb.Balancer) { ob.snapshot.Balancer = ob.readBalancer(ctx, nodeProxies) }
	}
	early, cancel := context.WithCancel(ctx)
	named := make(chan *cluster.Balancer, 1)
	go func() { named <- ob.readBalancer(early, nil) }()
	return func(nodeProxies lb.Balancer) {
		defer cancel()
		if nodeProxies == nil {
			ob.snapshot.Balancer = <-named
			return
		}
		cancel()
		<-named
		ob.snapshot.Balancer = ob.readBalancer(ctx, nodeProxies)
	}
}

// readBalancer returns nil if there is none, or if it is to be left out.
func (ob *observation) readBalancer(ctx context.Context, nodeProxies lb.Balancer) *cluster.Balancer {
	if ob.options.SkipBalancer {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, max(balancerTimeout, ob.Timeout))
	defer cancel()
	var balancer *cluster.Balancer
	err := ob.ConnectBalancer(ctx)
	ob.UseNodeProxies(nodeProxies)
	if err == nil && ob.Balancer == nil {
		return nil
	}
	if err == nil {
		balancer, err = ob.Balancer.Read(ctx)
	}
	if err != nil {
		balancer = &cluster.Balancer{Kind: ob.BalancerKind, Answer: probe.Unknown(err)}
	}
	slices.SortStableFunc(balancer.Backends, func(a, b cluster.Backend) int { return cmp.Compare(a.Name, b.Name) })
	return balancer
}
