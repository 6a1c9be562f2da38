package nodelocal

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// These match a setting in YAML, so that its value can be replaced and the comments kept.
var (
	serverLine   = regexp.MustCompile(`(?m)^([ \t-]*server:[ \t]*["']?)([^\s"']+)`)
	endpointLine = regexp.MustCompile(`(?m)^(controlPlaneEndpoint:[ \t]*["']?)([^\s"']+)`)
)

func serversIn(kubeconfig string) []string {
	var servers []string
	for _, match := range serverLine.FindAllStringSubmatch(kubeconfig, -1) {
		servers = append(servers, match[2])
	}
	return servers
}

// reference is the place in a ConfigMap that names the API's server.
type reference struct {
	namespace, name, key string
	line                 *regexp.Regexp
	// scheme is empty where the value is a host:port.
	scheme string
}

func kubeProxyReference() reference {
	return reference{metav1.NamespaceSystem, "kube-proxy", "kubeconfig.conf", serverLine, "https://"}
}

func references() []reference {
	return []reference{
		{metav1.NamespacePublic, "cluster-info", "kubeconfig", serverLine, "https://"},
		kubeProxyReference(),
		{metav1.NamespaceSystem, "kubeadm-config", "ClusterConfiguration", endpointLine, ""},
	}
}

func (r reference) String() string { return r.namespace + "/" + r.name }

// get returns an empty ConfigMap if there is none.
func (r reference) get(ctx context.Context, client kubernetes.Interface) (*corev1.ConfigMap, error) {
	stored, err := client.CoreV1().ConfigMaps(r.namespace).Get(ctx, r.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.ConfigMap{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the ConfigMap %s: %w", r, err)
	}
	return stored, nil
}

func (r reference) edit(text string, c Change) string {
	return r.line.ReplaceAllStringFunc(text, func(line string) string {
		match := r.line.FindStringSubmatch(line)
		name, _ := splitURL("https://" + strings.TrimPrefix(match[2], "https://"))
		if c.Removed.at(name) == nil {
			return line
		}
		value := r.scheme + c.endpointAfter()
		// YAML would read a bare IPv6 address in brackets as a list.
		if strings.HasPrefix(value, "[") && !strings.ContainsAny(match[1], `"'`) {
			value = `"` + value + `"`
		}
		return match[1] + value
	})
}

// KubeProxyHost returns the host that kube-proxy is told to connect to, or "" if it has no ConfigMap.
func KubeProxyHost(ctx context.Context, client kubernetes.Interface) (string, error) {
	return kubeProxyReference().host(ctx, client)
}

func (r reference) host(ctx context.Context, client kubernetes.Interface) (string, error) {
	stored, err := r.get(ctx, client)
	if err != nil {
		return "", err
	}
	servers := serversIn(stored.Data[r.key])
	if len(servers) == 0 {
		return "", nil
	}
	name, _ := splitURL(servers[0])
	return name, nil
}

// InspectConfigMaps describes what [UpdateConfigMaps] would change.
func InspectConfigMaps(ctx context.Context, client kubernetes.Interface, c Change) ([]string, error) {
	var edits []string
	for _, r := range references() {
		stored, err := r.get(ctx, client)
		if err != nil {
			return nil, err
		}
		if r.edit(stored.Data[r.key], c) == stored.Data[r.key] {
			continue
		}
		edit := fmt.Sprintf("The ConfigMap %s gets %s as the API's server", r, c.endpointAfter())
		if r == kubeProxyReference() {
			edit += ", and kube-proxy's pods are restarted"
		}
		edits = append(edits, edit+".")
	}
	return edits, nil
}

// UpdateConfigMaps puts the cluster's endpoint, or else a node that serves, where one of kubeadm's ConfigMaps names
// a removed node. [RestartKubeProxy] must follow. now is the time by the API's clock.
func UpdateConfigMaps(ctx context.Context, client kubernetes.Interface, c Change, now time.Time) error {
	for _, r := range references() {
		stored, err := r.get(ctx, client)
		if err != nil {
			return err
		}
		edited := r.edit(stored.Data[r.key], c)
		if edited == stored.Data[r.key] {
			continue
		}
		stored.Data[r.key] = edited
		if r == kubeProxyReference() {
			metav1.SetMetaDataAnnotation(&stored.ObjectMeta, restartAnnotation, now.UTC().Format(time.RFC3339))
		}
		err = r.update(ctx, client, stored)
		if err != nil {
			return err
		}
	}
	return nil
}

func (r reference) update(ctx context.Context, client kubernetes.Interface, stored *corev1.ConfigMap) error {
	options := metav1.UpdateOptions{FieldManager: kube.FieldManager}
	_, err := client.CoreV1().ConfigMaps(r.namespace).Update(ctx, stored, options)
	if err != nil {
		return fmt.Errorf("update the ConfigMap %s: %w", r, err)
	}
	return nil
}
