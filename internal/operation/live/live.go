// Package live connects the Runner to a real cluster, and builds the request of each command. A decision that needs
// more than a Snapshot, such as the preflight checks, is made here. The pure ones are in the packages under plan.
package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectlcp/kubectl-cp/internal/action"
	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/observe"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store/hoststore"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store/leasestore"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Cluster is one cluster with its clients.
type Cluster struct {
	*clients.Set
	Observer *observe.Observer
	Prompter operation.Prompter
	// HintsFor formats the command lines that messages suggest, with the flags that reach the given cluster.
	HintsFor func(cluster.Target) health.Options

	// limiter is shared by the clusters that [Cluster.Workload] returns.
	limiter          *observe.Limiter
	firstObservation sync.Once
}

// New returns the cluster that the clients lead to.
func New(set *clients.Set, prompter operation.Prompter, hintsFor func(cluster.Target) health.Options) *Cluster {
	c := &Cluster{Set: set, Prompter: prompter, HintsFor: hintsFor, limiter: observe.NewLimiter()}
	c.Observer = &observe.Observer{
		Clients:       set,
		ReadOperation: func(ctx context.Context) (*cluster.Operation, error) { return c.Lease().Operation(ctx) },
	}
	return c
}

// Workload returns one of the Clusters that c manages. Several may be used at once, and each must be closed.
func (c *Cluster) Workload(workload *capi.Cluster) *Cluster {
	one := New(c.ForCluster(workload), c.Prompter, c.HintsFor)
	one.Observer.Limiter = c.limiter
	one.Observer.NoDirectDial = c.Observer.NoDirectDial
	return one
}

// Hints is HintsFor for this cluster.
func (c *Cluster) Hints() health.Options { return c.HintsFor(c.Target) }

// Observe implements [operation.Observer].
func (c *Cluster) Observe(ctx context.Context, view operation.View) *cluster.Snapshot {
	if c.Hosts != nil && !view.ConnectOnly {
		c.prepareHosts(ctx, view.ExtraHosts)
	}
	s := c.Observer.Observe(ctx, observe.Options{
		Thorough:     view.Thorough,
		Watch:        view.Watch,
		Deep:         view.Deep,
		Fresh:        view.Fresh,
		Groups:       view.Groups,
		SkipBalancer: view.SkipBalancer,
		ConnectOnly:  view.ConnectOnly,
	})
	if view.Detours && c.Hosts != nil && c.API != nil {
		c.API.SetDetours(c.readyAPIServers(s))
	}
	return s
}

// readyAPIServers returns a route over SSH to each apiserver that is ready.
func (c *Cluster) readyAPIServers(s *cluster.Snapshot) []kube.DirectEndpoint {
	var routes []kube.DirectEndpoint
	for _, node := range s.Nodes {
		h := s.Host(node.Name)
		if h != nil && h.SSH.OK() && node.APIServer.Probe.OK() && len(node.Addresses) > 0 {
			address := net.JoinHostPort(node.Addresses[0], strconv.Itoa(node.APIPort))
			dial := host.DialFrom(c.Hosts.SSH(h.InventoryName), address)
			routes = append(routes, kube.DirectEndpoint{Node: node.Name, Address: address, Dial: dial})
		}
	}
	return routes
}

// prepareHosts finds the hosts to read. It adds the recorded ones, which an unfinished operation is changing and
// which may be in none of the inventory's groups any more.
func (c *Cluster) prepareHosts(ctx context.Context, recorded []plan.Target) {
	refusal, failed := errors.AsType[*health.Refusal](c.FindHosts(ctx))
	for _, t := range recorded {
		c.Hosts.Restore(t.Host, t.Address)
	}
	// Later observations may run while the progress display owns the terminal, so only the first may print or prompt.
	c.firstObservation.Do(func() {
		if failed {
			c.Prompter.Notify("Warning: " + refusal.Reason + ". " + refusal.Hint)
		}
		c.LogIn(ctx)
	})
}

// Lease returns the cluster's lock, or nil if there is no API to keep one.
func (c *Cluster) Lease() *leasestore.Store {
	var lease *leasestore.Store
	switch {
	case c.Cluster != nil:
		lease = leasestore.ForCluster(c.Cluster)
	case c.API != nil:
		lease = leasestore.InCluster(c.API)
	default:
		return nil
	}
	lease.Notify = c.Prompter.Notify
	return lease
}

// Run carries a request out.
func (c *Cluster) Run(ctx context.Context, request operation.Request, options action.Options) operation.Result {
	result := c.runner(options).Run(ctx, request)
	result.Target = cmp.Or(result.Target, c.Target)
	return result
}

func (c *Cluster) runner(options action.Options) *operation.Runner {
	identity := Identity()
	return &operation.Runner{
		Observer: c,
		Executor: action.New(c.Set, options, identity),
		Prompter: c.Prompter,
		Clock:    clock.Wall{},
		Hosts:    hoststore.New(c.Set),
		Hints:    c.Hints,
		Actor:    actor(),
		Thorough: true,
		Lease: func() store.Exclusive {
			lease := c.Lease()
			if lease == nil {
				return nil
			}
			lease.Identity = identity
			return lease
		},
	}
}

// Identity names a holder of locks. Its suffix tells two runs apart that share a host and a process ID, as pods do.
func Identity() string { return actor() + "/" + rand.String(5) }

// actor names whoever runs this process, for others who find its lock.
func actor() string {
	name := "someone"
	current, err := user.Current()
	if err == nil {
		name = current.Username
	}
	hostname, _ := os.Hostname()
	return fmt.Sprintf("%s@%s (pid %d)", name, hostname, os.Getpid())
}
