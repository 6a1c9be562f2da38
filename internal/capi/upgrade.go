package capi

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// VersionOwners returns the objects that set the Cluster's version: itself if it has a topology, and otherwise its
// KubeadmControlPlane and then its MachineDeployments.
func (c *Cluster) VersionOwners(ctx context.Context) ([]cluster.VersionOwner, error) {
	clusterObject, err := c.get(ctx, kindCluster, c.Namespace, c.Name)
	if err != nil {
		return nil, err
	}
	if clusterObject.text("spec.topology.version") != "" {
		owner := versionOwner(clusterObject, "spec.topology.version")
		for _, entry := range clusterObject.items(topologyDeployments) {
			const prefix = "topology.cluster.x-k8s.io/"
			if entry.annotated(prefix+"defer-upgrade") || entry.annotated(prefix+"hold-upgrade-sequence") {
				owner.Held = append(owner.Held, entry.text("name"))
			}
		}
		return []cluster.VersionOwner{owner}, nil
	}
	kcp, err := c.get(ctx, kindControlPlane, c.Namespace, c.controlPlane)
	if err != nil {
		return nil, err
	}
	deployments, err := c.list(ctx, cluster.KindMachineDeployment, c.Namespace, clusterLabel+"="+c.Name)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(deployments, func(a, b object) int { return strings.Compare(a.GetName(), b.GetName()) })
	owners := []cluster.VersionOwner{versionOwner(kcp, "spec.version",
		"spec.machineTemplate.spec.infrastructureRef", "spec.machineTemplate.infrastructureRef")}
	for _, o := range deployments {
		owners = append(owners, versionOwner(o, "spec.template.spec.version", "spec.template.spec.infrastructureRef"))
	}
	return owners, nil
}

func versionOwner(o object, versionPath string, templatePaths ...string) cluster.VersionOwner {
	owned := func(path string) cluster.Field {
		field := fieldOf(o, path)
		field.GitOps = gitops.Owner(o, gitops.Path(path))
		return field
	}
	owner := cluster.VersionOwner{
		Field:    owned(versionPath),
		Version:  o.text(versionPath),
		OnDelete: o.text("spec.rollout.strategy.type", "spec.strategy.type") == "OnDelete",
	}
	for _, path := range templatePaths {
		if o.field(path) == nil {
			continue
		}
		// A reference may be owned as a whole.
		owner.TemplateField = owned(path)
		owner.TemplateField.Path += ".name"
		owner.Template, owner.TemplateKind = o.text(path+".name"), o.text(path+".kind")
		owner.TemplateGroup, _, _ = strings.Cut(o.text(path+".apiGroup", path+".apiVersion"), "/")
	}
	return owner
}

// CheckTemplate fails unless there is a machine template of that name, of the kind that the owner has now.
func (c *Cluster) CheckTemplate(ctx context.Context, owner cluster.VersionOwner, name string) error {
	_, err := read(ctx, c.API, func(ctx context.Context, conn *kube.Conn) (*unstructured.Unstructured, error) {
		group := &metav1.APIGroup{}
		err := conn.Discovery().RESTClient().Get().AbsPath("/apis", owner.TemplateGroup).
			SetHeader("Accept", "application/json").Do(ctx).Into(group)
		if err != nil {
			return nil, err
		}
		resource := schema.GroupVersionResource{
			Group:    owner.TemplateGroup,
			Version:  group.PreferredVersion.Version,
			Resource: strings.ToLower(owner.TemplateKind) + "s",
		}
		return conn.Dynamic.Resource(resource).Namespace(c.Namespace).Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil {
		return fmt.Errorf("read %s %s: %w", owner.TemplateKind, name, err)
	}
	return nil
}

// SetFields writes the fields at the dotted paths in one request, provided that it is still the same object.
// A list is replaced as a whole.
func (c *Cluster) SetFields(ctx context.Context, o cluster.Field, values map[string]any) error {
	// A UID cannot change, so the patch fails on another object of this name.
	patch := map[string]any{"metadata": map[string]any{"uid": o.UID}}
	for path, value := range values {
		keys := strings.Split(path, ".")
		parent := patch
		for _, key := range keys[:len(keys)-1] {
			if parent[key] == nil {
				parent[key] = map[string]any{}
			}
			parent = parent[key].(map[string]any)
		}
		parent[keys[len(keys)-1]] = value
	}
	return c.patch(ctx, o.Kind, o.Name, types.MergePatchType, patch)
}
