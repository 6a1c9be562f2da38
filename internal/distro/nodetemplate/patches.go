package nodetemplate

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// patchFileName is kubeadm's rule: TARGET[SUFFIX][+TYPE].EXTENSION.
var patchFileName = regexp.MustCompile(
	`^(etcd|kube-apiserver|kube-controller-manager|kube-scheduler|kubeletconfiguration)` +
		`[^.+]*(?:\+(\w+))?.*\.(?:json|yaml)$`,
)

// applyPatches applies the operator's patches on top of the peers' pods. The peers have probably had
// the same patches, so kubeadm cannot be left to do it: what a patch appends would be there twice.
func (t *Template) applyPatches(in Input) error {
	t.KubeletPatches = map[string][]byte{}
	for _, file := range slices.Sorted(maps.Keys(in.Patches)) {
		match := patchFileName.FindStringSubmatch(file)
		if match == nil {
			continue
		}
		target, patchType := match[1], match[2]
		if target == "kubeletconfiguration" {
			t.KubeletPatches[file] = in.Patches[file]
			continue
		}
		if t.Components[target] == nil {
			continue
		}
		pod, err := patchPod(t.Components[target], patchType, in.Patches[file])
		if err != nil {
			return fmt.Errorf("apply the patch %s: %w", file, err)
		}
		t.Components[target] = pod
	}
	return nil
}

func patchPod(pod *corev1.Pod, patchType string, patches []byte) (*corev1.Pod, error) {
	document, err := json.Marshal(pod)
	if err != nil {
		return nil, err
	}
	reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(patches)))
	for {
		patch, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			document, err = applyPatch(document, patchType, patch)
		}
		if err != nil {
			return nil, err
		}
	}
	patched := &corev1.Pod{}
	if err := json.Unmarshal(document, patched); err != nil {
		return nil, err
	}
	if len(patched.Spec.Containers) == 0 {
		return nil, errors.New("it leaves the pod with no container")
	}
	removeRepeats(patched)
	return patched, nil
}

func applyPatch(document []byte, patchType string, text []byte) ([]byte, error) {
	patch, err := yaml.YAMLToJSON(text)
	if err != nil || string(patch) == "null" {
		return document, err
	}
	switch patchType {
	case "", "strategic":
		return strategicpatch.StrategicMergePatch(document, patch, corev1.Pod{})
	case "merge":
		return jsonpatch.MergePatch(document, patch)
	case "json":
		return applyJSONPatch(document, patch)
	}
	return nil, fmt.Errorf("%q is not a valid patch type: use strategic, merge or json", patchType)
}

var listPosition = regexp.MustCompile(`/[0-9]+$`)

func applyJSONPatch(document, patch []byte) ([]byte, error) {
	operations, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, err
	}
	for _, operation := range operations {
		target, err := operation.Path()
		if err != nil {
			return nil, err
		}
		byPosition := listPosition.MatchString(target) && operation.Kind() != "add" && operation.Kind() != "test"
		if byPosition {
			return nil, fmt.Errorf("%s need not mean the same in the peers' manifests as in kubeadm's; "+
				"leave the patch out, since a new node gets what its peers run", target)
		}
		patched, err := jsonpatch.Patch{operation}.Apply(document)
		alreadyRemoved := operation.Kind() == "remove" && errors.Is(err, jsonpatch.ErrMissing)
		switch {
		case err == nil:
			document = patched
		case !alreadyRemoved:
			return nil, err
		}
	}
	return document, nil
}

func removeRepeats(pod *corev1.Pod) {
	pod.Spec.Volumes = lastOfEach(pod.Spec.Volumes, func(v corev1.Volume) string { return v.Name })
	pod.Spec.Containers = lastOfEach(pod.Spec.Containers, func(c corev1.Container) string { return c.Name })
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		container.Env = lastOfEach(container.Env, func(env corev1.EnvVar) string { return env.Name })
		mountPath := func(mount corev1.VolumeMount) string { return mount.MountPath }
		container.VolumeMounts = lastOfEach(container.VolumeMounts, mountPath)
		seen := map[[2]string]bool{}
		removeArguments(container, func(arg argument) bool {
			key := [2]string{arg.flag, arg.value}
			repeated := seen[key] && arg.flag != ""
			seen[key] = true
			return repeated
		})
	}
}

func lastOfEach[T any](items []T, key func(T) string) []T {
	var kept []T
	for _, item := range items {
		at := slices.IndexFunc(kept, func(other T) bool { return key(other) == key(item) })
		if at < 0 {
			kept = append(kept, item)
		} else {
			kept[at] = item
		}
	}
	return kept
}

// KubeadmPatches returns the files, by base name, that make kubeadm write the template's pods and
// kubelet configuration.
func (t *Template) KubeadmPatches() (map[string][]byte, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	patches := map[string]any{}
	for name, pod := range t.Components {
		patches[name+"+json.json"] = []operation{
			{Op: "replace", Path: "/metadata", Value: pod.ObjectMeta},
			{Op: "replace", Path: "/spec", Value: pod.Spec},
		}
	}
	if len(t.KubeletConfig) > 0 {
		// kubeadm applies patches in the order of their names, and "!" sorts before any suffix of the operator's.
		patches["kubeletconfiguration!+merge.json"] = t.KubeletConfig
	}
	files := map[string][]byte{}
	maps.Copy(files, t.KubeletPatches)
	for name, patch := range patches {
		var err error
		if files[name], err = json.Marshal(patch); err != nil {
			return nil, err
		}
	}
	return files, nil
}
