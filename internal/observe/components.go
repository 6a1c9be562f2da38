package observe

import (
	"context"
	"crypto/x509"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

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
			node.APIServer.Probe = reply.result
			if reply.served != nil {
				node.Certificates = append(node.Certificates, cluster.Certificate{
					Name:     kube.APIServer,
					NotAfter: reply.served.NotAfter,
					Served:   true,
				})
			}
		})
		all.Go(func() {
			node.ControllerManager.Probe = ob.probeComponent(ctx, h, kube.ControllerManager, controllerManagerPort)
		})
		all.Go(func() { node.Scheduler.Probe = ob.probeComponent(ctx, h, kube.Scheduler, schedulerPort) })
	}
	ob.probeEtcd(ctx, externalEtcd)
	all.Wait()
	awaitPeerChecks()
}

type reply struct {
	result cluster.ProbeResult
	served *x509.Certificate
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
			ob.recordLatency(began, r.result)
			if late {
				r.result = ignoreTimeout(r.result)
			}
			if r.result.State == cluster.Refused && !listens {
				r.result = cluster.ProbeResult{Cause: "it does not listen on the loopback interface"}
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

func listensOnLoopback(pod *corev1.Pod) bool {
	return slices.Contains([]string{"", "0.0.0.0", "::", "127.0.0.1"}, kube.Flag(pod, "bind-address"))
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
	return ob.race(ctx, h, attempts).result
}

func (ob *observation) probeAPIServer(ctx context.Context, h *hostInfo) reply {
	newProbe := anonymous("https://localhost/readyz")
	if ob.API != nil {
		newProbe = ob.API.APIServerProbe
	}
	listens := listensOnLoopback(h.spec(kube.APIServer))
	attempts := ob.onLoopback(h, ob.tunnels(ctx, h), h.node.APIPort, listens, kube.APIServer, newProbe)
	if ob.conn != nil && h.object != nil {
		attempts = append(attempts, func(ctx context.Context) (reply, bool) {
			late := ob.startsLate(ctx, h.name)
			result := ob.conn.NodeReadyz(ctx, h.name, h.node.APIPort)
			if late {
				result = ignoreTimeout(result)
			}
			return reply{result: result}, result.Responded()
		})
	}
	return ob.probeReadyz(ctx, probeKey{h.name, kindAPIServer}, func() reply { return ob.race(ctx, h, attempts) })
}

func (ob *observation) probeComponent(
	ctx context.Context, h *hostInfo, component string, port int,
) cluster.ProbeResult {
	pod := h.spec(component)
	attempts := ob.onLoopback(h, ob.tunnels(ctx, h), portOf(pod, port), listensOnLoopback(pod), component,
		anonymous("https://localhost/healthz"))
	return ob.race(ctx, h, attempts).result
}
