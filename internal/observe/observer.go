// Package observe fills a Snapshot: in parallel, under deadlines, and by whichever routes work.
package observe

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Observer observes one cluster. It remembers which failures are confirmed from one observation to the
// next. Its methods must not be called concurrently.
type Observer struct {
	Clients *clients.Set
	// ReadOperation, if set, returns the operation that is running or was interrupted, or nil.
	// It is called only while the cluster that holds the lock can be reached.
	ReadOperation func(context.Context) (*cluster.Operation, error)
	// Limiter is shared by observers that run concurrently, and is nil for one that runs alone.
	Limiter *Limiter

	credentials        credentials
	checkedSelfManaged bool
	last               *pass
}

// Options say what one observation covers. The zero value is an ordinary health check.
type Options struct {
	// Deep has the etcd members hash their data.
	Deep bool
	// Fresh reads the Nodes from etcd and not from the apiserver's cache, so that a step sees the one before it.
	Fresh bool
	// Groups reads every Machine of a Cluster, and what owns it.
	Groups bool
	// SkipBalancer leaves the load balancer out, so that one which is down causes no delay.
	SkipBalancer bool
	// ConnectOnly connects to the API and probes nothing.
	ConnectOnly bool
}

// pass is one look.
type pass struct {
	*clients.Set
	observer *Observer
	options  Options
	snapshot *cluster.Snapshot
	// conn leads to an apiserver that has just read from etcd. It is nil if there is none.
	conn  *kube.Conn
	sites []*site

	// deadline is how long a request may take in this observation.
	deadline time.Duration
	rollCall rollCall

	// previous is the last look's Snapshot, or nil.
	previous *cluster.Snapshot
	// alone is true if no other observer looks at the same time.
	alone bool
	// doubted are the questions that this look repeats, and standing the verdicts that it inherits.
	doubted  map[question]bool
	standing map[question]verdict
	// doubts and verdicts are what it leaves to the next look.
	doubts   map[question]bool
	verdicts map[question]verdict

	mu        sync.Mutex
	members   map[cluster.ID]etcd.Client
	latencies []time.Duration
}

func (o *Observer) newPass(options Options) *pass {
	p := &pass{
		Set:      o.Clients,
		observer: o,
		options:  options,
		snapshot: &cluster.Snapshot{Target: o.Clients.Target},
		members:  map[cluster.ID]etcd.Client{},
		deadline: o.Clients.Timeout,
	}
	if o.last != nil {
		p.previous = o.last.snapshot
		p.standing = maps.Clone(o.last.verdicts)
		maps.DeleteFunc(p.standing, func(_ question, v verdict) bool { return time.Since(v.at) > verdictLife })
	}
	return p
}

// Observe never fails: what could not be read is part of the Snapshot. It leaves in Clients the etcd
// clients and the host facts that the Snapshot rests on.
func (o *Observer) Observe(ctx context.Context, options Options) *cluster.Snapshot {
	if options.ConnectOnly {
		return connectOnly(ctx, o.Clients)
	}
	p := o.lookUntilSure(ctx, options)
	if options.Deep {
		p.hashData(ctx)
	}
	o.Clients.Members = p.members
	o.Clients.HostFacts = map[string]*hostfacts.Facts{}
	for _, s := range p.sites {
		o.Clients.HostFacts[s.name] = s.facts
	}
	return p.snapshot
}

func connectOnly(ctx context.Context, set *clients.Set) *cluster.Snapshot {
	snapshot := &cluster.Snapshot{Target: set.Target}
	if err := set.Connect(ctx); err != nil {
		snapshot.API = &cluster.API{Answer: probe.Unknown(err)}
		return snapshot
	}
	set.API.Login(ctx)
	snapshot.Time = set.Now()
	snapshot.Target.Server = set.API.Server()
	return snapshot
}

// collect fills the pass's Snapshot.
func (p *pass) collect(ctx context.Context) {
	var (
		machines capi.State
		objects  survey
		hosts    []hostFacts
		side     sync.WaitGroup
	)
	var sources sync.WaitGroup
	readMachines := sync.OnceValue(func() capi.State { return p.readMachines(ctx) })
	readHosts := sync.OnceValue(func() []hostFacts { return p.readHosts(ctx) })
	sources.Go(func() { machines = readMachines() })
	sources.Go(func() { hosts = readHosts() })
	sources.Go(func() { p.readGroups(ctx) })
	sources.Go(func() {
		objects = p.survey(ctx, func() []kube.DirectEndpoint { return detours(readMachines(), readHosts()) })
	})
	sources.Wait()
	if p.findSelf(ctx, objects) {
		machines = p.readMachines(ctx)
	}

	side.Go(func() { p.readBalancer(ctx) })
	p.merge(ctx, objects, machines, hosts)
	p.findCredentials(ctx)
	side.Go(func() { p.readOperation(ctx) })
	side.Go(func() { p.readKubeadmConfig(ctx) })
	p.probe(ctx, machines.ExternalEtcd)
	side.Wait()

	p.snapshot.Time = p.Now()
	slices.SortFunc(p.snapshot.ReadErrors, byGapSource)
}

func (p *pass) gap(source cluster.Source, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.snapshot.ReadErrors = append(p.snapshot.ReadErrors, cluster.ReadError{Source: source, Answer: probe.Unknown(err)})
}
