package observe

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"strconv"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// ProbeAnonymously returns the status with which a node's apiserver answers a request that has no
// credentials, as a load balancer's monitor makes it.
func (o *Observer) ProbeAnonymously(ctx context.Context, node, path string) (status int, err error) {
	s := o.last.site(node)
	if s == nil || s.node == nil || len(s.addresses) == 0 {
		return 0, errNoRoute
	}
	direct := doorway{open: func(_ context.Context, port int) (probe.DialFunc, error) {
		return probe.Direct(net.JoinHostPort(s.addresses[0], strconv.Itoa(port))), nil
	}}
	for _, way := range append(o.last.doorways(ctx, s), direct) {
		if status, err = o.askThrough(ctx, way, s.node.APIPort, path); err == nil {
			break
		}
	}
	return status, err
}

func (o *Observer) askThrough(ctx context.Context, way doorway, port int, path string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Clients.Timeout)
	defer cancel()
	dial, err := way.open(ctx, port)
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://localhost"+path, http.NoBody)
	if err != nil {
		return 0, err
	}
	transport := &http.Transport{
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, // A monitor verifies nothing either, and nothing is sent.
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableKeepAlives: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}
