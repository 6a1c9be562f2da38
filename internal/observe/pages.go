package observe

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Page is something that one process serves, by a route that an observation has found.
type Page struct {
	// Name is that of a file to keep it in.
	Host, Name string
	Open       func(context.Context) (io.ReadCloser, error)
}

// Last returns the latest Snapshot, or nil.
func (o *Observer) Last() *cluster.Snapshot {
	if o.last == nil {
		return nil
	}
	return o.last.snapshot
}

// Pages lists the metrics of each etcd member and apiserver that answered in the latest observation, and what each
// apiserver says of its own readiness. They may be opened concurrently.
func (o *Observer) Pages() []Page {
	ob := o.last
	if ob == nil {
		return nil
	}
	var pages []Page
	for _, endpoint := range ob.snapshot.Etcd.Endpoints {
		if endpoint.Answer.OK() {
			ep := etcdEndpoint{host: ob.hostNamed(endpoint.Host), url: endpoint.URL}
			open := func(ctx context.Context) (io.ReadCloser, error) { return ob.openEtcdMetrics(ctx, ep) }
			pages = append(pages, Page{Host: endpoint.Name(), Name: "etcd-metrics.txt", Open: open})
		}
	}
	for _, h := range ob.allHosts {
		if h.node == nil || !kube.Replied(h.node.APIServer.Probe) {
			continue
		}
		for name, path := range map[string]string{"apiserver-metrics.txt": "/metrics", "readyz.txt": "/readyz?verbose"} {
			open := func(ctx context.Context) (io.ReadCloser, error) { return ob.openAPIServer(ctx, h, path) }
			pages = append(pages, Page{Host: h.name, Name: name, Open: open})
		}
	}
	return pages
}

func (ob *observation) openAPIServer(ctx context.Context, h *hostInfo, path string) (page io.ReadCloser, err error) {
	newProbe := anonymous("https://localhost/readyz")
	if ob.API != nil {
		newProbe = ob.API.APIServerProbe
	}
	err = errNoRoute
	for _, via := range ob.tunnels(ctx, h) {
		page, err = openThrough(ctx, via, h.node.APIPort, newProbe, path)
		if err == nil {
			break
		}
	}
	return page, err
}

func openThrough(ctx context.Context, via tunnel, port int, newProbe probeFactory, path string) (io.ReadCloser, error) {
	dial, err := via.open(ctx, port)
	if err != nil {
		return nil, err
	}
	client, err := newProbe(dial)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, client.Close)
	return client.Open(ctx, path)
}

// openEtcdMetrics tries the port that kubeadm opens on loopback, which needs no certificate, and then the client port.
func (ob *observation) openEtcdMetrics(ctx context.Context, ep etcdEndpoint) (io.ReadCloser, error) {
	if ep.host != nil {
		for _, raw := range kube.ListFlag(ep.host.spec(kube.Etcd), "listen-metrics-urls") {
			address, err := url.Parse(raw)
			if err != nil || address.Scheme != "http" {
				continue
			}
			port, _ := strconv.Atoi(address.Port())
			for _, via := range ob.tunnels(ctx, ep.host) {
				if page, err := openThrough(ctx, via, port, anonymous("http://localhost"), "/metrics"); err == nil {
					return page, nil
				}
			}
		}
	}
	m := ob.raceRoutes(ctx, ep).metrics
	if m == nil {
		return nil, errNoRoute
	}
	address := url.URL{Scheme: m.member.Scheme, Host: m.member.Host, Path: "/metrics"}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		TLSClientConfig:   m.tls.Clone(),
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return m.dial(ctx) },
		DisableKeepAlives: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}
