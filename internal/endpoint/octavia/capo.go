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

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube/gitops"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// capo is an OpenStackCluster, and the paths of the fields that moved between its versions.
type capo struct {
	client                          dynamic.Interface
	object                          *unstructured.Unstructured
	version, settings, status, port string
}

// FromCAPO returns the balancer of the named OpenStackCluster, or nil if CAPO manages none for it.
// A backend's name is that of its OpenStackMachine.
func FromCAPO(ctx context.Context, client dynamic.Interface, secrets corev1.SecretsGetter, namespace, clusterName, name string) (lb.Balancer, error) {
	c, err := findCAPO(ctx, client, namespace, name)
	if err != nil {
		return nil, err
	}
	return c.open(ctx, secrets, clusterName)
}

// CAPOSecret names the Secret that [FromCAPO] reads. It is empty if CAPO manages no balancer for the OpenStackCluster.
func CAPOSecret(ctx context.Context, client dynamic.Interface, namespace, name string) (types.NamespacedName, error) {
	c, err := findCAPO(ctx, client, namespace, name)
	if err != nil || !c.managesBalancer() {
		return types.NamespacedName{}, err
	}
	return c.secretName(ctx)
}

func findCAPO(ctx context.Context, client dynamic.Interface, namespace, name string) (*capo, error) {
	var err error
	for _, c := range []*capo{
		{client: client, version: "v1beta2", settings: "spec.apiServer.managedLoadBalancer", status: "status.apiServerManagedLoadBalancer", port: "spec.apiServer.port"},
		{client: client, version: "v1beta1", settings: "spec.apiServerLoadBalancer", status: "status.apiServerLoadBalancer", port: "spec.apiServerPort"},
	} {
		c.object, err = client.Resource(resource(c.version, "openstackclusters")).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			return c, nil
		} else if !apierrors.IsNotFound(err) {
			break
		}
	}
	return nil, fmt.Errorf("OpenStackCluster %s: %w", name, err)
}

func resource(version, plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "infrastructure.cluster.x-k8s.io", Version: version, Resource: plural}
}

// field returns the value at a dotted path, or the zero value.
func field[T any](object *unstructured.Unstructured, path string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...)
	typed, _ := value.(T)
	return typed
}

func (c *capo) managesBalancer() bool {
	settings := field[map[string]any](c.object, c.settings)
	return settings != nil && settings["enabled"] != false
}

func (c *capo) open(ctx context.Context, secrets corev1.SecretsGetter, clusterName string) (lb.Balancer, error) {
	if !c.managesBalancer() {
		return nil, nil //nolint:nilnil // Having no balancer is no error.
	}
	id := field[string](c.object, c.status+".id")
	if id == "" {
		return nil, fmt.Errorf("OpenStackCluster %s: its load balancer has not been created yet", c.object.GetName())
	}
	login, err := c.credentials(ctx, secrets)
	if err != nil {
		return nil, fmt.Errorf("the credentials of OpenStackCluster %s: %w", c.object.GetName(), err)
	}
	var additional []int
	for _, value := range field[[]any](c.object, c.settings+".additionalPorts") {
		if port, ok := value.(int64); ok {
			additional = append(additional, int(port))
		}
	}
	port := cmp.Or(field[int64](c.object, "spec.controlPlaneEndpoint.port"), field[int64](c.object, c.port), apiPort)
	b, err := open(ctx, login, id, int(port), additional)
	if err != nil {
		return nil, err
	}
	b.capo = c
	for i, p := range b.pools {
		b.pools[i].name = fmt.Sprintf("k8s-clusterapi-cluster-%s-%s-kubeapi-%d", c.object.GetNamespace(), clusterName, p.port)
	}
	return b, nil
}

func (c *capo) identityRef(key string) string {
	return field[string](c.object, "spec.identityRef."+key)
}

func (c *capo) secretName(ctx context.Context) (types.NamespacedName, error) {
	if c.identityRef("type") != "ClusterIdentity" {
		return types.NamespacedName{Namespace: c.object.GetNamespace(), Name: c.identityRef("name")}, nil
	}
	identities := c.client.Resource(resource("v1alpha1", "openstackclusteridentities"))
	identity, err := identities.Get(ctx, c.identityRef("name"), metav1.GetOptions{})
	if err == nil {
		err = c.mayUse(ctx, identity)
	}
	if err != nil {
		return types.NamespacedName{}, err
	}
	return types.NamespacedName{
		Namespace: field[string](identity, "spec.secretRef.namespace"),
		Name:      field[string](identity, "spec.secretRef.name"),
	}, nil
}

func (c *capo) credentials(ctx context.Context, secrets corev1.SecretsGetter) (credentials, error) {
	name, err := c.secretName(ctx)
	if err != nil {
		return credentials{}, err
	}
	secret, err := secrets.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return credentials{}, err
	}
	login, err := secretCredentials(secret.Data, c.identityRef("cloudName"), c.identityRef("region"))
	if err != nil {
		return login, fmt.Errorf("secret %s: %w", name, err)
	}
	return login, nil
}

// mayUse holds the cluster to the identity's selector, as CAPO does, whatever our own rights are.
func (c *capo) mayUse(ctx context.Context, identity *unstructured.Unstructured) error {
	raw := field[map[string]any](identity, "spec.namespaceSelector")
	if raw == nil {
		return nil
	}
	var spec metav1.LabelSelector
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw, &spec); err != nil {
		return err
	}
	selector, err := metav1.LabelSelectorAsSelector(&spec)
	if err != nil {
		return err
	}
	namespace, err := c.client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}).Get(ctx, c.object.GetNamespace(), metav1.GetOptions{})
	if err == nil && !selector.Matches(labels.Set(namespace.GetLabels())) {
		return fmt.Errorf("OpenStackClusterIdentity %s does not allow namespace %s", identity.GetName(), namespace.GetName())
	}
	return err
}

func (c *capo) in(plural string) dynamic.ResourceInterface {
	return c.client.Resource(resource(c.version, plural)).Namespace(c.object.GetNamespace())
}

func (c *capo) hasMachineFor(ctx context.Context, p pool, member string) (bool, error) {
	name, ours := strings.CutPrefix(member, p.name+"-")
	if !ours || name == "" || strings.ContainsAny(name, "/%") {
		return false, nil
	}
	_, err := c.in("openstackmachines").Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

func (c *capo) tags() []string {
	tags, _, _ := unstructured.NestedStringSlice(c.object.Object, "spec", "tags")
	return tags
}

// memberSubnet is set only where the balancer is on another network than the machines.
func (c *capo) memberSubnet() string {
	network, subnets := field[string](c.object, c.status+".loadBalancerNetwork.id"), field[[]any](c.object, "status.network.subnets")
	if network == "" || network == field[string](c.object, "status.network.id") || len(subnets) == 0 {
		return ""
	}
	subnet, _ := subnets[0].(map[string]any)
	id, _ := subnet["id"].(string)
	return id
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

// setTimings writes the monitor's timings into the spec, and returns the way back.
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
		err = errors.New("this release of CAPO has no monitor settings, and would set the timings back to 10, 5, 5 and 3")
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
	patch["metadata"] = map[string]any{"uid": c.object.GetUID()} // Fails on a namesake.
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return c.in("openstackclusters").Patch(ctx, c.object.GetName(), types.MergePatchType, data, metav1.PatchOptions{FieldManager: "kubectl-cp"})
}
