package observe

import (
	"cmp"
	"context"
	"encoding/csv"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// priorityLevelsPage is a few lines, where the same numbers among the metrics come with megabytes of others.
	priorityLevelsPage = "/debug/api_priority_and_fairness/dump_priority_levels"
	rejectedMetric     = "apiserver_flowcontrol_rejected_requests_total"
	waitingMetric      = "apiserver_flowcontrol_current_inqueue_requests"

	// signPeriod lies between the two looks at an apiserver that has shown a sign of throttling.
	signPeriod = 500 * time.Millisecond
	// queuePeriod is how far --watch looks back.
	queuePeriod = time.Minute
	// manyWaiting is more than a burst of a healthy cluster's own controllers leaves in a queue.
	manyWaiting = 10
)

// queueSample is the priority levels of one apiserver at one moment.
type queueSample struct {
	at     time.Time
	levels map[string]priorityLevel
}

type priorityLevel struct{ waiting, dispatched, rejected int }

// hasSign is true if requests wait, or a thousandth of a level's have been rejected since the apiserver started.
func (s queueSample) hasSign() bool {
	for _, level := range s.levels {
		if level.waiting >= manyWaiting || level.rejected > 0 && level.rejected*1000 >= level.dispatched {
			return true
		}
	}
	return false
}

func (s queueSample) since(earlier queueSample, node string) []cluster.Throttling {
	var found []cluster.Throttling
	for _, name := range slices.Sorted(maps.Keys(s.levels)) {
		now, before := s.levels[name], earlier.levels[name]
		t := cluster.Throttling{
			Node:     node,
			Level:    name,
			Rejected: max(now.rejected-before.rejected, 0),
			Waiting:  min(now.waiting, before.waiting),
			Period:   s.at.Sub(earlier.at),
		}
		if t.Rejected > 0 || t.Waiting >= manyWaiting {
			found = append(found, t)
		}
	}
	return found
}

func (ob *observation) sampleQueues(ctx context.Context) []cluster.Throttling {
	if ob.conn == nil {
		return nil
	}
	readers := map[string]pageReader{}
	for _, h := range ob.allHosts {
		if h.apiServer != nil && h.node.APIServer.Probe.OK() {
			readers[h.name] = h.apiServer.Page
		}
	}
	if len(readers) == 0 {
		readers[""] = ob.conn.Caller().Page
	}
	nodes := slices.Sorted(maps.Keys(readers))
	found := make([][]cluster.Throttling, len(nodes))
	var all sync.WaitGroup
	for i, node := range nodes {
		all.Go(func() { found[i] = ob.sampleQueuesOf(ctx, node, readers[node]) })
	}
	all.Wait()
	return slices.Concat(found...)
}

func (ob *observation) sampleQueuesOf(ctx context.Context, node string, read pageReader) []cluster.Throttling {
	first, ok := ob.readQueues(ctx, read)
	// Behind the endpoint, the next connection may lead to another apiserver, whose counters are not comparable.
	if ok && ob.options.Watch && node != "" {
		return first.since(ob.observer.history.addQueueSample(node, first), node)
	}
	period := signPeriod
	if ob.options.Deep {
		period = deepPeriod
	}
	if !ok || !first.hasSign() && !ob.options.Deep || !clock.Sleep(ctx, period) {
		return nil
	}
	second, _ := ob.readQueues(ctx, read)
	return second.since(first, node)
}

// addQueueSample returns the oldest sample that still counts.
func (h *loadHistory) addQueueSample(node string, latest queueSample) queueSample {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.queues == nil {
		h.queues = map[string][]queueSample{}
	}
	h.queues[node] = slices.DeleteFunc(append(h.queues[node], latest), func(s queueSample) bool {
		return latest.at.Sub(s.at) > queuePeriod
	})
	return h.queues[node][0]
}

func (ob *observation) readQueues(ctx context.Context, read pageReader) (queueSample, bool) {
	levels, err := ob.levelsFromDump(ctx, read)
	// An apiserver without --profiling has no such page.
	if err != nil && ob.options.Deep {
		levels, err = ob.levelsFromMetrics(ctx, read)
	}
	if err != nil && (ob.options.Deep || ob.options.Watch) {
		ob.notChecked("throttling", probe.Unknown(err))
	}
	return queueSample{at: time.Now(), levels: levels}, err == nil
}

func (ob *observation) levelsFromDump(ctx context.Context, read pageReader) (map[string]priorityLevel, error) {
	ctx, cancel := context.WithTimeout(ctx, ob.deadline/2)
	defer cancel()
	page, err := read(ctx, priorityLevelsPage)
	if err != nil {
		return nil, err
	}
	defer func() { _ = page.Close() }()
	table := csv.NewReader(io.LimitReader(page, 1<<20))
	table.TrimLeadingSpace, table.FieldsPerRecord = true, -1
	rows, err := table.ReadAll()
	if err != nil || len(rows) == 0 {
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	levels := map[string]priorityLevel{}
	for _, row := range rows[1:] {
		column := func(name string) int {
			at := slices.Index(rows[0], name)
			if at < 0 || at >= len(row) {
				return 0
			}
			number, _ := strconv.Atoi(strings.TrimSpace(row[at])) // The exempt level has "<none>".
			return number
		}
		// A request that waited in vain is counted as rejected too, and so is one whose client gave up on it.
		levels[row[0]] = priorityLevel{
			waiting:    column("WaitingRequests"),
			dispatched: column("DispatchedRequests"),
			rejected:   column("RejectedRequests"),
		}
	}
	return levels, nil
}

func (ob *observation) levelsFromMetrics(ctx context.Context, read pageReader) (map[string]priorityLevel, error) {
	page, err := ob.readMetrics(ctx, read, rejectedMetric, waitingMetric)
	levels := map[string]priorityLevel{}
	for _, series := range page.Series(rejectedMetric) {
		level := levels[series.Labels["priority_level"]]
		level.rejected += int(series.Value)
		levels[series.Labels["priority_level"]] = level
	}
	for _, series := range page.Series(waitingMetric) {
		level := levels[series.Labels["priority_level"]]
		level.waiting += int(series.Value)
		levels[series.Labels["priority_level"]] = level
	}
	return levels, err
}
