package observe

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// link holds the open connections to one host. They are kept for as long as all its answers are good.
type link struct {
	// reused is true if the link is older than this pass, and suspect once an answer was not good.
	reused, suspect bool

	mu   sync.Mutex
	open map[string]interface{ Close() }
	// certificate is etcd's, where reading it takes a handshake of its own.
	certificate *cluster.Certificate
	// quota is etcd's, as its metrics last gave it.
	quota       int64
	quotaReadAt time.Time

	opening sync.Mutex
	tunnel  *kube.Tunnel
	// failure spares the other probes of this pass a second wait for the same tunnel.
	failure error
}

func (p *pass) link(name string) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.links == nil {
		p.links = map[string]*link{}
	}
	if p.links[name] == nil {
		p.links[name] = &link{open: map[string]interface{ Close() }{}}
	}
	return p.links[name]
}

func (o *Observer) dropSuspectLinks() {
	for name, link := range o.links {
		if link.reused = true; link.suspect || link.lostTunnel() {
			link.close()
			delete(o.links, name)
		}
	}
}

// lostTunnel also forgets the last pass's failure to open one.
func (l *link) lostTunnel() bool {
	l.opening.Lock()
	defer l.opening.Unlock()
	l.failure = nil
	return l.tunnel != nil && l.tunnel.Closed()
}

func (l *link) note(answer cluster.ProbeResult) cluster.ProbeResult {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.suspect = l.suspect || !answer.OK()
	return answer
}

func (l *link) close() {
	l.mu.Lock()
	for _, conn := range l.open {
		conn.Close()
	}
	l.mu.Unlock()
	l.opening.Lock()
	defer l.opening.Unlock()
	if l.tunnel != nil {
		l.tunnel.Close()
	}
}

// kept returns the link's client of that name, which it makes on first use.
func kept[T interface{ Close() }](l *link, name string, open func() (T, error)) (T, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if client, ok := l.open[name].(T); ok {
		return client, nil
	}
	client, err := open()
	if err == nil {
		l.open[name] = client
	}
	return client, err
}

// doorway is a way onto a host's loopback interface.
type doorway struct {
	kind cluster.RouteKind
	// open returns a dialer for a port, or why the way is shut.
	open func(ctx context.Context, port int) (probe.DialFunc, error)
}

// doorways lists the ways onto a host, the more direct first. ctx bounds the opening of a tunnel,
// which several probes share, so that one probe's early success does not cancel it for the others.
func (p *pass) doorways(ctx context.Context, s *site) []doorway {
	var ways []doorway
	if s.ssh != nil {
		ways = append(ways, doorway{cluster.RouteSSH, func(_ context.Context, port int) (probe.DialFunc, error) {
			return host.DialFrom(s.ssh, net.JoinHostPort("127.0.0.1", strconv.Itoa(port))), nil
		}})
	}
	if pods := s.tunnelPods(); len(pods) > 0 && p.conn != nil {
		link := p.link(s.name)
		ways = append(ways, doorway{cluster.RoutePortForward, func(_ context.Context, port int) (probe.DialFunc, error) {
			tunnel, err := link.openTunnel(ctx, p.API, pods)
			return func(ctx context.Context) (net.Conn, error) { return tunnel.Dial(ctx, port) }, err
		}})
	}
	return ways
}

// tunnelPods are the static pods that share the host's network, etcd's first.
func (s *site) tunnelPods() []string {
	var names []string
	for _, component := range []string{kube.Etcd, kube.APIServer, kube.Scheduler, kube.ControllerManager} {
		if pod := s.pods[component]; pod != nil && pod.Spec.HostNetwork && pod.Status.Phase == corev1.PodRunning {
			names = append(names, pod.Name)
		}
	}
	return names
}

// openTunnel goes on to the next pod when the kubelet turns one down. A kubelet whose own etcd or
// apiserver has stopped cannot tell the API, which goes on listing that pod as Running.
func (l *link) openTunnel(ctx context.Context, api *kube.API, pods []string) (*kube.Tunnel, error) {
	l.opening.Lock()
	defer l.opening.Unlock()
	if l.tunnel != nil || l.failure != nil {
		return l.tunnel, l.failure
	}
	var err error
	for _, pod := range pods {
		l.tunnel, err = api.OpenTunnel(ctx, metav1.NamespaceSystem, pod)
		if err == nil || ctx.Err() != nil || !mayDependOnPod(err) {
			break
		}
	}
	if !errors.Is(ctx.Err(), context.Canceled) { // This probe has its answer by another route; the next may not.
		l.failure = err
	}
	return l.tunnel, err
}

// mayDependOnPod is false for a failure of the network, or of our rights, which another pod would share.
func mayDependOnPod(err error) bool {
	answer := probe.Classify(errors.Unwrap(err)) // Within the RouteError.
	unrecognised := answer.State == cluster.Unknown && answer.Reason == "" && answer.Denied == ""
	return unrecognised || answer.State == cluster.Failed
}

var errNoRoute = errors.New("no route to it is known")
