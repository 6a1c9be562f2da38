// Package observe fills a Snapshot: in parallel, under deadlines, and by whichever routes work.
package observe

import (
	"context"
	"crypto/tls"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// DefaultTimeout gives a verdict within five seconds on a host that its peers cannot reach either.
const DefaultTimeout = 3 * time.Second

// Observer looks at one cluster, and keeps its connections from one look to the next.
// Its methods must not be called concurrently.
type Observer struct {
	Target cluster.Target
	// API is the observed cluster's own API. If it is nil, Cluster supplies it, or there is none.
	API *kube.API
	// Cluster is nil unless Cluster API manages the cluster. A cluster that manages itself is found out.
	Cluster *capi.Cluster
	// Hosts is nil without an inventory.
	Hosts *inventory.Connections
	// FindBalancer, if set, returns the cluster's load balancer and its kind, or nil if it has none.
	// It is asked until it gives no error.
	FindBalancer func(context.Context, *capi.Cluster) (lb.Balancer, string, error)
	// Balancer is what it returned.
	Balancer     lb.Balancer
	balancerKind string

	// EtcdTLS and EtcdEndpoints are what the operator gave, if anything.
	EtcdTLS       *tls.Config
	EtcdEndpoints []string

	// Timeout bounds each question the first time that it is put. One that is late is put again, with more time.
	Timeout time.Duration
	// Limiter is shared by observers that run side by side, and nil for one that runs alone.
	Limiter *Limiter
	// Deep has the members hash their data.
	Deep bool
	// Shortcuts tries the nodes' own addresses before any port-forward. A change gains nothing by
	// them, since it keeps its connections for many looks.
	Shortcuts bool
	// Fresh reads the Nodes as of now, and not from the apiserver's cache. A step must see the one before it.
	Fresh bool
	// Groups reads every Machine of a Cluster, and what owns it.
	Groups bool
	// WorkloadsOnly asks the control plane nothing. It only connects to the API.
	WorkloadsOnly bool

	credentials credentials
	ownsAPI     bool
	soughtSelf  bool
	links       map[string]*link
	last        *pass
}

// pass is one look.
type pass struct {
	*Observer
	snapshot *cluster.Snapshot
	// conn leads to an apiserver that has just read from etcd. It is nil if there is none.
	conn  *kube.Conn
	sites []*site

	// deadline is how long a question may take in this look, and probeTime what the survey has left of it.
	deadline   time.Duration
	probeTime  time.Duration
	surveyTook time.Duration
	rollCall   rollCall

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
	clients   map[cluster.ID]etcd.Client
	latencies []time.Duration
}

func (o *Observer) newPass() *pass {
	p := &pass{
		Observer: o,
		snapshot: &cluster.Snapshot{Target: o.Target},
		clients:  map[cluster.ID]etcd.Client{},
		deadline: o.Timeout,
	}
	if o.last != nil {
		p.previous = o.last.snapshot
		p.standing = maps.Clone(o.last.verdicts)
		maps.DeleteFunc(p.standing, func(_ question, v verdict) bool { return time.Since(v.at) > verdictLife })
	}
	return p
}

// Observe never fails: what could not be seen is part of the Snapshot.
func (o *Observer) Observe(ctx context.Context) *cluster.Snapshot {
	if o.WorkloadsOnly {
		return o.connectOnly(ctx)
	}
	p := o.lookUntilSure(ctx)
	if o.Deep {
		p.hashData(ctx)
	}
	return p.snapshot
}

func (o *Observer) connectOnly(ctx context.Context) *cluster.Snapshot {
	p := &pass{Observer: o, snapshot: &cluster.Snapshot{Target: o.Target}}
	if err := p.connect(ctx); err != nil {
		p.snapshot.API = &cluster.API{Answer: probe.Unknown(err)}
		return p.snapshot
	}
	o.API.Login(ctx)
	p.snapshot.Time, p.snapshot.Target.Server = p.now(), o.API.Server()
	return p.snapshot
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
	p.probeTime = p.timeLeft(ctx)
	p.probe(ctx, machines.ExternalEtcd)
	side.Wait()

	p.snapshot.Time = p.now()
	slices.SortFunc(p.snapshot.ReadErrors, byGapSource)
}

func (p *pass) now() time.Time {
	switch {
	case p.API != nil:
		return p.API.Now()
	case p.Cluster != nil:
		return p.Cluster.API.Now()
	}
	return time.Now()
}

func (p *pass) gap(source cluster.Source, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.snapshot.ReadErrors = append(p.snapshot.ReadErrors, cluster.ReadError{Source: source, Answer: probe.Unknown(err)})
}

// Journal returns the place of the cluster's lock, or nil if there is no API to keep one.
func (o *Observer) Journal() *journal.Store {
	switch {
	case o.Cluster != nil:
		return journal.Beside(o.Cluster.API, o.Cluster.Namespace, o.Cluster.Owner())
	case o.API != nil:
		return journal.InCluster(o.API)
	}
	return nil
}

// Member returns the client through which a member answered in the latest observation, or nil.
func (o *Observer) Member(id cluster.ID) etcd.Client { return o.last.clients[id] }

// Facts returns what a host said in the latest observation, or nil.
func (o *Observer) Facts(name string) *hostfacts.Facts {
	if s := o.last.site(name); s != nil {
		return s.facts
	}
	return nil
}

// Reconnect has the next observation open every connection to a host anew.
func (o *Observer) Reconnect() {
	for _, link := range o.links {
		link.note(cluster.ProbeResult{})
	}
}

// Close ends the connections that the observer opened.
func (o *Observer) Close() {
	for _, link := range o.links {
		link.close()
	}
	if o.ownsAPI {
		o.API.Close()
	}
}
