package capi

import (
	"context"
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const (
	deleteAnnotation = "cluster.x-k8s.io/delete-machine"
	preDrainHook     = "pre-drain.delete.hook.machine.cluster.x-k8s.io/kubectl-cp"
	preTerminateHook = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kubectl-cp"
	// annotationValue is the value of our annotations, which tells them from an operator's own.
	annotationValue = "kubectl-cp"
)

// SetDeleteAnnotation makes the Machine the controller's next choice for deletion, or undoes that.
func (c *Cluster) SetDeleteAnnotation(ctx context.Context, name, uid string, on bool) error {
	return c.annotate(ctx, name, uid, on, deleteAnnotation)
}

// SetPreDrainHook keeps a Machine's deletion from starting, or lets it go on. The controller chooses no
// other Machine while one is being deleted.
func (c *Cluster) SetPreDrainHook(ctx context.Context, name, uid string, on bool) error {
	return c.annotate(ctx, name, uid, on, preDrainHook)
}

// SetPreTerminateHook keeps a Machine that is being deleted from losing its host, or lets it go. From Kubernetes
// 1.31 on, the controller keeps its etcd member too.
func (c *Cluster) SetPreTerminateHook(ctx context.Context, name, uid string, on bool) error {
	return c.annotate(ctx, name, uid, on, preTerminateHook)
}

// SetBackendDrained records that the Machine is out of the load balancer on purpose, or undoes that.
func (c *Cluster) SetBackendDrained(ctx context.Context, name, uid string, on bool) error {
	return c.annotate(ctx, name, uid, on, lb.DrainedAnnotation)
}

func (c *Cluster) annotate(ctx context.Context, name, uid string, on bool, keys ...string) error {
	var value any
	if on {
		value = annotationValue
	}
	annotations := map[string]any{}
	for _, key := range keys {
		annotations[key] = value
	}
	// A UID cannot change, so the patch fails on another Machine of this name.
	return c.patch(ctx, kindMachine, name, types.MergePatchType, map[string]any{
		"metadata": map[string]any{"uid": uid, "annotations": annotations},
	})
}

// SetReplicas writes the field, provided that it is the same object's and still holds from.
// A resourceVersion would be too strict, since the controller updates the status all the time.
func (c *Cluster) SetReplicas(ctx context.Context, field cluster.Field, from, to int) error {
	path := "/" + strings.ReplaceAll(field.Path, ".", "/")
	return c.patch(ctx, field.Kind, field.Name, types.JSONPatchType, []map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": field.UID},
		{"op": "test", "path": path, "value": from},
		{"op": "replace", "path": path, "value": to},
	})
}

func (c *Cluster) patch(ctx context.Context, kind, name string, style types.PatchType, patch any) error {
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout) // Webhooks have ten seconds each.
	defer cancel()
	objects := c.API.Conn().Dynamic.Resource(c.resource(kind)).Namespace(c.Namespace)
	_, err = objects.Patch(ctx, name, style, data, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return err
}
