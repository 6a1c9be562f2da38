package observe

import (
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/clients"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// With no API and no SSH, a direct dial is the only route that there can be.
func TestNoDirectDialSparesOnlyTheNodes(t *testing.T) {
	for name, c := range map[string]struct {
		noDirectDial, external bool
		routes                 int
	}{
		"a node, by default": {routes: 1},
		"a node":             {noDirectDial: true, routes: 0},
		"an external member": {noDirectDial: true, external: true, routes: 1},
	} {
		ob := &observation{
			Set:         &clients.Set{},
			observer:    &Observer{NoDirectDial: c.noDirectDial},
			credentials: &credentials{},
			snapshot:    &cluster.Snapshot{Etcd: cluster.Etcd{External: c.external}},
		}
		routes := ob.routes(t.Context(), etcdEndpoint{url: "http://127.0.0.1:2379"}, nil)
		if len(routes) != c.routes {
			t.Errorf("%s: got %d routes, want %d", name, len(routes), c.routes)
		}
	}
}
