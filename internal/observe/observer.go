// Package observe fills a Snapshot: in parallel, under deadlines, and by whichever routes work.
package observe

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/vip"
	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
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
	// NoDirectDial leaves out the route from this machine straight to a node's etcd member.
	NoDirectDial bool

	credentials        credentials
	checkedSelfManaged bool
	last               *observation
	// denials counts the 403s since the last complete listing. Only the first is checked with another apiserver.
	denials atomic.Int32
	// kubeletPages holds the latest of each node, by its name.
	kubeletPages sync.Map
	history      loadHistory
}

// Options say what one observation covers. The zero value is what the gates of every step need.
type Options struct {
	// Thorough also looks at whether the control plane does its job, as cp-health does.
	Thorough bool
	// Watch says that observations will follow for a long time, so that counters can be compared between them.
	Watch bool
	// Deep has the etcd members hash their data, and samples metrics for some seconds.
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

// observation is one attempt to fill a Snapshot.
type observation struct {
	*clients.Set
	observer *Observer
	// credentials are the observer's, and outlive this observation.
	credentials *credentials
	options     Options
	snapshot    *cluster.Snapshot
	// conn leads to an apiserver that has just read from etcd. It is nil if there is none.
	conn     *kube.Conn
	allHosts []*hostInfo

	// deadline is how long a request may take in this observation.
	deadline time.Duration
	// signOfLifeTime takes its place for a host that is known to be off.
	signOfLifeTime time.Duration
	statusBatch    statusBatch
	// componentsProbed is closed once the nodes have the results of their kubelets and components.
	componentsProbed chan struct{}

	// previous is the Snapshot of the previous observation, or nil.
	previous *cluster.Snapshot
	// alone is true if no other observer runs at the same time.
	alone bool
	// isLastAttempt is true if no retry can follow.
	isLastAttempt bool
	// retried are the probes that this observation retries, and inherited the failures that were confirmed before it.
	retried   map[probeKey]bool
	inherited map[probeKey]confirmedFailure
	// unconfirmed and confirmed are the transient failures that it leaves to the next observation.
	unconfirmed map[probeKey]bool
	confirmed   map[probeKey]confirmedFailure

	mu        sync.Mutex
	members   map[cluster.ID]etcd.Client
	latencies []time.Duration
	// metricsPages holds the routes to the members that answered over gRPC.
	metricsPages map[cluster.ID]*metricsPage
}

func (o *Observer) newObservation(options Options) *observation {
	ob := &observation{
		Set:         o.Clients,
		observer:    o,
		credentials: &o.credentials,
		options:     options,
		snapshot:    &cluster.Snapshot{Target: o.Clients.Target},
		members:     map[cluster.ID]etcd.Client{},
		deadline:    o.Clients.Timeout,

		metricsPages: map[cluster.ID]*metricsPage{},

		componentsProbed: make(chan struct{}),
	}
	if o.last != nil {
		ob.previous = o.last.snapshot
		ob.signOfLifeTime = o.last.signOfLifeTimeAfter()
		ob.inherited = maps.Clone(o.last.confirmed)
		maps.DeleteFunc(ob.inherited, func(_ probeKey, v confirmedFailure) bool {
			return time.Since(v.at) > confirmationTTL
		})
	}
	return ob
}

// Observe never fails: what could not be read is part of the Snapshot. It leaves in Clients the etcd
// clients and the host facts that the Snapshot rests on.
func (o *Observer) Observe(ctx context.Context, options Options) *cluster.Snapshot {
	if options.ConnectOnly {
		return connectOnly(ctx, o.Clients)
	}
	ob := o.observeWithRetries(ctx, options)
	ob.readLoad(ctx) // Before the hashes, which stall the members.
	if options.Deep {
		ob.hashData(ctx)
	}
	ob.shareWithSteps()
	return ob.snapshot
}

// shareWithSteps leaves in the clients what a step needs of this observation besides its Snapshot.
func (ob *observation) shareWithSteps() {
	ob.Members = ob.members
	ob.MemberMetrics = ob.readMemberMetrics
	ob.HostFacts = ob.hostFacts()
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

// collect fills the Snapshot.
func (ob *observation) collect(ctx context.Context) {
	var (
		machines   capi.State
		objects    apiObjects
		hosts      []inventoryHost
		background sync.WaitGroup
	)
	finishBalancer := ob.startReadingBalancer(ctx)
	var sources sync.WaitGroup
	readMachines := sync.OnceValue(func() capi.State { return ob.readMachines(ctx) })
	readHosts := sync.OnceValue(func() []inventoryHost { return ob.readHosts(ctx) })
	sources.Go(func() { machines = readMachines() })
	sources.Go(func() { hosts = readHosts() })
	sources.Go(func() { ob.readGroups(ctx) })
	sources.Go(func() {
		objects = ob.listObjects(ctx, func() []kube.DirectEndpoint {
			return directEndpoints(readMachines(), readHosts())
		})
	})
	sources.Wait()
	if ob.detectSelfManaged(ctx, objects) {
		machines = ob.readMachines(ctx)
	}

	if name := ob.identify(ctx, objects, hosts); name != "" {
		ob.startDistribution(ctx, &background, name, objects, hosts)
		// What follows rests on kubeadm's layout, and so is given no host to look at.
		objects.nodes, objects.pods, hosts = nil, nil, nil
	}

	ob.merge(ctx, objects, machines, hosts)
	ob.snapshot.VirtualIP = vip.Discover(ob.snapshot, ob.hostFacts())
	nodeProxies := ob.nodeProxies()
	background.Go(func() { finishBalancer(nodeProxies) })
	background.Go(func() { ob.readVIPLease(ctx) })
	ob.findCredentials(ctx)
	background.Go(func() { ob.readOperation(ctx) })
	background.Go(func() { ob.readKubeadmConfig(ctx) })
	thoroughCtx, cancelThorough := context.WithCancel(ctx)
	defer cancelThorough()
	for _, look := range ob.thoroughProbes() {
		background.Go(func() { look(thoroughCtx) })
	}
	ob.probeHosts(ctx, machines.ExternalEtcd)
	if ob.willBeRepeated() { // Only the last attempt's are used, and a fault can hold them up for several deadlines.
		cancelThorough()
	}
	background.Wait()
	ob.addHandshakes()
	ob.requireAllProxies()
	lb.FillAddresses(ob.snapshot)

	ob.snapshot.Time = ob.Now()
	slices.SortFunc(ob.snapshot.ReadErrors, bySource)
	slices.SortFunc(ob.snapshot.NotChecked, byWhat)
}

// addReadError records that a source could not be read, unless err is nil.
func (ob *observation) addReadError(source cluster.Source, err error) {
	if err == nil {
		return
	}
	ob.mu.Lock()
	defer ob.mu.Unlock()
	readErr := cluster.ReadError{Source: source, Answer: probe.Unknown(err)}
	ob.snapshot.ReadErrors = append(ob.snapshot.ReadErrors, readErr)
}
