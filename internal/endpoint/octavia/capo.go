package octavia

import (
	"cmp"
	"context"
	"fmt"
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
func FromCAPO(
	ctx context.Context, client dynamic.Interface, secrets corev1.SecretsGetter, namespace, clusterName, name string,
) (lb.Balancer, error) {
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
		{
			client:   client,
			version:  "v1beta2",
			settings: "spec.apiServer.managedLoadBalancer",
			status:   "status.apiServerManagedLoadBalancer",
			port:     "spec.apiServer.port",
		},
		{
			client:   client,
			version:  "v1beta1",
			settings: "spec.apiServerLoadBalancer",
			status:   "status.apiServerLoadBalancer",
			port:     "spec.apiServerPort",
		},
	} {
		clusters := client.Resource(resource(c.version, "openstackclusters")).Namespace(namespace)
		c.object, err = clusters.Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			return c, nil
		}
		if !apierrors.IsNotFound(err) {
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
		return nil, nil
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
	prefix := fmt.Sprintf("k8s-clusterapi-cluster-%s-%s-kubeapi", c.object.GetNamespace(), clusterName)
	for i, p := range b.pools {
		b.pools[i].name = fmt.Sprintf("%s-%d", prefix, p.port)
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
		err = c.checkNamespaceSelector(ctx, identity)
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

// checkNamespaceSelector enforces the identity's selector as CAPO does, whatever our own rights are.
func (c *capo) checkNamespaceSelector(ctx context.Context, identity *unstructured.Unstructured) error {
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
	namespaces := c.client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"})
	namespace, err := namespaces.Get(ctx, c.object.GetNamespace(), metav1.GetOptions{})
	if err == nil && !selector.Matches(labels.Set(namespace.GetLabels())) {
		return fmt.Errorf("OpenStackClusterIdentity %s does not allow namespace %s",
			identity.GetName(), namespace.GetName())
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
	network := field[string](c.object, c.status+".loadBalancerNetwork.id")
	subnets := field[[]any](c.object, "status.network.subnets")
	if network == "" || network == field[string](c.object, "status.network.id") || len(subnets) == 0 {
		return ""
	}
	subnet, _ := subnets[0].(map[string]any)
	id, _ := subnet["id"].(string)
	return id
}
