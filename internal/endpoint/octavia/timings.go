package octavia

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// timings are a monitor's, under the names that they have in an OpenStackCluster.
type timings map[string]int64

func timingsOf(m cluster.Monitor) timings {
	return timings{
		"delay":          int64(m.Delay.Seconds()),
		"timeout":        int64(m.Timeout.Seconds()),
		"maxRetries":     int64(m.MaxRetries),
		"maxRetriesDown": int64(m.MaxRetriesDown),
	}
}

// changedTimings names, in order, the timings that CAPO keeps at another value than the wanted one.
func (c *capo) changedTimings(object *unstructured.Unstructured, wanted timings) []string {
	defaults := timings{"delay": 10, "timeout": 5, "maxRetries": 5, "maxRetriesDown": 3}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(wanted)), func(key string) bool {
		return wanted[key] == cmp.Or(field[int64](object, c.settings+".monitor."+key), defaults[key])
	})
}

// requireOwnTimings refuses a timing that its owner would put back, after which CAPO would reset the monitor.
func (c *capo) requireOwnTimings(object *unstructured.Unstructured, wanted timings) error {
	var owner string
	var edits []string
	for _, key := range c.changedTimings(object, wanted) {
		path := c.settings + ".monitor." + key
		owner = cmp.Or(owner, gitops.Declarer(object, path))
		edits = append(edits, fmt.Sprintf("%s to %d", path, wanted[key]))
	}
	if owner == "" {
		return nil
	}
	return &health.Refusal{
		Reason: fmt.Sprintf("%s sets the monitor's timings in OpenStackCluster %s, and would put them back",
			owner, object.GetName()),
		Hint: "Set " + strings.Join(edits, ", ") + " there. Then run this again, if the type or the path is to change.",
	}
}

// CheckMonitor returns the refusal that [Balancer.SetMonitor] would give, and changes nothing.
func (b *Balancer) CheckMonitor(m cluster.Monitor) error {
	if b.capo == nil {
		return nil
	}
	return b.capo.requireOwnTimings(b.capo.object, timingsOf(m))
}

// setTimings writes the monitor's timings into the spec, and returns a function that undoes that.
func (c *capo) setTimings(ctx context.Context, m cluster.Monitor) (func(context.Context) error, error) {
	current, err := c.in("openstackclusters").Get(ctx, c.object.GetName(), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	wanted := timingsOf(m)
	if err := c.requireOwnTimings(current, wanted); err != nil {
		return nil, err
	}
	changes, old := map[string]any{}, map[string]any{}
	for _, key := range c.changedTimings(current, wanted) {
		changes[key] = wanted[key]
		old[key] = field[any](current, c.settings+".monitor."+key)
	}
	if len(changes) == 0 {
		return func(context.Context) error { return nil }, nil
	}
	patched, err := c.patchTimings(ctx, changes)
	if err == nil && len(c.changedTimings(patched, wanted)) > 0 {
		err = errors.New("this release of CAPO has no monitor settings, " +
			"and would set the timings back to 10, 5, 5 and 3")
	}
	if err != nil {
		return nil, fmt.Errorf("OpenStackCluster %s: %w", c.object.GetName(), err)
	}
	return func(ctx context.Context) error { _, err := c.patchTimings(ctx, old); return err }, nil
}

func (c *capo) patchTimings(ctx context.Context, values map[string]any) (*unstructured.Unstructured, error) {
	patch := map[string]any{"monitor": values}
	for _, key := range slices.Backward(strings.Split(c.settings, ".")) {
		patch = map[string]any{key: patch}
	}
	patch["metadata"] = map[string]any{"uid": c.object.GetUID()} // The patch fails if the object was recreated.
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{FieldManager: "kubectl-cp"}
	return c.in("openstackclusters").Patch(ctx, c.object.GetName(), types.MergePatchType, data, options)
}
