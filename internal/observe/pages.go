package observe

import (
	"cmp"
	"context"
	"io"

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
			open := func(ctx context.Context) (io.ReadCloser, error) { return ob.openEtcdMetrics(ctx, endpoint) }
			pages = append(pages, Page{Host: endpoint.Name(), Name: "etcd-metrics.txt", Open: open})
		}
	}
	for _, h := range ob.allHosts {
		if h.node == nil || !kube.Replied(h.node.APIServer.Probe) {
			continue
		}
		paths := map[string]string{"apiserver-metrics.txt": "/metrics", "readyz.txt": "/readyz?verbose"}
		for name, path := range paths {
			open := func(ctx context.Context) (io.ReadCloser, error) { return ob.openAPIServer(ctx, h, path) }
			pages = append(pages, Page{Host: h.name, Name: name, Open: open})
		}
	}
	return pages
}

func (ob *observation) openAPIServer(ctx context.Context, h *hostInfo, path string) (io.ReadCloser, error) {
	caller := h.apiServer
	if caller == nil { // It was asked without credentials, which may do for its readiness.
		again := ob.probeAPIServer(ctx, h)
		caller = cmp.Or(again.caller, again.anonymous)
	}
	if caller == nil {
		return nil, errNoRoute
	}
	return caller.Page(ctx, path)
}

func (ob *observation) openEtcdMetrics(ctx context.Context, endpoint cluster.Endpoint) (page io.ReadCloser, err error) {
	err = errNoRoute
	member := cluster.MemberStatus{Member: cluster.Member{ID: endpoint.ID}, Host: endpoint.Host}
	for _, route := range ob.metricsRoutes(ctx, member) {
		if page, err = route.open(ctx); err == nil {
			break
		}
	}
	return page, err
}
