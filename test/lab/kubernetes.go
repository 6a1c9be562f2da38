package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// RESTConfig loads a kubeconfig for a client in this process, which then dials from inside the lab.
// Port-forward and exec dial by themselves, so run those through Command.
func (l *Lab) RESTConfig(kubeconfig string) (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", kubeconfig, err)
	}
	config.Dial = l.DialContext
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

// Client returns a dynamic client made from RESTConfig.
func (l *Lab) Client(kubeconfig string) (dynamic.Interface, error) {
	config, err := l.RESTConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	return dynamic.NewForConfig(config)
}

// WaitReady returns when every Node is ready, and so is each control-plane node's every static pod.
func (l *Lab) WaitReady(ctx context.Context, kubeconfig string) error {
	client, err := l.Client(kubeconfig)
	if err != nil {
		return err
	}
	return poll(ctx, "the nodes and the control-plane pods", 4*time.Minute, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		return controlPlaneReady(ctx, client)
	})
}

func controlPlaneReady(ctx context.Context, client dynamic.Interface) error {
	nodes, err := client.Resource(core("nodes")).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if len(nodes.Items) == 0 {
		return errors.New("there is no Node")
	}
	controlPlane := metav1.ListOptions{LabelSelector: "tier=control-plane"}
	pods, err := client.Resource(core("pods")).Namespace("kube-system").List(ctx, controlPlane)
	if err != nil {
		return err
	}
	components := []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}
	ready := map[string]bool{}
	stacked := false
	for _, pod := range pods.Items {
		ready[pod.GetName()] = conditionTrue(&pod, "Ready")
		stacked = stacked || pod.GetLabels()["component"] == "etcd"
	}
	if stacked {
		components = append(components, "etcd")
	}
	for _, node := range nodes.Items {
		if err := nodeReady(&node); err != nil {
			return err
		}
		if _, ok := node.GetLabels()["node-role.kubernetes.io/control-plane"]; !ok {
			continue
		}
		for _, component := range components {
			pod := component + "-" + node.GetName()
			if !ready[pod] {
				return fmt.Errorf("pod %s is not ready", pod)
			}
		}
	}
	return nil
}

func nodeReady(node *unstructured.Unstructured) error {
	if !conditionTrue(node, "Ready") {
		return fmt.Errorf("node %s is not ready", node.GetName())
	}
	// The controller manager removes these taints some time after the Node is ready.
	for _, taint := range objects(node.Object, "spec", "taints") {
		switch taint["key"] {
		case "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable":
			return fmt.Errorf("node %s still has the taint %s", node.GetName(), taint["key"])
		}
	}
	return nil
}

func core(resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: resource}
}

// resourceOf avoids discovery. Its plurals are right for the kinds that the lab creates.
func resourceOf(item *unstructured.Unstructured) schema.GroupVersionResource {
	plural := strings.ToLower(item.GetKind())
	if strings.HasSuffix(plural, "s") {
		plural += "e"
	}
	return item.GroupVersionKind().GroupVersion().WithResource(plural + "s")
}

// objects returns the list of objects at a path in parent. Changing them changes parent.
func objects(parent object, path ...string) []object {
	field, _, _ := unstructured.NestedFieldNoCopy(parent, path...)
	list, _ := field.([]any)
	var found []object
	for _, element := range list {
		if o, ok := element.(object); ok {
			found = append(found, o)
		}
	}
	return found
}

func conditionTrue(item *unstructured.Unstructured, kind string) bool {
	for _, condition := range objects(item.Object, "status", "conditions") {
		if condition["type"] == kind {
			return condition["status"] == "True"
		}
	}
	return false
}

func decodeManifests(data []byte) ([]*unstructured.Unstructured, error) {
	var items []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(data)); ; {
		var item object
		err := decoder.Decode(&item)
		switch {
		case errors.Is(err, io.EOF):
			return items, nil
		case err != nil:
			return nil, err
		case len(item) > 0:
			items = append(items, &unstructured.Unstructured{Object: item})
		}
	}
}
