package capi

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
)

// SetPaused stops every controller of the Cluster, or lets them go on.
func (c *Cluster) SetPaused(ctx context.Context, paused bool) error {
	var value any
	if paused {
		value = true
	}
	// A UID cannot change, so the patch fails on another Cluster of this name.
	return c.patch(ctx, kindCluster, c.Name, types.MergePatchType, map[string]any{
		"metadata": map[string]any{"uid": c.UID},
		"spec":     map[string]any{"paused": value},
	})
}
