package kubeadm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// Kubelet is how a host's kubelet is set up.
type Kubelet struct {
	// OwnFlags are in the file that kubeadm keeps, and ExtraFlags in those that it leaves to the operator.
	OwnFlags, ExtraFlags map[string]string
	// Config is its configuration file, as JSON.
	Config    []byte
	CRISocket string
}

// ReadKubelet reads the kubelet's files.
func ReadKubelet(ctx context.Context, h *host.Host) (Kubelet, error) {
	files, err := ReadFiles(ctx, h, []string{
		kubeletFlagsFile, kubeletConfigFile, kubeletInstanceFile, debianKubeletFile, redHatKubeletFile,
	})
	if err != nil {
		return Kubelet{}, err
	}
	var kubelet Kubelet
	if kubelet.CRISocket, err = criSocket(kubeletArgs(files), files); err != nil {
		return Kubelet{}, fmt.Errorf("%s: %w", h.Name(), err)
	}
	if kubelet.Config, err = yaml.YAMLToJSON(files[kubeletConfigFile].Content); err != nil {
		return Kubelet{}, fmt.Errorf("%s: read %s: %w", h.Name(), kubeletConfigFile, err)
	}
	kubelet.OwnFlags = kubeletArgs(map[string]nodetemplate.File{kubeletFlagsFile: files[kubeletFlagsFile]})
	delete(files, kubeletFlagsFile)
	kubelet.ExtraFlags = kubeletArgs(files)
	return kubelet, nil
}

// EffectiveConfig returns Config with the drop-ins of --config-dir on top, as the kubelet reads it.
func (k Kubelet) EffectiveConfig(ctx context.Context, h *host.Host) ([]byte, error) {
	dir := cmp.Or(k.ExtraFlags["config-dir"], k.OwnFlags["config-dir"])
	if dir == "" {
		return k.Config, nil
	}
	files, err := ReadFiles(ctx, h, []string{path.Clean(dir) + "/"})
	if err != nil {
		return nil, err
	}
	// The kubelet walks the tree, so a/b.conf comes before a.conf.
	inWalkOrder := func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }
	config := k.Config
	for _, name := range slices.SortedFunc(maps.Keys(files), inWalkOrder) {
		if path.Ext(name) != ".conf" {
			continue
		}
		dropIn, err := yaml.YAMLToJSON(files[name].Content)
		if err == nil {
			config, err = jsonpatch.MergePatch(config, dropIn)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: read %s: %w", h.Name(), name, err)
		}
	}
	return config, nil
}

// Edits returns, as a merge patch, the fields that the host has and the kubelet-config ConfigMap would overwrite.
func (k Kubelet) Edits(ctx context.Context, client kubernetes.Interface) (map[string]any, error) {
	stored, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubelet-config", metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the kubelet-config ConfigMap: %w", err)
	}
	return kubeletEdits([]byte(stored.Data["kubelet"]), k.Config)
}

func kubeletEdits(shared, own []byte) (map[string]any, error) {
	edits := map[string]any{}
	if string(own) == "null" {
		return edits, nil
	}
	shared, err := yaml.YAMLToJSON(shared)
	if err != nil {
		return nil, fmt.Errorf("read the kubelet-config ConfigMap: %w", err)
	}
	patch, err := jsonpatch.CreateMergePatch(shared, own)
	if err == nil {
		err = json.Unmarshal(patch, &edits)
	}
	dropRemovals(edits)
	return edits, err
}

// dropRemovals lets the host have the fields that it lacks. Each release of kubeadm adds some to the ConfigMap.
func dropRemovals(patch map[string]any) {
	for name, value := range patch {
		inner, isObject := value.(map[string]any)
		dropRemovals(inner)
		if value == nil || isObject && len(inner) == 0 {
			delete(patch, name)
		}
	}
}
