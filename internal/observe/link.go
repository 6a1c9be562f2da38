package observe

import (
	"context"
	"errors"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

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
		link := p.Conns.Host(s.name)
		ways = append(ways, doorway{cluster.RoutePortForward, func(_ context.Context, port int) (probe.DialFunc, error) {
			tunnel, err := link.Tunnel(ctx, p.API, pods)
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

var errNoRoute = errors.New("no route to it is known")
