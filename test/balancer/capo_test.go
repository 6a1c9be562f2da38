//go:build e2e && linux

package balancer_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/octavia"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

type oneSecret struct {
	typed.SecretInterface
	clouds []byte
}

func (s oneSecret) Secrets(string) typed.SecretInterface { return s }

func (s oneSecret) Get(context.Context, string, metav1.GetOptions) (*corev1.Secret, error) {
	return &corev1.Secret{Data: map[string][]byte{"clouds.yaml": s.clouds}}, nil
}

// testCAPO runs beside a model of CAPO's reconcile, which adds a machine's missing member enabled.
func testCAPO(t *testing.T, dir, id string, plain lb.Balancer) {
	type fields = map[string]any
	version := schema.GroupVersion{Group: "infrastructure.cluster.x-k8s.io", Version: "v1beta1"}
	object := func(kind, name string, f fields) *unstructured.Unstructured {
		f["apiVersion"], f["kind"], f["metadata"] = version.String(), kind, fields{"namespace": "ns", "name": name}
		return &unstructured.Unstructured{Object: f}
	}
	infra := object("OpenStackCluster", "infra", fields{
		"spec": fields{
			"apiServerLoadBalancer": fields{"enabled": true},
			"identityRef":           fields{"name": "cloud", "cloudName": "test"},
		},
		"status": fields{"apiServerLoadBalancer": fields{"id": id}},
	})
	client := fake.NewSimpleDynamicClient(runtime.NewScheme(), object("OpenStackMachine", "cp2", fields{}), infra)
	clouds, err := os.ReadFile(dir + "/clouds.yaml")
	must(t, err)
	setenv(t, "OS_CACERT", dir+"/missing")
	setenv(t, "OS_REGION_NAME", "elsewhere")
	b, err := octavia.FromCAPO(t.Context(), client, oneSecret{clouds: clouds}, "ns", "prod", "infra")
	must(t, err)

	machine, member := unprobed()[0], unprobed()[0]
	member.Name = "k8s-clusterapi-cluster-ns-prod-kubeapi-6443-cp2"
	find := func(in lb.Balancer, name string) (found, enabled bool) {
		pool, err := in.Read(t.Context())
		must(t, err)
		i := slices.IndexFunc(pool.Backends, func(b cluster.Backend) bool { return b.Name == name })
		return i >= 0, i >= 0 && pool.Backends[i].Enabled
	}
	for _, state := range []lb.State{lb.Down, lb.Up, lb.Absent} {
		must(t, b.Set(t.Context(), machine, state))
		inPool, _ := find(plain, member.Name)
		if !inPool {
			must(t, plain.Set(t.Context(), member, lb.Up))
		}
		found, enabled := find(b, machine.Name)
		if !found || enabled != (state == lb.Up) {
			t.Fatalf("after %s and a reconcile: found %t, enabled %t", state, found, enabled)
		}
	}
	machines := client.Resource(version.WithResource("openstackmachines")).Namespace("ns")
	must(t, machines.Delete(t.Context(), "cp2", metav1.DeleteOptions{}))
	must(t, b.Set(t.Context(), machine, lb.Absent))
	if found, _ := find(b, machine.Name); found {
		t.Error("the member outlived its machine")
	}

	must(t, b.SetMonitor(t.Context(), cluster.Monitor{
		Type:           "TCP",
		Delay:          7 * time.Second,
		Timeout:        time.Second,
		MaxRetries:     1,
		MaxRetriesDown: 1,
	}))
	clusters := client.Resource(version.WithResource("openstackclusters")).Namespace("ns")
	infra, err = clusters.Get(t.Context(), "infra", metav1.GetOptions{})
	must(t, err)
	delay, _, _ := unstructured.NestedInt64(infra.Object, "spec", "apiServerLoadBalancer", "monitor", "delay")
	if delay != 7 {
		t.Errorf("the OpenStackCluster has the delay %d", delay)
	}
}

// testCAPOMonitor has two additional ports, of which 8132 shares the API's monitor.
func testCAPOMonitor(t *testing.T, dir, id string, plain lb.Balancer) {
	cloud := newCloudClient(t)
	shared := cloud.addPool(id, 8132)
	cloud.addPool(id, 22)
	infra := &unstructured.Unstructured{}
	must(t, infra.UnmarshalJSON([]byte(`{"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1",
		"kind": "OpenStackCluster",
		"metadata": {"namespace": "ns", "name": "infra", "annotations": {"kubectl-cp/lb-monitor-ports": "8132"}},
		"spec": {"apiServerLoadBalancer": {"additionalPorts": [8132, 22]}, "identityRef": {"cloudName": "test"}},
		"status": {"apiServerLoadBalancer": {"id": "`+id+`"}}}`)))
	clouds, err := os.ReadFile(dir + "/clouds.yaml")
	must(t, err)
	client := fake.NewSimpleDynamicClient(runtime.NewScheme(), infra)
	found, err := octavia.FromCAPO(t.Context(), client, oneSecret{clouds: clouds}, "ns", "prod", "infra")
	must(t, err)
	b := found.(*octavia.Balancer)
	atPort := func(port int) lb.Balancer {
		other, err := octavia.New(t.Context(), octavia.Options{LoadBalancerID: id, Cloud: "test", Port: port})
		must(t, err)
		return other
	}
	konnectivity, ssh := atPort(8132), atPort(22)
	monitorOf := func(b lb.Balancer) string {
		pool, err := b.Read(t.Context())
		must(t, err)
		return fmt.Sprint(pool.Monitor)
	}
	tcp := cluster.Monitor{Type: "TCP", Delay: 7 * time.Second, Timeout: time.Second, MaxRetries: 1, MaxRetriesDown: 1}
	https := tcp
	https.Type, https.URLPath, https.ExpectedCodes = "HTTPS", "/readyz", "200"
	expect := func(when string, want *cluster.Monitor) {
		t.Helper()
		got, err := b.MonitorToRestore(t.Context())
		if err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("%s: to restore %v, %v", when, got, err)
		}
	}
	expectMonitorPort := func(want int) {
		t.Helper()
		pages, err := pools.ListMembers(cloud.ServiceClient, shared, nil).AllPages(t.Context())
		must(t, err)
		members, err := pools.ExtractMembers(pages)
		if err != nil || len(members) != 1 || members[0].MonitorPort != want {
			t.Fatalf("members %+v, %v, want the monitor port %d", members, err, want)
		}
	}

	expect("with none chosen", nil)
	must(t, b.SetMonitor(t.Context(), https))
	expect("once set", nil)
	if monitorOf(konnectivity) != fmt.Sprint(&https) || monitorOf(ssh) != "<nil>" {
		t.Fatalf("port 8132 has %s, and port 22 has %s", monitorOf(konnectivity), monitorOf(ssh))
	}
	member := cluster.Backend{Name: "cp7", Address: "192.0.2.7", Port: 8132}
	for name, reconcile := range map[string]func() error{
		"a TCP monitor for the API":   func() error { return plain.SetMonitor(t.Context(), tcp) },
		"a TCP monitor for port 8132": func() error { return konnectivity.SetMonitor(t.Context(), tcp) },
		"a new member":                func() error { return konnectivity.Set(t.Context(), member, lb.Up) },
	} {
		must(t, reconcile())
		expect("after "+name, &https)
		must(t, b.SetMonitor(t.Context(), https))
		expect("restored after "+name, nil)
	}
	expectMonitorPort(6443)
	must(t, b.SetMonitor(t.Context(), tcp))
	expectMonitorPort(8132)
	expect("with TCP chosen", nil)
}
