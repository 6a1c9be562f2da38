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

func (p *pass) probe(ctx context.Context, externalEtcd []string) {
	var all sync.WaitGroup
	awaitWitnesses := p.startWitnesses(ctx)
	for _, s := range p.sites {
		node := s.node
		if node == nil {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, p.timeoutFor(s.name))
		defer cancel()
		all.Go(func() { node.Kubelet = p.askKubelet(ctx, s) })
		all.Go(func() {
			reply := p.askAPIServer(ctx, s)
			if node.APIServer.Probe = reply.answer; reply.served != nil {
				node.Certificates = append(node.Certificates, cluster.Certificate{Name: kube.APIServer, NotAfter: reply.served.NotAfter, Served: true})
			}
		})
		all.Go(func() {
			node.ControllerManager.Probe = p.askComponent(ctx, s, kube.ControllerManager, controllerManagerPort)
		})
		all.Go(func() { node.Scheduler.Probe = p.askComponent(ctx, s, kube.Scheduler, schedulerPort) })
	}
	p.probeEtcd(ctx, externalEtcd)
	all.Wait()
	awaitWitnesses()
}

type reply struct {
	answer cluster.ProbeResult
	served *x509.Certificate
}

func (p *pass) race(ctx context.Context, s *site, attempts []hedge.Attempt[reply]) reply {
	if len(attempts) == 0 {
		return reply{answer: probe.Unknown(errNoRoute)}
	}
	rank := func(r reply) int { return probe.Rank(r.answer) }
	best := hedge.Race(ctx, p.routeDelay(s.name), rank, attempts...)
	s.heard(best.answer)
	p.Conns.Host(s.name).Record(best.answer)
	return best
}

// onLoopback asks through each doorway. A refusal there is final only if the program is known to listen there.
func (p *pass) onLoopback(s *site, ways []doorway, port int, listens bool, name string, newProbe func(probe.DialFunc) (*kube.Probe, error)) []hedge.Attempt[reply] {
	var attempts []hedge.Attempt[reply]
	link := p.Conns.Host(s.name) // An attempt that has lost may outlive the pass.
	for _, way := range ways {
		attempts = append(attempts, func(ctx context.Context) (r reply, settled bool) {
			dial, err := way.open(ctx, port)
			if err != nil {
				return reply{answer: probe.Unknown(err)}, false
			}
			client, err := clients.Cached(link, name+" by "+string(way.kind), func() (*kube.Probe, error) { return newProbe(dial) })
			if err != nil {
				return reply{answer: probe.Unknown(err)}, false
			}
			began, late := time.Now(), p.startsLate(ctx, s.name)
			r.answer, r.served = client.Ask(ctx)
			p.timed(began, r.answer)
			if late {
				r.answer = excused(r.answer)
			}
			if r.answer.State == cluster.Refused && !listens {
				r.answer = cluster.ProbeResult{Cause: "it does not listen on the loopback interface"}
			}
			return r, r.answer.State != cluster.Unknown && r.answer.State != cluster.NoResponse
		})
	}
	return attempts
}

func anonymous(url string) func(probe.DialFunc) (*kube.Probe, error) {
	return func(dial probe.DialFunc) (*kube.Probe, error) { return kube.AnonymousProbe(url, dial), nil }
}

func listensOnLoopback(pod *corev1.Pod) bool {
	return slices.Contains([]string{"", "0.0.0.0", "::", "127.0.0.1"}, kube.Flag(pod, "bind-address"))
}

func (p *pass) askKubelet(ctx context.Context, s *site) cluster.ProbeResult {
	var attempts []hedge.Attempt[reply]
	byProxy := p.conn != nil && s.object != nil
	if s.ssh != nil { // Its health port can be turned off, so a refusal there is final only for want of another route.
		attempts = p.onLoopback(s, p.doorways(ctx, s)[:1], kubeletHealthPort, !byProxy, "kubelet", anonymous("http://localhost/healthz"))
	}
	if byProxy {
		attempts = append(attempts, func(ctx context.Context) (reply, bool) {
			began := time.Now()
			answer := p.conn.KubeletHealthz(ctx, s.name)
			p.timed(began, answer)
			return reply{answer: answer}, answer.OK()
		})
	}
	return p.race(ctx, s, attempts).answer
}

func (p *pass) askAPIServer(ctx context.Context, s *site) reply {
	probe := anonymous("https://localhost/readyz")
	if p.API != nil {
		probe = p.API.APIServerProbe
	}
	attempts := p.onLoopback(s, p.doorways(ctx, s), s.node.APIPort, listensOnLoopback(s.spec(kube.APIServer)), kube.APIServer, probe)
	if p.conn != nil && s.object != nil {
		attempts = append(attempts, func(ctx context.Context) (reply, bool) {
			late := p.startsLate(ctx, s.name)
			answer := p.conn.NodeReadyz(ctx, s.name, s.node.APIPort)
			if late {
				answer = excused(answer)
			}
			return reply{answer: answer}, answer.State != cluster.Unknown && answer.State != cluster.NoResponse
		})
	}
	return p.askReadyz(ctx, question{s.name, topicAPIServer}, func() reply { return p.race(ctx, s, attempts) })
}

func (p *pass) askComponent(ctx context.Context, s *site, component string, port int) cluster.ProbeResult {
	pod := s.spec(component)
	attempts := p.onLoopback(s, p.doorways(ctx, s), portOf(pod, port), listensOnLoopback(pod), component, anonymous("https://localhost/healthz"))
	return p.race(ctx, s, attempts).answer
}
