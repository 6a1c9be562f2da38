// Command provider is the lab's Cluster API infrastructure provider. It gives
// each LabCluster a port on the balancer, and turns each LabMachine into a host.
// The lab starts and stops it.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

type (
	object = map[string]any
	item   = unstructured.Unstructured
)

type provider struct {
	lab                                                   *lab.Lab
	clusters, machines, labClusters, labMachines, secrets dynamic.NamespaceableResourceInterface

	// started maps each LabMachine that is or was being provisioned to a function that stops that and waits.
	started map[types.UID]func()
}

func main() {
	l, err := lab.Open()
	if err != nil {
		log.Fatal(err)
	}
	client, err := l.Client(l.Kubeconfig())
	if err != nil {
		log.Fatal(err)
	}
	capi := schema.GroupVersion{Group: "cluster.x-k8s.io", Version: l.CAPIVersion()}
	own := schema.GroupVersion{Group: lab.InfrastructureGroup, Version: "v1"}
	p := &provider{
		lab:         l,
		clusters:    client.Resource(capi.WithResource("clusters")),
		machines:    client.Resource(capi.WithResource("machines")),
		labClusters: client.Resource(own.WithResource("labclusters")),
		labMachines: client.Resource(own.WithResource("labmachines")),
		secrets:     client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}),
		started:     map[types.UID]func(){},
	}
	p.run(context.Background())
}

// run reconciles everything after any change. The timer retries failures and notices unpaused Clusters.
func (p *provider) run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	for _, resource := range []dynamic.ResourceInterface{p.machines, p.labClusters, p.labMachines} {
		go watch(ctx, resource, changed)
	}
	for {
		for _, reconcile := range []func(context.Context) error{p.reconcileClusters, p.reconcileMachines} {
			if err := reconcile(ctx); err != nil {
				log.Print(err)
			}
		}
		time.Sleep(100 * time.Millisecond) // Changes come in bursts.
		select {
		case <-changed:
		case <-time.After(5 * time.Second):
		}
	}
}

func watch(ctx context.Context, resource dynamic.ResourceInterface, changed chan<- struct{}) {
	for ; ; time.Sleep(time.Second) {
		watcher, err := resource.Watch(ctx, metav1.ListOptions{})
		if err != nil {
			log.Print("watch: ", err)
			continue
		}
		for range watcher.ResultChan() {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	}
}

// owner returns the object of the given kind that owns child, or nil if none does yet.
func owner(
	ctx context.Context, child *item, kind string, resource dynamic.NamespaceableResourceInterface,
) (*item, error) {
	for _, reference := range child.GetOwnerReferences() {
		if reference.Kind == kind {
			return resource.Namespace(child.GetNamespace()).Get(ctx, reference.Name, metav1.GetOptions{})
		}
	}
	return nil, nil
}

// paused reports whether any of the items has Cluster API's paused field or annotation.
func paused(items ...*item) bool {
	for _, i := range items {
		_, annotated := i.GetAnnotations()["cluster.x-k8s.io/paused"]
		field, _, _ := unstructured.NestedBool(i.Object, "spec", "paused")
		if field || annotated {
			return true
		}
	}
	return false
}

func provisioned(i *item) bool {
	done, _, _ := unstructured.NestedBool(i.Object, "status", "initialization", "provisioned")
	return done
}

func text(i *item, path ...string) string {
	value, _, _ := unstructured.NestedString(i.Object, path...)
	return value
}

func endpointPort(i *item) int {
	port, _, _ := unstructured.NestedInt64(i.Object, "spec", "controlPlaneEndpoint", "port")
	return int(port)
}

func patch(ctx context.Context, resource dynamic.NamespaceableResourceInterface, target *item, change object) error {
	data, err := json.Marshal(change)
	if err != nil {
		return err
	}
	namespaced := resource.Namespace(target.GetNamespace())
	_, err = namespaced.Patch(ctx, target.GetName(), types.MergePatchType, data, metav1.PatchOptions{})
	if err != nil {
		return fmt.Errorf("patch %s %s: %w", target.GetKind(), target.GetName(), err)
	}
	return nil
}

// failure is the patch that lets CreateCluster fail at once, with the cause.
func failure(cause string) object { return object{"status": object{"error": cause}} }
