package observe

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/metrics"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// deepPeriod lies between the two samples of --deep.
	deepPeriod = 2 * time.Second
	// resourcesPercent of the quota in use calls for a look at what fills etcd, which takes an apiserver's whole page
	// of metrics. The apiserver counts once a minute.
	resourcesPercent = 50
	resourcesTTL     = time.Minute
	resourcesKept    = 10
)

// loadHistory is what --watch remembers from one observation to the next.
type loadHistory struct {
	mu sync.Mutex
	// members and queues hold samples, the oldest first.
	members map[cluster.ID][]memberSample
	queues  map[string][]queueSample

	resources     []cluster.ResourceUsage
	resourcesRead time.Time
}

// pageReader reads a page of one apiserver.
type pageReader func(ctx context.Context, path string) (io.ReadCloser, error)

// readLoad follows the probes, whose connections it uses. Without --deep or --watch it reads only what a cheap sign
// calls for.
func (ob *observation) readLoad(ctx context.Context) {
	if !ob.options.Thorough {
		return
	}
	load := &cluster.Load{}
	var all sync.WaitGroup
	all.Go(func() { load.Members = ob.sampleMembers(ctx) })
	all.Go(func() { load.Throttling = ob.sampleQueues(ctx) })
	all.Go(func() { load.Resources = ob.readResources(ctx) })
	all.Wait()
	ob.snapshot.Load = load
}

func (ob *observation) readResources(ctx context.Context) []cluster.ResourceUsage {
	filling := slices.ContainsFunc(ob.snapshot.Etcd.Endpoints, func(e cluster.Endpoint) bool {
		return len(e.Alarms) > 0 || e.Quota > 0 && e.DBInUse*100 >= e.Quota*resourcesPercent
	})
	history := &ob.observer.history
	if ob.conn == nil || !filling && !ob.options.Deep {
		return nil
	}
	if time.Since(history.resourcesRead) < resourcesTTL {
		return history.resources
	}
	page, err := ob.readMetrics(ctx, ob.conn.Caller().Page, objectsMetric, oldObjectsMetric, sizeMetric)
	if err != nil {
		ob.notChecked("which resources fill etcd", probe.Unknown(err))
		return nil
	}
	history.resources, history.resourcesRead = largestResources(page), time.Now()
	return history.resources
}

func (ob *observation) readMetrics(ctx context.Context, read pageReader, names ...string) (metrics.Page, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*ob.deadline)
	defer cancel()
	body, err := read(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	return metrics.Parse(body, names...)
}

// Kubernetes 1.34 renamed the count of objects, and added the size.
const (
	objectsMetric    = "apiserver_resource_objects"
	oldObjectsMetric = "apiserver_storage_objects"
	sizeMetric       = "apiserver_resource_size_estimate_bytes"
)

func largestResources(page metrics.Page) []cluster.ResourceUsage {
	usage := map[string]*cluster.ResourceUsage{}
	of := func(series metrics.Series) *cluster.ResourceUsage {
		name := strings.TrimSuffix(series.Labels["resource"]+"."+series.Labels["group"], ".")
		if usage[name] == nil {
			usage[name] = &cluster.ResourceUsage{Resource: name}
		}
		return usage[name]
	}
	for _, series := range slices.Concat(page.Series(oldObjectsMetric), page.Series(objectsMetric)) {
		of(series).Objects = int64(series.Value)
	}
	for _, series := range page.Series(sizeMetric) {
		of(series).Bytes = max(int64(series.Value), 0)
	}
	var largest []cluster.ResourceUsage
	for _, one := range usage {
		if one.Objects > 0 { // It is -1 while it is unknown.
			largest = append(largest, *one)
		}
	}
	// Few objects take less than this, so it ranks a resource whose size has not been estimated.
	const leastSize = 200
	weight := func(u cluster.ResourceUsage) int64 { return max(u.Bytes, u.Objects*leastSize) }
	slices.SortFunc(largest, func(a, b cluster.ResourceUsage) int {
		return cmp.Or(cmp.Compare(weight(b), weight(a)), cmp.Compare(a.Resource, b.Resource))
	})
	return largest[:min(resourcesKept, len(largest))]
}
