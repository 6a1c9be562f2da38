package octavia

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	// monitorAnnotation on an OpenStackCluster holds a [chosenCheck], for which its spec has no fields.
	monitorAnnotation = "kubectl-cp/lb-monitor"
	// monitorPortsAnnotation lists the additional ports that share the API's monitor. None does by default:
	// CAPO's new members would fail an HTTPS check there until a sync gives them a monitor port.
	monitorPortsAnnotation = "kubectl-cp/lb-monitor-ports"
)

var errTimingsUnsupported = errors.New(
	"this release of CAPO has no monitor settings, and would set the timings back to 10, 5, 5 and 3")

// chosenCheck is a stored format.
type chosenCheck struct {
	Version       int    `json:"version"`
	Type          string `json:"type"`
	URLPath       string `json:"urlPath,omitempty"`
	ExpectedCodes string `json:"expectedCodes,omitempty"`
}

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

// timing returns the value at which CAPO keeps one of the monitor's timings.
func (c *capo) timing(object *unstructured.Unstructured, key string) int64 {
	defaults := timings{"delay": 10, "timeout": 5, "maxRetries": 5, "maxRetriesDown": 3}
	return cmp.Or(field[int64](object, c.settings+".monitor."+key), defaults[key])
}

// changedTimings names, in order, the timings that CAPO keeps at another value than the wanted one.
func (c *capo) changedTimings(object *unstructured.Unstructured, wanted timings) []string {
	unchanged := func(key string) bool { return wanted[key] == c.timing(object, key) }
	return slices.DeleteFunc(slices.Sorted(maps.Keys(wanted)), unchanged)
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

// recordMonitor stores a monitor in the OpenStackCluster, and returns a function that undoes that.
func (c *capo) recordMonitor(
	ctx context.Context, current *unstructured.Unstructured, m cluster.Monitor,
) (func(context.Context) error, error) {
	wanted := timingsOf(m)
	if err := c.requireOwnTimings(current, wanted); err != nil {
		return nil, err
	}
	changes, old := map[string]any{}, map[string]any{}
	for _, key := range c.changedTimings(current, wanted) {
		changes[key] = wanted[key]
		old[key] = field[any](current, c.settings+".monitor."+key)
	}
	chosen := chosenCheck{Version: 1, Type: m.Type, URLPath: m.URLPath, ExpectedCodes: m.ExpectedCodes}
	check, err := json.Marshal(chosen)
	if err != nil {
		return nil, err
	}
	var oldCheck any
	if text, found := current.GetAnnotations()[monitorAnnotation]; found {
		oldCheck = text
	}
	if len(changes) == 0 && oldCheck == string(check) {
		return func(context.Context) error { return nil }, nil
	}
	undo := func(ctx context.Context) error {
		_, err := c.patchMonitor(ctx, old, oldCheck)
		return err
	}
	patched, err := c.patchMonitor(ctx, changes, string(check))
	if err == nil && len(c.changedTimings(patched, wanted)) > 0 {
		err = errors.Join(errTimingsUnsupported, undo(ctx))
	}
	if err != nil {
		return nil, fmt.Errorf("OpenStackCluster %s: %w", c.object.GetName(), err)
	}
	return undo, nil
}

// patchMonitor sets timings and the annotation. A nil value removes either.
func (c *capo) patchMonitor(ctx context.Context, values map[string]any, check any) (*unstructured.Unstructured, error) {
	patch := map[string]any{"metadata": map[string]any{
		"uid":         c.object.GetUID(), // The patch fails if the object was recreated.
		"annotations": map[string]any{monitorAnnotation: check},
	}}
	if len(values) > 0 {
		if err := unstructured.SetNestedField(patch, values, strings.Split(c.settings+".monitor", ".")...); err != nil {
			return nil, err
		}
	}
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{FieldManager: "kubectl-cp"}
	return c.in("openstackclusters").Patch(ctx, c.object.GetName(), types.MergePatchType, data, options)
}

func (c *capo) get(ctx context.Context) (*unstructured.Unstructured, error) {
	return c.in("openstackclusters").Get(ctx, c.object.GetName(), metav1.GetOptions{})
}

// chosenMonitor returns the monitor that an OpenStackCluster records, or nil.
func (c *capo) chosenMonitor(object *unstructured.Unstructured) (*cluster.Monitor, error) {
	text, found := object.GetAnnotations()[monitorAnnotation]
	if !found {
		return nil, nil
	}
	var check chosenCheck
	err := json.Unmarshal([]byte(text), &check)
	if err == nil && check.Version != 1 {
		err = fmt.Errorf("version %d is not supported", check.Version)
	}
	m := &cluster.Monitor{
		Type:           check.Type,
		URLPath:        check.URLPath,
		ExpectedCodes:  check.ExpectedCodes,
		Delay:          time.Duration(c.timing(object, "delay")) * time.Second,
		Timeout:        time.Duration(c.timing(object, "timeout")) * time.Second,
		MaxRetries:     int(c.timing(object, "maxRetries")),
		MaxRetriesDown: int(c.timing(object, "maxRetriesDown")),
	}
	if err := cmp.Or(err, balancer.ValidateMonitor(*m)); err != nil {
		return nil, fmt.Errorf("OpenStackCluster %s: the annotation %s is not valid; correct or remove it: %w",
			object.GetName(), monitorAnnotation, err)
	}
	return m, nil
}

// monitoredPools returns the API's pool, and those of the additional ports that are to share its monitor.
func (b *Balancer) monitoredPools(object *unstructured.Unstructured) ([]pool, error) {
	monitored := []pool{b.pools[0]}
	isSeparator := func(r rune) bool { return r == ',' || r == ' ' }
	for port := range strings.FieldsFuncSeq(object.GetAnnotations()[monitorPortsAnnotation], isSeparator) {
		i := slices.IndexFunc(b.pools[1:], func(p pool) bool { return strconv.Itoa(p.port) == port })
		if i < 0 {
			return nil, fmt.Errorf("OpenStackCluster %s: the annotation %s names %q, which is not in additionalPorts",
				object.GetName(), monitorPortsAnnotation, port)
		}
		monitored = append(monitored, b.pools[1+i])
	}
	return monitored, nil
}

// MonitorToRestore returns the monitor that was last chosen for a CAPO cluster if a pool no longer has it, and
// otherwise nil. CAPO makes a TCP monitor whenever it finds none, and adds members without a monitor port.
// Timings are not compared, because CAPO restores those itself.
func (b *Balancer) MonitorToRestore(ctx context.Context) (*cluster.Monitor, error) {
	if b.capo == nil {
		return nil, nil
	}
	current, err := b.capo.get(ctx)
	if err != nil {
		return nil, err
	}
	chosen, err := b.capo.chosenMonitor(current)
	if chosen == nil {
		return nil, err
	}
	monitored, err := b.monitoredPools(current)
	if err != nil {
		return nil, err
	}
	for _, p := range monitored {
		inPlace, err := b.hasMonitor(ctx, p, *chosen)
		if err != nil {
			return nil, b.wrap(err)
		}
		if !inPlace {
			return chosen, nil
		}
	}
	return nil, nil
}

func (b *Balancer) hasMonitor(ctx context.Context, p pool, wanted cluster.Monitor) (bool, error) {
	found, err := b.monitor(ctx, p)
	if err != nil || found == nil {
		return false, err
	}
	sameCheck := found.AdminStateUp && found.Type == wanted.Type &&
		found.URLPath == wanted.URLPath && found.ExpectedCodes == wanted.ExpectedCodes
	if !sameCheck || p == b.pools[0] {
		return sameCheck, nil
	}
	members, err := b.checkedElsewhere(ctx, p, b.monitorPort(p, found))
	return len(members) == 0, err
}
