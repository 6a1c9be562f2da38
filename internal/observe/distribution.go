package observe

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/distribution"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// dbSizeTTL spares the apiserver a page of metrics, which has megabytes, in each round of --watch.
	dbSizeTTL = time.Minute
	// A read that takes longer than fastRead is timed again, up to latencySamples times in all.
	fastRead       = 100 * time.Millisecond
	latencySamples = 3
)

// identify returns the distribution, or "" for kubeadm's layout. Where that shows, it costs no request.
func (ob *observation) identify(
	ctx context.Context, objects apiObjects, hosts []inventoryHost,
) cluster.DistributionName {
	switch {
	case ob.snapshot.ControlPlane != nil:
		return ""
	case len(objects.nodes) > 0:
		return distribution.OfControlPlane(objects.nodes)
	case len(objects.pods) > 0:
		return ""
	}
	name, isKubeadm := ofHosts(hosts)
	if name != "" || isKubeadm || ob.API == nil {
		return name
	}
	if ob.previous != nil && ob.previous.Distribution != nil { // It is the same cluster, even while its API is down.
		return ob.previous.Distribution.Name
	}
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	if ob.conn != nil && objects.nodesErr == nil && objects.podsErr == nil {
		leader := ""
		for _, lease := range objects.leases {
			leader = cmp.Or(leader, lease.Holder)
		}
		name = distribution.OfHidden(ctx, ob.API, ob.conn, leader)
		// Hosts are named for a control plane that runs on them, so they speak against a mere guess.
		if name == cluster.Hosted && len(hosts) > 0 {
			return ""
		}
		return name
	}
	return distribution.OfServer(ob.API.Server())
}

// ofHosts names the distribution whose service the hosts have, unless one of them has kubeadm's apiserver.
func ofHosts(hosts []inventoryHost) (name cluster.DistributionName, isKubeadm bool) {
	for _, h := range hosts {
		if h.facts.StaticPod(kube.APIServer) != nil {
			return "", true
		}
		if h.facts != nil && h.facts.Service != nil {
			name = distribution.OfUnit(h.facts.Service.Unit)
		}
	}
	return name, false
}

// startDistribution has the group fill Snapshot.Distribution.
func (ob *observation) startDistribution(
	ctx context.Context, all *sync.WaitGroup, name cluster.DistributionName, objects apiObjects, hosts []inventoryHost,
) {
	seen := &cluster.Distribution{Name: name}
	ob.snapshot.Distribution = seen
	if ob.conn != nil && name == cluster.OpenShift {
		all.Go(func() { seen.EtcdOperator = ob.readOpenShiftEtcd(ctx) })
		ob.snapshot.Leases = ob.withOpenShiftScheduler(ctx, ob.snapshot.Leases) // Other probes read them.
	}
	all.Go(func() { seen.Servers = ob.readServers(ctx, name, objects, hosts) })
	if ob.conn != nil && ob.options.Thorough {
		all.Go(func() { seen.DBSize, seen.DBSizeRead = ob.readDBSize(ctx) })
		all.Go(func() { seen.Version, seen.ReadLatency = ob.timeRead(ctx) })
	}
}

// tryRead is [read] for a function that keeps its own result.
func (ob *observation) tryRead(ctx context.Context, what string, get func(context.Context) error) bool {
	_, ok := read(ctx, ob, what, func(ctx context.Context) (struct{}, error) { return struct{}{}, get(ctx) })
	return ok
}

func (ob *observation) readOpenShiftEtcd(ctx context.Context) (condition *cluster.Condition) {
	ob.tryRead(ctx, "the etcd operator's report", func(ctx context.Context) (err error) {
		condition, err = distribution.OpenShiftEtcd(ctx, ob.conn)
		return err
	})
	return condition
}

// withOpenShiftScheduler puts the Lease that OpenShift's scheduler holds in place of any in kube-system.
func (ob *observation) withOpenShiftScheduler(ctx context.Context, leases []cluster.Lease) []cluster.Lease {
	var own *cluster.Lease
	asked := ob.tryRead(ctx, "the scheduler's Lease", func(ctx context.Context) (err error) {
		own, err = ob.getLease(ctx, distribution.OpenShiftSchedulerNamespace, kube.Scheduler)
		return err
	})
	if asked && own == nil { // A hosted OpenShift uses the usual one.
		return leases
	}
	leases = slices.DeleteFunc(leases, func(l cluster.Lease) bool { return l.Component == kube.Scheduler })
	if own != nil {
		leases = append(leases, *own)
	}
	return leases
}

// getLease returns nil if there is no such Lease.
func (ob *observation) getLease(ctx context.Context, namespace, name string) (*cluster.Lease, error) {
	asked := ob.API.Now()
	lease, err := readLease(ctx, ob.conn, namespace, name)
	if lease != nil {
		lease.Read = asked
	}
	return lease, err
}

func (ob *observation) readDBSize(ctx context.Context) (size int64, at time.Time) {
	if ob.previous != nil && ob.previous.Distribution != nil {
		last := ob.previous.Distribution
		if last.DBSize > 0 && ob.API.Now().Sub(last.DBSizeRead) < dbSizeTTL {
			return last.DBSize, last.DBSizeRead
		}
	}
	// The metric has had three names.
	names := []string{
		"apiserver_storage_size_bytes", "apiserver_storage_db_total_size_in_bytes", "etcd_db_total_size_in_bytes",
	}
	page, err := ob.readMetrics(ctx, ob.conn.Caller().Page, names...)
	for _, name := range names {
		for _, series := range page.Series(name) { // Some resources may have an etcd of their own.
			size = max(size, int64(series.Value))
		}
	}
	if size == 0 {
		err = cmp.Or(err, errors.New("the apiserver's metrics do not have it"))
		ob.notChecked("the size of the database", probe.Unknown(err))
	}
	return size, ob.API.Now()
}

// timeRead times a read from etcd against a request that the apiserver answers from memory, so that the distance to
// the cluster cancels out. The fastest of several counts, since one slow answer is no fault.
func (ob *observation) timeRead(ctx context.Context) (version string, latency *time.Duration) {
	var fromMemory, fromEtcd []time.Duration
	for len(fromEtcd) < latencySamples && (latency == nil || *latency > fastRead) {
		timed := ob.tryRead(ctx, "the latency of reads", func(ctx context.Context) error {
			began := time.Now()
			gitVersion, err := distribution.Version(ctx, ob.conn)
			if err != nil {
				return err
			}
			version, fromMemory = gitVersion, append(fromMemory, time.Since(began))
			began = time.Now()
			_, err = readLease(ctx, ob.conn, metav1.NamespaceSystem, kube.ControllerManager)
			fromEtcd = append(fromEtcd, time.Since(began))
			return err
		})
		if !timed {
			return version, nil
		}
		latency = new(max(slices.Min(fromEtcd)-slices.Min(fromMemory), 0))
	}
	return version, latency
}
