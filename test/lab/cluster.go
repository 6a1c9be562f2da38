package lab

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// ClusterSpec describes a workload cluster in the CAPI profile.
type ClusterSpec struct {
	// Namespace defaults to "default", and is created if need be.
	Namespace, Name string
	// Replicas is the number of control-plane Machines, 1 by default.
	Replicas int
	// ClusterClass makes the cluster from a class of the same name.
	ClusterClass bool
	// FailureDomains also become the Nodes' zone labels.
	FailureDomains []string
}

// CreateCluster returns the path of the new cluster's admin kubeconfig when its control plane is ready.
func (l *Lab) CreateCluster(ctx context.Context, spec ClusterSpec) (string, error) {
	spec.Namespace = cmp.Or(spec.Namespace, metav1.NamespaceDefault)
	spec.Replicas = cmp.Or(spec.Replicas, 1)
	client, err := l.managementClient()
	if err != nil {
		return "", err
	}
	items, err := l.clusterManifests(spec)
	if err != nil {
		return "", err
	}
	logf(l.log, "creating cluster %s/%s", spec.Namespace, spec.Name)
	namespace := &unstructured.Unstructured{Object: object{
		"apiVersion": "v1", "kind": "Namespace", "metadata": object{"name": spec.Namespace},
	}}
	_, err = client.Resource(core("namespaces")).Create(ctx, namespace, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", fmt.Errorf("create namespace %s: %w", spec.Namespace, err)
	}
	for _, item := range items {
		resource := client.Resource(resourceOf(item)).Namespace(spec.Namespace)
		what := "the API to accept " + item.GetKind() + " " + item.GetName()
		if err := poll(ctx, what, time.Minute, func(ctx context.Context) error {
			_, err := resource.Create(ctx, item, metav1.CreateOptions{})
			// Other errors come from webhooks that are still starting.
			if apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err) {
				return permanentError{err}
			}
			return err
		}); err != nil {
			return "", err
		}
	}
	timeout := time.Duration(2+2*spec.Replicas) * time.Minute
	if err := poll(ctx, "the control plane of "+spec.Name, timeout, func(ctx context.Context) error {
		return l.machinesReady(ctx, client, spec)
	}); err != nil {
		return "", err
	}
	path := l.WorkloadKubeconfig(spec.Namespace, spec.Name)
	if err := saveKubeconfig(ctx, client, spec, path); err != nil {
		return "", err
	}
	return path, l.WaitReady(ctx, path)
}

// WorkloadKubeconfig returns the path where CreateCluster puts a cluster's admin kubeconfig.
func (l *Lab) WorkloadKubeconfig(namespace, name string) string {
	return l.path("clusters", cmp.Or(namespace, metav1.NamespaceDefault), name+".kubeconfig")
}

// DeleteCluster returns when all that CreateCluster made is gone, but for the namespace.
func (l *Lab) DeleteCluster(ctx context.Context, namespace, name string) error {
	namespace = cmp.Or(namespace, metav1.NamespaceDefault)
	client, err := l.managementClient()
	if err != nil {
		return err
	}
	var items []*unstructured.Unstructured
	for _, class := range []bool{false, true} {
		manifests, err := l.clusterManifests(ClusterSpec{Name: name, ClusterClass: class})
		if err != nil {
			return err
		}
		items = append(items, manifests...)
	}
	// In reverse order the Cluster is deleted first, which deletes its Machines.
	for _, item := range slices.Backward(items) {
		what := "the deletion of " + item.GetKind() + " " + name
		if err := poll(ctx, what, 5*time.Minute, func(ctx context.Context) error {
			err := client.Resource(resourceOf(item)).Namespace(namespace).Delete(ctx, name, metav1.DeleteOptions{})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return cmp.Or(err, errors.New("it is still there"))
		}); err != nil {
			return err
		}
	}
	return os.RemoveAll(l.WorkloadKubeconfig(namespace, name))
}

func (l *Lab) managementClient() (dynamic.Interface, error) {
	if l.Profile() != CAPI {
		return nil, fmt.Errorf("workload clusters need the %s profile, and this lab is %s", CAPI, l.Profile())
	}
	return l.Client(l.Kubeconfig())
}

func (l *Lab) clusterManifests(spec ClusterSpec) ([]*unstructured.Unstructured, error) {
	if !validName(spec.Name) {
		return nil, fmt.Errorf("%q is not a valid cluster name", spec.Name)
	}
	data, err := render("cluster-"+l.CAPIVersion()+".yaml.tmpl", struct {
		ClusterSpec
		Version string
	}{spec, l.KubernetesVersion()})
	if err != nil {
		return nil, err
	}
	return decodeManifests(data)
}

func (l *Lab) machinesReady(ctx context.Context, client dynamic.Interface, spec ClusterSpec) error {
	ofCluster := metav1.ListOptions{LabelSelector: "cluster.x-k8s.io/cluster-name=" + spec.Name}
	list := func(group, version, resource string) (*unstructured.UnstructuredList, error) {
		kind := schema.GroupVersionResource{Group: group, Version: version, Resource: resource}
		return client.Resource(kind).Namespace(spec.Namespace).List(ctx, ofCluster)
	}
	for _, resource := range []string{"labclusters", "labmachines"} {
		infrastructure, err := list(InfrastructureGroup, "v1", resource)
		if err != nil {
			return err
		}
		for _, item := range infrastructure.Items {
			cause, _, _ := unstructured.NestedString(item.Object, "status", "error")
			if cause != "" {
				return permanentError{fmt.Errorf("%s %s: %s", item.GetKind(), item.GetName(), cause)}
			}
		}
	}
	planes, err := list("controlplane.cluster.x-k8s.io", l.CAPIVersion(), "kubeadmcontrolplanes")
	if err != nil {
		return err
	}
	if len(planes.Items) == 0 {
		return errors.New("no KubeadmControlPlane belongs to the cluster")
	}
	plane := &planes.Items[0]
	ready, _, _ := unstructured.NestedInt64(plane.Object, "status", "readyReplicas")
	if ready != int64(spec.Replicas) {
		return fmt.Errorf("%d of %d Machines are ready", ready, spec.Replicas)
	}
	if !conditionTrue(plane, "Available") {
		return errors.New("the KubeadmControlPlane is not available")
	}
	return nil
}

func saveKubeconfig(ctx context.Context, client dynamic.Interface, spec ClusterSpec, path string) error {
	secrets := client.Resource(core("secrets")).Namespace(spec.Namespace)
	secret, err := secrets.Get(ctx, spec.Name+"-kubeconfig", metav1.GetOptions{})
	if err != nil {
		return err
	}
	encoded, _, _ := unstructured.NestedString(secret.Object, "data", "value")
	kubeconfig, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return fmt.Errorf("decode Secret %s: %w", secret.GetName(), err)
	}
	return writeFile(path, kubeconfig, 0o600)
}
