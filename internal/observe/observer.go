// Package observe fills a Snapshot: in parallel, under deadlines, and by whichever routes work.
package observe

import (
	"context"
	"crypto/tls"
	"slices"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/journal"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/reach"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// DefaultTimeout gives a verdict on a host that drops all packets within five seconds.
const DefaultTimeout = 3 * time.Second

// Observer looks at one cluster, and keeps its connections from one look to the next.
// Its methods must not be called concurrently.
type Observer struct {
	Target cluster.Target
	// API is the observed cluster's own API. If it is nil, Cluster supplies it, or there is none.
	API *kube.API
	// Cluster is nil unless Cluster API manages the cluster. A cluster that manages itself is found out.
	Cluster *capi.Cluster
	// Fleet is nil without an inventory.
	Fleet *host.Fleet
	// FindBalancer, if set, returns the cluster's load balancer and its kind, or nil if it has none.
	// It is asked until it gives no error.
	FindBalancer func(context.Context, *capi.Cluster) (lb.Balancer, string, error)
	// Balancer is what it returned.
	Balancer     lb.Balancer
	balancerKind string

	// EtcdTLS and EtcdEndpoints are what the operator gave, if anything.
	EtcdTLS       *tls.Config
	EtcdEndpoints []string

	// Timeout bounds each question.
	Timeout time.Duration
	// Deep has the members hash their data.
	Deep bool
	// Shortcuts tries the nodes' own addresses before any port-forward. A change gains nothing by
	// them, since it keeps its connections for many looks.
	Shortcuts bool
	// Fresh lists the Nodes as of now, and not from the apiserver's cache. A step must see the one before it.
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

	surveyTook time.Duration
	// probeTime is how long each probe may take.
	probeTime time.Duration
	rollCall  rollCall

	mu      sync.Mutex
	clients map[cluster.ID]etcd.Client
}

// Observe never fails: what could not be seen is part of the Snapshot.
func (o *Observer) Observe(ctx context.Context) *cluster.Snapshot {
	if o.WorkloadsOnly {
		return o.connectOnly(ctx)
	}
	p := o.look(ctx)
	if (p.widen() || p.doubtful()) && ctx.Err() == nil {
		p = o.look(ctx)
	}
	if o.Deep {
		p.hashData(ctx)
	}
	return p.snapshot
}

func (o *Observer) connectOnly(ctx context.Context) *cluster.Snapshot {
	p := &pass{Observer: o, snapshot: &cluster.Snapshot{Target: o.Target}}
	if err := p.connect(ctx); err != nil {
		p.snapshot.API = &cluster.API{Answer: reach.Unseen(err)}
		return p.snapshot
	}
	o.API.Login(ctx)
	p.snapshot.Time, p.snapshot.Target.Server = p.now(), o.API.Server()
	return p.snapshot
}

func (o *Observer) look(ctx context.Context) *pass {
	o.dropSuspectLinks()
	p := &pass{Observer: o, snapshot: &cluster.Snapshot{Target: o.Target}, clients: map[cluster.ID]etcd.Client{}}
	o.last = p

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
	sources.Go(func() { objects = p.survey(ctx, func() []kube.Detour { return detours(readMachines(), readHosts()) }) })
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
	slices.SortFunc(p.snapshot.Gaps, byGapSource)
	return p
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

// doubtful reports whether a second look might clear up what the first one saw: a kept connection
// may have died with some other host, members that are asked a moment apart may straddle a change,
// and a hurried look may have been too short for a second host.
func (p *pass) doubtful() bool {
	suspects := 0
	for _, link := range p.links {
		if !link.suspect {
			continue
		}
		if suspects++; link.reused || suspects > 1 && p.probeTime < p.Timeout {
			return true
		}
	}
	members := p.snapshot.Membership()
	leader := members.Leader()
	return len(members.Views) > 1 || slices.ContainsFunc(members.Seats, func(s cluster.Seat) bool {
		return s.Live() && leader != nil && s.Endpoint.Leader != leader.ID
	})
}

func (p *pass) gap(source cluster.Source, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.snapshot.Gaps = append(p.snapshot.Gaps, cluster.Gap{Source: source, Answer: reach.Unseen(err)})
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
func (o *Observer) Facts(name string) *host.Facts {
	if s := o.last.site(name); s != nil {
		return s.facts
	}
	return nil
}

// Reconnect has the next observation open every connection to a host anew.
func (o *Observer) Reconnect() {
	for _, link := range o.links {
		link.note(cluster.Answer{})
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
