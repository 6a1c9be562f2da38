package capi

import (
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	remediateAnnotation   = "cluster.x-k8s.io/remediate-machine"
	skipDrainAnnotation   = "machine.cluster.x-k8s.io/exclude-node-draining"
	skipVolumesAnnotation = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach"
)

// SetRolloutAfter has the controller replace the Machines that were made before after. It never moves the time back.
func (c *Cluster) SetRolloutAfter(ctx context.Context, field cluster.Field, after time.Time) error {
	o, err := c.get(ctx, field.Kind, c.Namespace, field.Name)
	if err != nil {
		return err
	}
	old, err := time.Parse(time.RFC3339, o.text(field.Path))
	if err == nil && !old.Before(after) {
		return nil
	}
	// The generation changes with the spec alone, whereas the resourceVersion changes with every status.
	keys := strings.Split(field.Path, ".")
	value := any(after.UTC().Format(time.RFC3339))
	for len(keys) > 2 && o.field(strings.Join(keys[:len(keys)-1], ".")) == nil {
		value = map[string]any{keys[len(keys)-1]: value}
		keys = keys[:len(keys)-1]
	}
	return c.patch(ctx, field.Kind, field.Name, types.JSONPatchType, []map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": field.UID},
		{"op": "test", "path": "/metadata/generation", "value": o.GetGeneration()},
		{"op": "add", "path": "/" + strings.Join(keys, "/"), "value": value},
	})
}

// SetRemediate asks the Machine's MachineHealthCheck to have it replaced, or undoes that.
func (c *Cluster) SetRemediate(ctx context.Context, name, uid string, on bool) error {
	return c.annotate(ctx, name, uid, on, remediateAnnotation)
}

// SetSkipDrain keeps a deletion from waiting for pods and volumes that a dead kubelet never releases, or undoes that.
func (c *Cluster) SetSkipDrain(ctx context.Context, name, uid string, on bool) error {
	return c.annotate(ctx, name, uid, on, skipDrainAnnotation, skipVolumesAnnotation)
}

// DeleteMachine deletes the Machine that has this name and UID, if it is still there.
func (c *Cluster) DeleteMachine(ctx context.Context, name, uid string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	machines := c.API.Conn().Dynamic.Resource(c.resource(kindMachine)).Namespace(c.Namespace)
	err := machines.Delete(ctx, name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(uid)})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete Machine %s: %w", name, err)
	}
	return nil
}
