package observe

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/metrics"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	fsyncMetric     = "etcd_disk_wal_fsync_duration_seconds"
	commitMetric    = "etcd_disk_backend_commit_duration_seconds"
	roundTripMetric = "etcd_network_peer_round_trip_time_seconds"
	electionsMetric = "etcd_server_leader_changes_seen_total"
	startMetric     = "process_start_time_seconds"

	// --watch samples each member this often. It judges latency and elections over the periods of etcd's own alerts.
	watchInterval  = 10 * time.Second
	latencyPeriod  = 5 * time.Minute
	electionPeriod = 15 * time.Minute
)

// memberSample is a member's counters at one moment. The zero value but for its time is those at the member's start.
type memberSample struct {
	at   time.Time
	page metrics.Page
}

func (s memberSample) started() time.Time {
	return time.Unix(int64(s.page.First(startMetric).Value), 0)
}

func (s memberSample) roundTrips() map[cluster.ID]cluster.Histogram {
	byPeer := map[cluster.ID]cluster.Histogram{}
	for _, series := range s.page.Series(roundTripMetric) {
		var peer cluster.ID
		if peer.UnmarshalText([]byte(series.Labels["To"])) == nil {
			byPeer[peer] = series.Histogram
		}
	}
	return byPeer
}

func (s memberSample) since(earlier memberSample, id cluster.ID) cluster.MemberLoad {
	increase := func(name string) cluster.Histogram {
		return metrics.Since(earlier.page.First(name).Histogram, s.page.First(name).Histogram)
	}
	// The first leader that a member sees counts as a change.
	changes := s.page.First(electionsMetric).Value - max(earlier.page.First(electionsMetric).Value, 1)
	load := cluster.MemberLoad{
		ID:            id,
		Period:        s.at.Sub(earlier.at),
		Fsync:         increase(fsyncMetric),
		Commit:        increase(commitMetric),
		RoundTrips:    s.roundTrips(),
		LeaderChanges: max(int(changes), 0),
	}
	for peer, before := range earlier.roundTrips() {
		load.RoundTrips[peer] = metrics.Since(before, load.RoundTrips[peer])
	}
	return load
}

func (ob *observation) sampleMembers(ctx context.Context) []cluster.MemberLoad {
	if !ob.options.Deep && !ob.options.Watch {
		return nil
	}
	members := ob.snapshot.Membership().Members
	loads := make([][]cluster.MemberLoad, len(members))
	var all sync.WaitGroup
	for i, member := range members {
		switch {
		case !member.Responded():
		case ob.options.Deep:
			all.Go(func() { loads[i] = ob.sampleTwice(ctx, member) })
		default:
			all.Go(func() { loads[i] = ob.sampleAgain(ctx, member) })
		}
	}
	all.Wait()
	return slices.Concat(loads...)
}

// sampleTwice covers a short period, and the member's whole life, since few round trips or elections fall in seconds.
func (ob *observation) sampleTwice(ctx context.Context, member cluster.MemberStatus) []cluster.MemberLoad {
	first, ok := ob.sampleMember(ctx, member)
	if !ok || !clock.Sleep(ctx, deepPeriod) {
		return nil
	}
	second, ok := ob.sampleMember(ctx, member)
	if !ok || !second.started().Equal(first.started()) {
		return nil
	}
	loads := []cluster.MemberLoad{second.since(first, member.ID)}
	if second.page[startMetric] != nil {
		loads = append(loads, second.since(memberSample{at: second.started()}, member.ID))
	}
	return loads
}

// sampleAgain covers the time that --watch has run.
func (ob *observation) sampleAgain(ctx context.Context, member cluster.MemberStatus) []cluster.MemberLoad {
	history := &ob.observer.history
	history.mu.Lock()
	samples := history.members[member.ID]
	history.mu.Unlock()
	if len(samples) == 0 || time.Since(samples[len(samples)-1].at) >= watchInterval {
		latest, ok := ob.sampleMember(ctx, member)
		if !ok {
			return nil
		}
		samples = slices.DeleteFunc(append(samples, latest), func(s memberSample) bool {
			return latest.at.Sub(s.at) > electionPeriod || !s.started().Equal(latest.started())
		})
		history.mu.Lock()
		if history.members == nil {
			history.members = map[cluster.ID][]memberSample{}
		}
		history.members[member.ID] = samples
		history.mu.Unlock()
	}
	latest := samples[len(samples)-1]
	recent := slices.IndexFunc(samples, func(s memberSample) bool { return latest.at.Sub(s.at) <= latencyPeriod })
	whole := latest.since(samples[0], member.ID)
	elections := cluster.MemberLoad{ID: member.ID, Period: whole.Period, LeaderChanges: whole.LeaderChanges}
	return []cluster.MemberLoad{latest.since(samples[recent], member.ID), elections}
}

func (ob *observation) sampleMember(ctx context.Context, member cluster.MemberStatus) (memberSample, bool) {
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	page, err := ob.readMemberMetrics(ctx, member,
		fsyncMetric, commitMetric, roundTripMetric, electionsMetric, startMetric)
	if err != nil {
		ob.notChecked("the latency of etcd on "+member.DisplayName(), probe.Unknown(err))
		return memberSample{}, false
	}
	return memberSample{at: ob.Now(), page: page}, true
}

func (ob *observation) readMemberMetrics(
	ctx context.Context, member cluster.MemberStatus, names ...string,
) (page metrics.Page, err error) {
	err = errNoRoute
	for _, route := range ob.metricsRoutes(ctx, member) {
		if page, err = route.read(ctx, names...); err == nil {
			break
		}
	}
	return page, err
}

// metricsRoutes lead to the member's client port, and to the port for metrics that kubeadm opens on loopback.
func (ob *observation) metricsRoutes(ctx context.Context, member cluster.MemberStatus) []*metricsPage {
	var routes []*metricsPage
	if page := ob.metricsPages[member.ID]; page != nil {
		routes = append(routes, page)
	}
	h := ob.hostNamed(member.Host)
	if h == nil {
		return routes
	}
	for _, raw := range kube.ListFlag(h.spec(kube.Etcd), "listen-metrics-urls") {
		address, err := url.Parse(raw)
		if err != nil || address.Scheme != "http" {
			continue
		}
		port, _ := strconv.Atoi(address.Port())
		for _, via := range ob.tunnels(ctx, h) {
			if dial, err := via.open(ctx, port); err == nil {
				return append(routes, &metricsPage{member: address, dial: dial})
			}
		}
	}
	return routes
}
