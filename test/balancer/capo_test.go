//go:build e2e && linux

package balancer_test

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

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
	t.Setenv("OS_CACERT", dir+"/missing")
	t.Setenv("OS_REGION_NAME", "elsewhere")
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
