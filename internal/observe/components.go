package observe

import (
	"cmp"
	"context"
	"crypto/x509"
	"slices"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/probe/hedge"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	controllerManagerPort = 10257
	schedulerPort         = 10259
	kubeletHealthPort     = 10248
)

func (ob *observation) probeHosts(ctx context.Context, externalEtcd []string) {
	var all sync.WaitGroup
	awaitPeerChecks := ob.startPeerChecks(ctx)
	for _, h := range ob.allHosts {
		node := h.node
		if node == nil {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, ob.timeoutFor(h.name))
		defer cancel()
		all.Go(func() { node.Kubelet = ob.probeKubelet(ctx, h) })
		all.Go(func() {
			reply := ob.probeAPIServer(ctx, h)
			node.APIServer.Probe, h.apiServer = reply.result, reply.caller
			if reply.served != nil {
				node.Certificates = append(node.Certificates, cluster.Certificate{
					Name:     kube.APIServer,
					NotAfter: reply.served.NotAfter,
					Served:   true,
				})
			}
		})
		all.Go(func() {
			node.ControllerManager.Probe, h.controllerManager = ob.probeComponent(ctx, h, kube.ControllerManager)
		})
		all.Go(func() { node.Scheduler.Probe, h.scheduler = ob.probeComponent(ctx, h, kube.Scheduler) })
	}
	go func() {
		all.Wait()
		close(ob.componentsProbed)
	}()
	ob.probeEtcd(ctx, externalEtcd)
	<-ob.componentsProbed
	awaitPeerChecks()
}

type reply struct {
	result cluster.ProbeResult
	served *x509.Certificate
	// caller reaches the process again with the probe's credentials, and anonymous does so without.
	caller, anonymous *kube.Caller
}

func (ob *observation) race(ctx context.Context, h *hostInfo, attempts []hedge.Attempt[reply]) reply {
	if len(attempts) == 0 {
		return reply{result: probe.Unknown(errNoRoute)}
	}
	rank := func(r reply) int { return probe.Rank(r.result) }
	best := hedge.Race(ctx, ob.routeDelay(h.name), rank, attempts...)
	h.recordResult(best.result)
	ob.Conns.Host(h.name).Record(best.result)
	return best
}

// onLoopback returns an attempt for each tunnel. A refused connection is conclusive only if the process is known
// to listen on loopback.
func (ob *observation) onLoopback(
	h *hostInfo, tunnels []tunnel, port int, listens bool, name string, newProbe probeFactory,
) []hedge.Attempt[reply] {
	var attempts []hedge.Attempt[reply]
	conns := ob.Conns.Host(h.name) // An attempt that lost the race may outlive the observation.
	for _, via := range tunnels {
		attempts = append(attempts, func(ctx context.Context) (r reply, settled bool) {
			dial, err := via.open(ctx, port)
			if err != nil {
				return reply{result: probe.Unknown(err)}, false
			}
			client, err := clients.Cached(conns, name+" by "+string(via.kind), func() (*kube.Probe, error) {
				return newProbe(dial)
			})
			if err != nil {
				return reply{result: probe.Unknown(err)}, false
			}
			began, late := time.Now(), ob.startsLate(ctx, h.name)
			r.result, r.served = client.Ask(ctx)
			h.noteHandshake(name, client)
			r.caller = client.Caller()
			ob.recordLatency(began, r.result)
			if late {
				r.result = ignoreTimeout(r.result)
			}
			if r.result.State == cluster.Refused && !listens {
				const cause = "it does not listen on the loopback interface"
				r.result = cluster.ProbeResult{Reason: cluster.ReasonDisabled, Cause: cause}
			}
			return r, r.result.Responded()
		})
	}
	return attempts
}

type probeFactory func(probe.DialFunc) (*kube.Probe, error)

func anonymous(url string) probeFactory {
	return func(dial probe.DialFunc) (*kube.Probe, error) { return kube.AnonymousProbe(url, dial), nil }
}

func (ob *observation) probeKubelet(ctx context.Context, h *hostInfo) cluster.ProbeResult {
	var attempts []hedge.Attempt[reply]
	byProxy := ob.conn != nil && h.object != nil
	if h.ssh != nil { // The kubelet's health port can be disabled, so a refusal counts only if there is no other route.
		attempts = ob.onLoopback(h, ob.tunnels(ctx, h)[:1], kubeletHealthPort, !byProxy, "kubelet",
			anonymous("http://localhost/healthz"))
	}
	if byProxy {
		attempts = append(attempts, func(ctx context.Context) (reply, bool) {
			began := time.Now()
			result := ob.conn.KubeletHealthz(ctx, h.name)
			ob.recordLatency(began, result)
			return reply{result: result}, result.OK()
		})
	}
	result := ob.race(ctx, h, attempts).result
	switch {
	case result.State == cluster.Refused && h.ssh != nil && !byProxy && ob.kubeletListens(ctx, h):
		return cluster.ProbeResult{State: cluster.OK}
	case result.Reason == cluster.ReasonKubeletRejected:
		// It has turned down our apiserver. A port-forward may have come through another.
		attempts = ob.onLoopback(h, ob.tunnels(ctx, h), kubeletHealthPort, false, "kubelet",
			anonymous("http://localhost/healthz"))
		if forwarded := ob.race(ctx, h, attempts).result; kube.Replied(forwarded) {
			return forwarded
		}
	}
	return result
}

func (ob *observation) probeAPIServer(ctx context.Context, h *hostInfo) reply {
	newProbe := anonymous("https://localhost/readyz")
	if ob.API != nil {
		newProbe = ob.apiServerProbe
	}
	pod := h.spec(kube.APIServer)
	tunnels := ob.tunnelsTo(ctx, h, pod)
	attempts := ob.onLoopback(h, tunnels, h.node.APIPort, refusalCounts(pod), kube.APIServer, newProbe)
	var others []hedge.Attempt[reply]
	if ob.conn != nil && h.object != nil {
		others = []hedge.Attempt[reply]{ob.byNodeProxy(h, pod, h.node.APIPort, "/readyz"), ob.dialAPIServer(h)}
	}
	if boundAddress(pod) != "" { // No port-forward shows its certificate, and the proxy does not either.
		slices.Reverse(others)
	}
	attempts = append(attempts, others...)
	return ob.probeReadyz(ctx, probeKey{h.name, kindAPIServer}, func() reply { return ob.race(ctx, h, attempts) })
}

// probeComponent also returns a Caller for the process, or nil.
func (ob *observation) probeComponent(
	ctx context.Context, h *hostInfo, component string,
) (cluster.ProbeResult, *kube.Caller) {
	pod := h.spec(component)
	port := portOf(pod, controllerManagerPort)
	if component == kube.Scheduler {
		port = portOf(pod, schedulerPort)
	}
	attempts := ob.onLoopback(h, ob.tunnelsTo(ctx, h, pod), port, refusalCounts(pod), component,
		anonymous("https://localhost/healthz"))
	if boundAddress(pod) != "" && ob.conn != nil && h.object != nil {
		attempts = append(attempts, ob.byNodeProxy(h, pod, port, "/healthz"))
	}
	r := ob.race(ctx, h, attempts)
	if r.result.Reason == cluster.ReasonDisabled && ob.askKubeletAbout(ctx, h, component) {
		return cluster.ProbeResult{State: cluster.OK}, nil
	}
	return r.result, cmp.Or(r.caller, r.anonymous)
}
