package clients

import (
	"context"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/endpoint/haproxy"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

func TestTheNodesProxiesJoinTheLoadBalancerThatWasNamed(t *testing.T) {
	pool := host.NewPool(host.Options{})
	on := func(name string) lb.Balancer {
		b, err := haproxy.New(haproxy.Options{Hosts: []haproxy.Host{pool.Host(host.Target{Name: name, Local: true})}})
		if err != nil {
			t.Fatal(err)
		}
		return b
	}
	for name, c := range map[string]struct {
		named      lb.Balancer
		kind, want string
	}{
		"nothing named":    {nil, "", "the proxies"},
		"none":             {nil, "none", "nothing"},
		"a node's HAProxy": {on("cp1"), "haproxy", "the proxies"},
		"another HAProxy":  {on("lb"), "haproxy", "both"},
	} {
		set := &Set{
			Hosts: &inventory.Connections{Inventory: &inventory.Inventory{ControlPlane: []string{"cp1", "cp2"}}},
			FindBalancer: func(context.Context, *capi.Cluster) (lb.Balancer, string, error) {
				return c.named, c.kind, nil
			},
		}
		if err := set.ConnectBalancer(t.Context()); err != nil {
			t.Fatal(err)
		}
		latest := on("cp2")
		for _, proxies := range []lb.Balancer{on("cp1"), latest, nil} {
			set.UseNodeProxies(proxies)
		}
		group, _ := set.Balancer.(balancer.Group)
		outcomes := map[string]bool{
			"nothing":     set.Balancer == nil,
			"the proxies": set.Balancer == latest,
			"both":        len(group) == 2 && group[1] == latest,
		}
		if !outcomes[c.want] {
			t.Errorf("%s: got %v, want %s", name, set.Balancer, c.want)
		}
	}
}
