package observe

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// secondTryPause lets a process that is just starting or stopping get that over with.
const secondTryPause = 400 * time.Millisecond

// apiServer is one that can be asked with the kubeconfig's credentials.
type apiServer struct {
	*kube.Caller
	// host is nil for whichever apiserver is behind the endpoint.
	host   *hostInfo
	duties *cluster.APIServerDuties
}

// probeServing fills Snapshot.Serving. What any apiserver can tell is read at once. What differs between them waits
// for the ordinary probes, whose connections it uses, and is asked only of the processes that passed those.
func (ob *observation) probeServing(ctx context.Context) {
	if ob.conn == nil {
		return
	}
	serving := &cluster.Serving{Recovered: ob.lastRecovery()}
	ob.snapshot.Serving = serving
	ready := sync.OnceValue(func() []apiServer { return ob.readyAPIServers(ctx, serving) })
	servers := func() []apiServer {
		<-ob.componentsProbed
		return ready()
	}
	var all sync.WaitGroup
	all.Go(func() { serving.Admission = ob.probeAdmission(ctx, servers) })
	all.Go(func() { serving.Aggregated = ob.probeAggregated(ctx, servers) })
	all.Go(func() { serving.Service = ob.probeService(ctx) })
	all.Go(func() { serving.Candidates = ob.probeCandidates(ctx) })
	all.Go(func() { ob.probeTokens(ctx, servers()) })
	all.Go(func() { ob.probeReads(ctx, servers()) })
	all.Go(func() {
		var workers []string
		serving.Heartbeats, workers = ob.readHeartbeats(ctx)
		ob.probeKubeletAccess(ctx, servers(), workers)
	})
	all.Wait()
}

func (ob *observation) lastRecovery() (latest time.Time) {
	note := func(at time.Time) {
		if at.After(latest) {
			latest = at
		}
	}
	for _, lease := range ob.snapshot.Leases {
		note(lease.Acquired)
	}
	for _, h := range ob.allHosts {
		pod := h.pods[kube.APIServer]
		if pod == nil {
			continue
		}
		for _, status := range pod.Status.ContainerStatuses {
			if status.State.Running != nil {
				note(status.State.Running.StartedAt.Time)
			}
		}
	}
	return latest
}

// readyAPIServers returns at least one: the endpoint, if none can be asked by itself.
func (ob *observation) readyAPIServers(ctx context.Context, serving *cluster.Serving) []apiServer {
	ready := slices.DeleteFunc(slices.Clone(ob.allHosts), func(h *hostInfo) bool {
		return h.node == nil || !h.node.APIServer.Probe.OK()
	})
	callers := inParallel(ready, func(h *hostInfo) *kube.Caller {
		if h.apiServer != nil {
			return h.apiServer
		}
		// It was seen only through another's proxy, which passes no credentials on.
		return within(ctx, ob.routeDelay(h.name), func(ctx context.Context) reply {
			direct, _ := ob.dialAPIServer(h)(ctx)
			return direct
		}).caller
	})
	var servers []apiServer
	for i, h := range ready {
		if callers[i] == nil {
			ob.notChecked("the tokens, Secrets and routes of the apiserver on "+h.name,
				cluster.ProbeResult{Cause: "no port-forward or direct route leads to it; --ssh would"})
			continue
		}
		servers = append(servers, apiServer{Caller: callers[i], host: h})
	}
	if len(servers) == 0 {
		servers = []apiServer{{Caller: ob.conn.Caller()}}
	}
	serving.APIServers = make([]cluster.APIServerDuties, len(servers))
	for i := range servers {
		servers[i].duties = &serving.APIServers[i]
		if servers[i].host != nil {
			servers[i].duties.Node = servers[i].host.name
		}
	}
	return servers
}

func inParallel[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { results[i] = do(item) })
	}
	all.Wait()
	return results
}

// askTwice asks every apiserver, and if any fails asks them all again, with twice the time. A failure is returned
// only if it was one both times, and then the others' successes are from the same moment.
func (ob *observation) askTwice(
	ctx context.Context, servers []apiServer, ask func(context.Context, apiServer) cluster.ProbeResult,
) []cluster.ProbeResult {
	round := func(limit time.Duration) []cluster.ProbeResult {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		return inParallel(servers, func(s apiServer) cluster.ProbeResult { return ask(ctx, s) })
	}
	first := round(ob.deadline)
	if !slices.ContainsFunc(first, cluster.ProbeResult.Unhealthy) {
		return first
	}
	clock.Sleep(ctx, secondTryPause)
	second := round(2 * ob.deadline)
	for i, result := range second {
		switch {
		case !result.Unhealthy():
		case first[i].OK():
			second[i] = first[i]
		case !first[i].Unhealthy(), !ob.keepsUp(ctx, servers[i]):
			second[i].State = cluster.Unknown
		}
	}
	return second
}

// keepsUp reports whether an apiserver is still ready, and quick to say so. If not, a request that has just failed
// says nothing about what it asked the apiserver to reach.
func (ob *observation) keepsUp(ctx context.Context, s apiServer) bool {
	ctx, cancel := context.WithTimeout(ctx, ob.deadline/4)
	defer cancel()
	return !ob.busy() && s.Health(ctx, "/readyz").OK()
}

// cannotConnect is true of a name that does not resolve, and of a certificate that is not trusted. For a connection
// of ours those say nothing about the target. For one between the cluster's own parts they are faults.
func cannotConnect(result cluster.ProbeResult) bool {
	return result.Reason == cluster.ReasonTLS || strings.Contains(result.Cause, "no such host")
}

// read makes one request under the observation's deadline. If it fails, what is recorded as not checked.
func read[T any](ctx context.Context, ob *observation, what string, get func(context.Context) (T, error)) (T, bool) {
	ctx, cancel := context.WithTimeout(ctx, ob.deadline)
	defer cancel()
	value, err := get(ctx)
	if err != nil {
		ob.notChecked(what, probe.Unknown(err))
	}
	return value, err == nil
}

func hostPort(address string, port int) string { return net.JoinHostPort(address, strconv.Itoa(port)) }
