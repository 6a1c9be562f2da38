// Package capi reads and writes the objects of a Cluster API management cluster, in v1beta2 or v1beta1.
package capi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

const (
	coreGroup           = "cluster.x-k8s.io"
	controlPlaneGroup   = "controlplane.cluster.x-k8s.io"
	infrastructureGroup = "infrastructure.cluster.x-k8s.io"
	callTimeout         = 15 * time.Second
)

// ErrNotInstalled means that the cluster serves no Cluster API.
var ErrNotInstalled = errors.New("this cluster does not run Cluster API")

// Management is a cluster that holds Cluster API objects.
type Management struct {
	API *kube.API
	// Version is the API version in use.
	Version string
}

// Discover picks the newest API version that both sides know.
func Discover(ctx context.Context, api *kube.API) (*Management, error) {
	group, err := read(ctx, api, func(ctx context.Context, conn *kube.Conn) (*metav1.APIGroup, error) {
		group := &metav1.APIGroup{}
		err := conn.Discovery().RESTClient().Get().AbsPath("/apis", coreGroup).
			SetHeader("Accept", "application/json").Do(ctx).Into(group)
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return group, err
	})
	if err != nil {
		return nil, fmt.Errorf("ask %s for its APIs: %w", api.Server(), err)
	}
	if group == nil {
		return nil, ErrNotInstalled
	}
	var served []string
	for _, version := range group.Versions {
		served = append(served, version.Version)
	}
	for _, version := range []string{"v1beta2", "v1beta1"} {
		if slices.Contains(served, version) {
			return &Management{API: api, Version: version}, nil
		}
	}
	return nil, fmt.Errorf("this cluster serves Cluster API %s, and kubectl-cp knows v1beta2 and v1beta1",
		strings.Join(served, ", "))
}

func read[T any](ctx context.Context, api *kube.API, f func(context.Context, *kube.Conn) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return kube.Read(ctx, api, f)
}

func (m *Management) resource(kind string) schema.GroupVersionResource {
	group := coreGroup
	if kind == kindControlPlane {
		group = controlPlaneGroup
	}
	return schema.GroupVersionResource{Group: group, Version: m.Version, Resource: strings.ToLower(kind) + "s"}
}

func (m *Management) get(ctx context.Context, kind, namespace, name string) (object, error) {
	found, err := read(ctx, m.API, func(ctx context.Context, conn *kube.Conn) (*unstructured.Unstructured, error) {
		return conn.Dynamic.Resource(m.resource(kind)).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	})
	return object{found}, err
}

func (m *Management) list(ctx context.Context, kind, namespace, selector string) ([]object, error) {
	found, err := read(ctx, m.API, func(ctx context.Context, conn *kube.Conn) (*unstructured.UnstructuredList, error) {
		return conn.Dynamic.Resource(m.resource(kind)).Namespace(namespace).List(ctx,
			metav1.ListOptions{LabelSelector: selector})
	})
	if err != nil {
		return nil, err
	}
	objects := make([]object, len(found.Items))
	for i := range found.Items {
		objects[i] = object{&found.Items[i]}
	}
	return objects, nil
}

// Clusters lists the Clusters of a namespace, or of all namespaces if it is empty.
func (m *Management) Clusters(ctx context.Context, namespace, selector string) ([]*Cluster, error) {
	objects, err := m.list(ctx, kindCluster, namespace, selector)
	if err != nil {
		return nil, fmt.Errorf("list Clusters: %w", err)
	}
	clusters := make([]*Cluster, len(objects))
	for i, o := range objects {
		clusters[i] = m.cluster(o)
	}
	return clusters, nil
}

// Cluster finds one Cluster.
func (m *Management) Cluster(ctx context.Context, namespace, name string) (*Cluster, error) {
	o, err := m.get(ctx, kindCluster, namespace, name)
	if err != nil {
		return nil, err
	}
	return m.cluster(o), nil
}

func (m *Management) cluster(o object) *Cluster {
	c := &Cluster{
		Management:  m,
		Namespace:   o.GetNamespace(),
		Name:        o.GetName(),
		UID:         o.GetUID(),
		Annotations: o.GetAnnotations(),
	}
	c.InfrastructureKind = o.text("spec.infrastructureRef.kind")
	c.InfrastructureName = o.text("spec.infrastructureRef.name")
	c.created = o.GetCreationTimestamp().Time
	c.hasEndpoint = o.text("spec.controlPlaneEndpoint.host") != ""
	if o.text("spec.controlPlaneRef.kind") == kindControlPlane {
		c.controlPlane = o.text("spec.controlPlaneRef.name")
	}
	return c
}
