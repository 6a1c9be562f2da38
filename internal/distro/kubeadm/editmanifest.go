package kubeadm

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// ParsePod reads a static pod's manifest.
func ParsePod(manifest string) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	err := k8syaml.Unmarshal([]byte(manifest), pod)
	if err == nil && len(pod.Spec.Containers) == 0 {
		err = errors.New("it has no container")
	}
	return pod, err
}

// FlagValues returns every value of a flag on the command line of a pod's first container.
func FlagValues(pod *corev1.Pod, name string) []string {
	words := slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args)
	var values []string
	for i := range words {
		value, length := flagAt(words[i:], name)
		if length > 0 {
			values = append(values, value)
		}
	}
	return values
}

// flagAt returns the value of the flag if the words begin with it, and how many of them it takes up.
func flagAt(words []string, name string) (value string, length int) {
	found, value, hasValue := strings.Cut(strings.TrimLeft(words[0], "-"), "=")
	switch {
	case found != name || !strings.HasPrefix(words[0], "-"):
		return "", 0
	case hasValue:
		return value, 1
	case len(words) > 1 && !strings.HasPrefix(words[1], "-"):
		return words[1], 2
	}
	return "true", 1
}

// EditManifest returns a static pod's manifest with the change. Comments and the order of what stays are kept, and a
// manifest that already has the change is returned as it is.
func EditManifest(manifest string, change cluster.ComponentChange) (string, error) {
	pod, err := ParsePod(manifest)
	if err != nil {
		return "", err
	}
	document, err := parseDocument(manifest)
	if err != nil {
		return "", err
	}
	spec := child(document.Content[0], "spec")
	containers := child(spec, "containers")
	isProgram := func(word string) bool { return path.Base(word) == change.Component && !strings.Contains(word, " ") }
	first := pod.Spec.Containers[0]
	if containers == nil || len(containers.Content) == 0 || !slices.ContainsFunc(first.Command, isProgram) {
		return "", fmt.Errorf("its first container does not run %s directly", change.Component)
	}
	container := containers.Content[0]
	var replaced []string
	for _, flag := range change.Flags {
		old := FlagValues(pod, flag.Name)
		if !slices.Equal(old, flag.Values) {
			replaced = append(replaced, old...)
			setArgument(container, flag)
		}
	}
	for _, name := range obsoleteVolumes(pod, change, replaced) {
		removeNamed(spec, "volumes", name)
		removeNamed(container, "volumeMounts", name)
	}
	for _, mount := range change.Mounts {
		shown, err := shows(pod, mount)
		if err != nil {
			return "", err
		}
		if !shown {
			name := volumeName(mount.Path)
			hostPath := mapping("path", mount.Path, "type", pathType(mount))
			appendItem(spec, "volumes", mapping("hostPath", hostPath, "name", name))
			appendItem(container, "volumeMounts",
				mapping("mountPath", mount.Path, "name", name, "readOnly", !mount.Writable))
		}
	}
	edited, err := encodeIfChanged(manifest, document)
	if err != nil {
		return "", err
	}
	return edited, checkEdited(edited, change.Flags)
}

// checkEdited reads a manifest as the kubelet will, which follows the aliases and merge keys that an edit does not.
func checkEdited(manifest string, flags []cluster.Flag) error {
	pod, err := ParsePod(manifest)
	if err != nil {
		return err
	}
	for _, flag := range flags {
		if !slices.Equal(FlagValues(pod, flag.Name), flag.Values) {
			return fmt.Errorf("--%s cannot be changed in it; write its command line without YAML's aliases", flag.Name)
		}
	}
	return nil
}

// setArgument puts the flag's values where it first stands, or else at the end of the command line.
func setArgument(container *yaml.Node, flag cluster.Flag) {
	var wanted []*yaml.Node
	for _, value := range flag.Values {
		wanted = append(wanted, scalar("--"+flag.Name+"="+value))
	}
	var last *yaml.Node
	for _, list := range []*yaml.Node{child(container, "command"), child(container, "args")} {
		if list == nil || list.Kind != yaml.SequenceNode {
			continue
		}
		last = list
		var words []string
		for _, item := range list.Content {
			words = append(words, item.Value)
		}
		var kept []*yaml.Node
		for i := 0; i < len(words); i++ {
			_, length := flagAt(words[i:], flag.Name)
			if length == 0 {
				kept = append(kept, list.Content[i])
				continue
			}
			if len(wanted) > 0 {
				wanted[0].HeadComment, wanted[0].LineComment = list.Content[i].HeadComment, list.Content[i].LineComment
			}
			kept, wanted = append(kept, wanted...), nil
			i += length - 1
		}
		list.Content = kept
	}
	if last != nil {
		last.Content = append(last.Content, wanted...)
	}
}

// Sees reports whether a pod's first container sees the host's file under the same path.
func Sees(pod *corev1.Pod, file string) bool {
	return nodetemplate.HostPath(pod, file) == file
}

// shows reports whether the pod has a volume that does what the mount would.
func shows(pod *corev1.Pod, mount cluster.Mount) (bool, error) {
	var deepest corev1.VolumeMount
	for _, existing := range pod.Spec.Containers[0].VolumeMounts {
		dir := path.Clean(existing.MountPath)
		if strings.HasPrefix(mount.Path+"/", strings.TrimSuffix(dir, "/")+"/") && len(dir) > len(deepest.MountPath) {
			deepest = existing
			deepest.MountPath = dir
		}
	}
	switch {
	case deepest.Name == "":
		return false, nil
	case mount.Writable && !deepest.ReadOnly, !mount.Writable && Sees(pod, mount.Path):
		return true, nil
	}
	return false, fmt.Errorf("%s lies in the volume %s, which is read-only or shows another path of the host",
		mount.Path, deepest.Name)
}

// obsoleteVolumes names the volumes that we once added for the replaced values, if no flag needs them any more.
func obsoleteVolumes(pod *corev1.Pod, change cluster.ComponentChange, replaced []string) []string {
	var values []string
	words := slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args)
	for i, word := range words {
		name, _, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
		value, length := flagAt(words[i:], name)
		if length > 0 && !slices.ContainsFunc(change.Flags, func(f cluster.Flag) bool { return f.Name == name }) {
			values = append(values, value)
		}
	}
	for _, flag := range change.Flags {
		values = append(values, flag.Values...)
	}
	for _, mount := range change.Mounts {
		values = append(values, mount.Path)
	}
	var names []string
	for _, value := range replaced {
		for _, mounted := range []string{value, path.Dir(value)} {
			needs := func(other string) bool { return strings.HasPrefix(other+"/", mounted+"/") }
			if path.IsAbs(mounted) && !slices.ContainsFunc(values, needs) {
				names = append(names, volumeName(mounted))
			}
		}
	}
	return names
}

func volumeName(mounted string) string {
	sum := sha256.Sum256([]byte(mounted))
	return fmt.Sprintf("kubectl-cp-%x", sum[:5])
}

func pathType(mount cluster.Mount) string {
	if mount.Writable {
		return string(corev1.HostPathDirectoryOrCreate)
	}
	return string(corev1.HostPathFile)
}

func parseDocument(text string) (*yaml.Node, error) {
	var document yaml.Node
	err := yaml.Unmarshal([]byte(strings.ReplaceAll(text, "\r\n", "\n")), &document)
	if err == nil && (len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode) {
		err = errors.New("it is not a YAML mapping")
	}
	return &document, err
}

// encodeIfChanged writes the document as kubeadm does, unless it means the same as the original.
func encodeIfChanged(original string, document *yaml.Node) (string, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(document), encoder.Close())
	before, _ := k8syaml.YAMLToJSON([]byte(original)) // It has been parsed before.
	after, afterErr := k8syaml.YAMLToJSON(out.Bytes())
	if bytes.Equal(before, after) {
		return original, err
	}
	return out.String(), errors.Join(err, afterErr)
}

// scalar quotes a string wherever any version of YAML would read another type.
func scalar(value any) *yaml.Node {
	node, isNode := value.(*yaml.Node)
	if !isNode {
		node = &yaml.Node{}
		_ = node.Encode(value) // A string or a boolean cannot fail.
	}
	return node
}

func mapping(pairs ...any) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for _, item := range pairs {
		node.Content = append(node.Content, scalar(item))
	}
	return node
}

// ensureChild returns the value of a key, which it first makes an empty node of that kind if it is missing or null.
func ensureChild(parent *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	value := child(parent, key)
	if value == nil {
		value = &yaml.Node{}
		parent.Content = append(parent.Content, scalar(key), value)
	}
	if len(value.Content) == 0 {
		*value = yaml.Node{Kind: kind}
	}
	return value
}

func appendItem(parent *yaml.Node, key string, item *yaml.Node) {
	list := ensureChild(parent, key, yaml.SequenceNode)
	list.Content = append(list.Content, item)
}

func removeKey(parent *yaml.Node, key string) {
	for i := 0; i+1 < len(parent.Content); i += 2 {
		if parent.Content[i].Value == key {
			parent.Content = slices.Delete(parent.Content, i, i+2)
			return
		}
	}
}

// removeNamed removes the items of that name from a list, and the list if that empties it.
func removeNamed(parent *yaml.Node, key, name string) {
	list := child(parent, key)
	if list == nil || len(list.Content) == 0 {
		return
	}
	list.Content = slices.DeleteFunc(list.Content, func(item *yaml.Node) bool {
		return child(item, "name") != nil && child(item, "name").Value == name
	})
	if len(list.Content) == 0 {
		removeKey(parent, key)
	}
}
