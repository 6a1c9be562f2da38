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

// tunnel is a route to a host's loopback interface.
type tunnel struct {
	kind cluster.RouteKind
	// open returns a dialer for a port, or why the route cannot be opened.
	open func(ctx context.Context, port int) (probe.DialFunc, error)
}

// tunnels lists the tunnels to a host, SSH first. ctx bounds the opening of the port-forward, which several probes
// share, so that one probe's early success does not cancel it for the others.
func (ob *observation) tunnels(ctx context.Context, h *hostInfo) []tunnel {
	var tunnels []tunnel
	if h.ssh != nil {
		tunnels = append(tunnels, tunnel{cluster.RouteSSH, func(_ context.Context, port int) (probe.DialFunc, error) {
			return host.DialFrom(h.ssh, net.JoinHostPort("127.0.0.1", strconv.Itoa(port))), nil
		}})
	}
	pods := h.tunnelPods()
	if len(pods) > 0 && ob.conn != nil {
		conns := ob.Conns.Host(h.name)
		open := func(_ context.Context, port int) (probe.DialFunc, error) {
			forward, err := conns.Tunnel(ctx, ob.API, pods)
			return func(ctx context.Context) (net.Conn, error) { return forward.Dial(ctx, port) }, err
		}
		tunnels = append(tunnels, tunnel{kind: cluster.RoutePortForward, open: open})
	}
	return tunnels
}

// tunnelPods are the static pods that share the host's network, etcd's first.
func (h *hostInfo) tunnelPods() []string {
	var names []string
	for _, component := range []string{kube.Etcd, kube.APIServer, kube.Scheduler, kube.ControllerManager} {
		pod := h.pods[component]
		if pod != nil && pod.Spec.HostNetwork && pod.Status.Phase == corev1.PodRunning {
			names = append(names, pod.Name)
		}
	}
	return names
}

var errNoRoute = errors.New("no route to it is known")
