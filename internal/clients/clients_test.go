package clients

import (
	"context"
	"errors"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/capi"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

func TestEtcdSettingsFromTheEnvironmentAreNotUsedForAWorkloadCluster(t *testing.T) {
	for _, fromEnvironment := range []bool{true, false} {
		management := &Set{EtcdEndpoints: []string{"https://192.0.2.1:2379"}, EtcdFromEnvironment: fromEnvironment}
		workload := management.ForCluster(&capi.Cluster{Namespace: "fleet", Name: "prod"})
		dropped := len(workload.EtcdEndpoints) == 0
		if dropped != fromEnvironment || workload.Target.Name != "prod" {
			t.Errorf("from the environment: %t; got %v for %+v", fromEnvironment, workload.EtcdEndpoints,
				workload.Target)
		}
	}
}

func TestTheBalancerIsLookedUpUntilThatSucceeds(t *testing.T) {
	calls := 0
	set := &Set{FindBalancer: func(context.Context, *capi.Cluster) (lb.Balancer, string, error) {
		calls++
		if calls == 1 {
			return nil, "octavia", errors.New("keystone is down")
		}
		return nil, "octavia", nil
	}}
	for i, wantErr := range []bool{true, false, false} {
		err := set.ConnectBalancer(t.Context())
		if (err != nil) != wantErr {
			t.Errorf("call %d: %v", i+1, err)
		}
	}
	if calls != 2 {
		t.Errorf("%d lookups, want 2", calls)
	}
}

type fakeClient struct{ closed bool }

func (c *fakeClient) Close() { c.closed = true }

func TestConnectionsAreKeptUntilAProbeFails(t *testing.T) {
	var set Set
	observe := func(state cluster.State) *fakeClient {
		set.Conns.Prune()
		conns := set.Conns.Host("cp1")
		client, _ := Cached(conns, "etcd", func() (*fakeClient, error) { return &fakeClient{}, nil })
		conns.Record(cluster.ProbeResult{State: state})
		return client
	}
	first := observe(cluster.OK)
	if observe(cluster.NoResponse) != first || !set.Conns.ReusedConnFailed() {
		t.Error("a working connection was not reused, or its failure was not noticed")
	}
	second := observe(cluster.OK)
	if second == first || !first.closed || set.Conns.ReusedConnFailed() {
		t.Error("a failed connection was not replaced")
	}
	set.Reconnect()
	if observe(cluster.OK) == second {
		t.Error("Reconnect kept a connection")
	}
}
