package nodetemplate

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// Pods returns every static pod of the template.
func (t *Template) Pods() []*corev1.Pod {
	var pods []*corev1.Pod
	for _, group := range []map[string]*corev1.Pod{t.Components, t.StaticPods} {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			pods = append(pods, group[name])
		}
	}
	return pods
}

func (t *Template) addFiles(in Input) error {
	model := in.Models[0].Name
	shared, err := in.ReadFiles(model, in.Cluster.SharedFiles)
	if err != nil {
		return err
	}
	for _, file := range in.Cluster.SharedFiles {
		if _, found := shared[file]; !found {
			return &MissingKeyError{Peer: model, File: file}
		}
	}
	maps.Copy(t.Files, shared)

	var references []reference
	for _, pod := range t.Pods() {
		references = append(references, referencesOf(pod)...)
	}
	for seen := map[string]bool{}; len(references) > 0; {
		if references, err = t.addReferenced(in, references, seen); err != nil {
			return err
		}
	}
	if err := t.addIfPresent(in, model, t.optionalPaths(in.Cluster)); err != nil {
		return err
	}
	t.addVolumes()
	return t.requireOwnFiles(in)
}

// MissingKeyError means that a peer lacks one of the keys or certificates that a joining host needs.
type MissingKeyError struct{ Peer, File string }

func (e *MissingKeyError) Error() string {
	return fmt.Sprintf("%s has no %s to give to a new node", e.Peer, e.File)
}

// addReferenced compares the files on every model, and returns the references that are inside them.
func (t *Template) addReferenced(in Input, references []reference, seen map[string]bool) ([]reference, error) {
	wanted := map[string]reference{}
	for _, ref := range references {
		file := ref.onHost()
		_, copied := t.Files[file]
		switch {
		case file == "", seen[file], copied, isHostSpecific(file, in.Cluster):
		case ref.socket:
			t.requireSocket(file)
		default:
			wanted[file] = ref
		}
		seen[file] = true
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	paths := slices.Sorted(maps.Keys(wanted))
	found := make([]map[string]File, len(in.Models))
	for i, model := range in.Models {
		var err error
		if found[i], err = in.ReadFiles(model.Name, paths); err != nil {
			return nil, err
		}
	}
	var nested []reference
	for _, file := range paths {
		t.addAgreedFile(in, file, found)
		nested = append(nested, wanted[file].nested(t.Files[file].Content)...)
	}
	return nested, nil
}

func (t *Template) addAgreedFile(in Input, file string, found []map[string]File) {
	first, firstHas := found[0][file]
	for i, files := range found {
		other, otherHas := files[file]
		switch {
		case firstHas == otherHas && sameContent(first.Content, other.Content):
			continue
		case firstHas && otherHas && isCertificateOrItsKey(first.Content, found[0], file):
			t.Required = append(t.Required, file)
		default:
			t.conflict("%s differs between %s and %s", file, in.Models[0].Name, in.Models[i].Name)
		}
		return
	}
	if firstHas {
		t.Files[file] = first
	}
}

// isCertificateOrItsKey reports whether a file is one half of a TLS pair, which each host may have its own of.
// A key that stands alone signs tokens, and must be the same everywhere.
func isCertificateOrItsKey(content []byte, files map[string]File, file string) bool {
	holds := func(content []byte, block string) bool { return bytes.Contains(content, []byte(block+"-----")) }
	otherHalf := "CERTIFICATE"
	if holds(content, "CERTIFICATE") {
		otherHalf = "PRIVATE KEY"
	} else if !holds(content, "PRIVATE KEY") {
		return false
	}
	stem := func(file string) string {
		return strings.TrimSuffix(strings.TrimSuffix(file, path.Ext(file)), "-key")
	}
	for name, other := range files {
		if stem(name) == stem(file) && holds(other.Content, otherHalf) {
			return true
		}
	}
	return false
}

// sameContent ignores what an editor changes in YAML: comments, quoting and line ends.
func sameContent(a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	// Only the first of several documents would be compared.
	if bytes.Contains(a, []byte("\n---")) || bytes.Contains(b, []byte("\n---")) {
		return false
	}
	var first, second map[string]any
	bothParse := yaml.Unmarshal(a, &first) == nil && yaml.Unmarshal(b, &second) == nil
	return bothParse && len(first) > 0 && reflect.DeepEqual(first, second)
}

// requireSocket requires the host to have a socket, unless one of its new static pods could create it.
func (t *Template) requireSocket(socket string) {
	for _, pod := range t.StaticPods {
		for _, volume := range pod.Spec.Volumes {
			if volume.HostPath != nil && isWithin(socket, volume.HostPath.Path) {
				return
			}
		}
	}
	t.Required = append(t.Required, socket)
}

// optionalPaths are the directories of configuration that the pods mount, and the kubelet's own files.
func (t *Template) optionalPaths(cluster Cluster) []string {
	var paths []string
	for _, pod := range t.Pods() {
		for _, ref := range referencesOf(pod) {
			dir := ref.onHost()
			if isConfigurationDir(dir, cluster) {
				paths = append(paths, dir+"/")
			}
		}
	}
	for _, value := range t.KubeletArgs {
		if isWithin(value, "/etc") {
			paths = append(paths, value)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// addIfPresent copies a peer's files without comparing them, and skips those that it lacks.
func (t *Template) addIfPresent(in Input, peer string, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	found, err := in.ReadFiles(peer, paths)
	for name, file := range found {
		_, copied := t.Files[name]
		if !copied && !isHostSpecific(name, in.Cluster) && !slices.Contains(t.Required, name) {
			t.Files[name] = file
		}
	}
	return err
}

// addVolumes provides the host paths without which the kubelet would not start a pod.
func (t *Template) addVolumes() {
	for _, pod := range t.Pods() {
		for _, volume := range pod.Spec.Volumes {
			if volume.HostPath != nil && volume.HostPath.Type != nil {
				t.addHostPath(volume.HostPath.Path, *volume.HostPath.Type)
			}
		}
		for _, env := range pod.Spec.Containers[0].Env {
			if env.Name == "vip_interface" && env.Value != "" {
				t.Required = append(t.Required, "/sys/class/net/"+env.Value)
			}
		}
	}
}

func (t *Template) addHostPath(file string, kind corev1.HostPathType) {
	switch kind {
	case corev1.HostPathDirectory:
		t.Directories = append(t.Directories, file)
	case corev1.HostPathFile:
		_, copied := t.Files[file]
		if !copied && !isHostSpecific(file, Cluster{}) && !slices.Contains(t.Required, file) {
			t.EmptyFiles = append(t.EmptyFiles, file)
		}
	case corev1.HostPathSocket:
		t.requireSocket(file)
	}
}

// requireOwnFiles requires the joiner to have the files that are named after each host, such as node-cp2.pem,
// if no peer has the joiner's.
func (t *Template) requireOwnFiles(in Input) error {
	counterparts := map[string]string{}
	for _, pod := range t.Pods() {
		for _, ref := range referencesOf(pod) {
			file := ref.onHost()
			ofModel := in.Joiner.mapIdentity(file, in.Models[0].Host)
			_, copied := t.Files[file]
			if !copied && ofModel != file {
				counterparts[ofModel] = file
			}
		}
	}
	if len(counterparts) == 0 {
		return nil
	}
	found, err := in.ReadFiles(in.Models[0].Name, slices.Sorted(maps.Keys(counterparts)))
	for _, ofModel := range slices.Sorted(maps.Keys(found)) {
		file := counterparts[ofModel]
		if t.isEtcdClientPair(file) {
			t.FilesIfMissing[file] = found[ofModel]
		} else {
			t.Required = append(t.Required, file)
		}
	}
	return err
}

// isEtcdClientPair recognises the files that Kubespray and KubeKey v3 give each apiserver for etcd. They are named
// after the host, but etcd accepts any of them from anywhere, and kubeadm gives the first node's to those that join.
func (t *Template) isEtcdClientPair(file string) bool {
	apiServer := t.Components[kube.APIServer]
	isPair := file == kube.Flag(apiServer, "etcd-certfile") || file == kube.Flag(apiServer, "etcd-keyfile")
	return isPair && strings.HasPrefix(path.Base(file), "node-")
}

// FilesInUse returns the paths on the host that its control-plane components are told to read.
func FilesInUse(pods ...*corev1.Pod) []string {
	var files []string
	for _, pod := range pods {
		if pod == nil {
			continue
		}
		for _, ref := range referencesOf(pod) {
			file := ref.onHost()
			if file != "" && !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
	}
	return files
}
