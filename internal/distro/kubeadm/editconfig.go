package kubeadm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// ArgsStyle is how a ClusterConfiguration holds a component's extraArgs.
type ArgsStyle bool

// kubeadm's v1beta3 and Cluster API's v1beta1 have a map. Their successors have a list, in which a flag may repeat.
const (
	ArgsAsMap  ArgsStyle = false
	ArgsAsList ArgsStyle = true
)

// WithChanges returns the stored ClusterConfiguration with the changes, in the version that it has.
func (c *Config) WithChanges(changes []cluster.ComponentChange) (string, error) {
	version := strings.TrimPrefix(c.APIVersion, "kubeadm.k8s.io/")
	if version != "v1beta3" && version != "v1beta4" {
		return "", fmt.Errorf("%s has the version %q, and only v1beta3 and v1beta4 can be edited",
			configMapName, version)
	}
	return EditClusterConfiguration(c.Text(), version == "v1beta4", changes)
}

// Store replaces the ClusterConfiguration, unless someone has changed it since it was read.
func (c *Config) Store(ctx context.Context, client kubernetes.Interface, text string) error {
	if text == c.Text() {
		return nil
	}
	updated := c.stored.DeepCopy()
	updated.Data[configMapKey] = text
	options := metav1.UpdateOptions{FieldManager: kube.FieldManager}
	_, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Update(ctx, updated, options)
	return err
}

// EditClusterConfiguration returns a ClusterConfiguration from which kubeadm writes manifests that have the changes.
// One that needs no edit is returned as it is. It has no place for the flags of an external etcd.
func EditClusterConfiguration(text string, style ArgsStyle, changes []cluster.ComponentChange) (string, error) {
	config, err := ParseManifestConfig(text)
	if err != nil {
		return "", err
	}
	document, err := parseDocument(text)
	if err != nil {
		return "", err
	}
	for _, change := range changes {
		if change.Component == kube.Etcd && config.Etcd.External != nil {
			continue
		}
		pod := config.typicalPod(change.Component)
		section := func() *yaml.Node { return sectionOf(document.Content[0], change.Component) }
		err := editSection(section, style, pod, config.extraArgs(change.Component), change)
		if err != nil {
			return "", fmt.Errorf("%s: %w", change.Component, err)
		}
	}
	return encodeIfChanged(text, document)
}

func (c *ManifestConfig) extraArgs(component string) namedValues {
	return map[string]namedValues{
		kube.APIServer:         c.APIServer.ExtraArgs,
		kube.ControllerManager: c.ControllerManager.ExtraArgs,
		kube.Scheduler:         c.Scheduler.ExtraArgs,
		kube.Etcd:              c.Etcd.Local.ExtraArgs,
	}[component]
}

func sectionOf(root *yaml.Node, component string) *yaml.Node {
	keys := map[string][]string{
		kube.APIServer:         {"apiServer"},
		kube.ControllerManager: {"controllerManager"},
		kube.Scheduler:         {"scheduler"},
		kube.Etcd:              {"etcd", "local"},
	}
	for _, key := range keys[component] {
		root = ensureChild(root, key, yaml.MappingNode)
	}
	return root
}

// editSection edits one component's part, which section creates if need be. pod is what kubeadm makes of it now.
func editSection(
	section func() *yaml.Node, style ArgsStyle, pod *corev1.Pod, extraArgs namedValues, change cluster.ComponentChange,
) error {
	var replaced []string
	for _, flag := range change.Flags {
		if slices.Equal(extraArgs[flag.Name], flag.Values) {
			continue
		}
		if style == ArgsAsMap && len(flag.Values) > 1 {
			return fmt.Errorf("this version of the configuration cannot hold --%s more than once", flag.Name)
		}
		replaced = append(replaced, extraArgs[flag.Name]...)
		setExtraArg(section(), style, flag)
	}
	for _, name := range obsoleteVolumes(pod, change, replaced) {
		removeNamed(section(), "extraVolumes", name)
	}
	for _, mount := range change.Mounts {
		shown, err := shows(pod, mount)
		switch {
		case err != nil:
			return err
		case shown:
		case change.Component == kube.Etcd:
			return fmt.Errorf("kubeadm cannot mount %s for etcd; put it beside etcd's certificates", mount.Path)
		default:
			appendItem(section(), "extraVolumes", mapping("hostPath", mount.Path, "mountPath", mount.Path,
				"name", volumeName(mount.Path), "pathType", pathType(mount), "readOnly", !mount.Writable))
		}
	}
	return nil
}

func setExtraArg(section *yaml.Node, style ArgsStyle, flag cluster.Flag) {
	const key = "extraArgs"
	if style == ArgsAsList {
		removeNamed(section, key, flag.Name)
		for _, value := range flag.Values {
			appendItem(section, key, mapping("name", flag.Name, "value", value))
		}
		return
	}
	args := ensureChild(section, key, yaml.MappingNode)
	removeKey(args, flag.Name)
	for _, value := range flag.Values {
		args.Content = append(args.Content, scalar(flag.Name), scalar(value))
	}
	if len(args.Content) == 0 {
		removeKey(section, key)
	}
}

// typicalPod is what kubeadm makes for a component, less what depends on the host.
func (c *ManifestConfig) typicalPod(component string) *corev1.Pod {
	return c.pod(component, &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}})
}

// Values returns the values that kubeadm gives a flag, by the configuration or by itself.
func (c *ManifestConfig) Values(component, flag string) []string {
	return FlagValues(c.typicalPod(component), flag)
}

// Names reports whether kubeadm gives any flag of the component that value.
func (c *ManifestConfig) Names(component, value string) bool {
	return slices.ContainsFunc(c.typicalPod(component).Spec.Containers[0].Command, func(word string) bool {
		return strings.HasSuffix(word, "="+value)
	})
}
