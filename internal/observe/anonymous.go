package observe

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strconv"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// ProbeAnonymously returns the HTTP status with which a node's apiserver answers a request without credentials,
// such as a load balancer's monitor sends. It must follow an observation.
func (o *Observer) ProbeAnonymously(ctx context.Context, node, path string) (status int, err error) {
	h := o.last.hostNamed(node)
	if h == nil || h.node == nil || len(h.addresses) == 0 {
		return 0, errNoRoute
	}
	direct := tunnel{open: func(_ context.Context, port int) (probe.DialFunc, error) {
		return probe.Direct(net.JoinHostPort(h.addresses[0], strconv.Itoa(port))), nil
	}}
	for _, via := range append(o.last.tunnels(ctx, h), direct) {
		if status, err = o.probeThrough(ctx, via, h.node.APIPort, path); err == nil {
			break
		}
	}
	return status, err
}

func (o *Observer) probeThrough(ctx context.Context, via tunnel, port int, path string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Clients.Timeout)
	defer cancel()
	dial, err := via.open(ctx, port)
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://localhost"+path, http.NoBody)
	if err != nil {
		return 0, err
	}
	transport := &http.Transport{
		// A monitor verifies nothing either, and nothing is sent.
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableKeepAlives: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}
