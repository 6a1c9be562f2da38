package kubeadm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// kubeKeyConfigFile is the configuration that KubeKey hands to kubeadm when it upgrades a node.
const kubeKeyConfigFile = "/etc/kubernetes/kubeadm-config.yaml"

// SetKubeKeyEtcdEndpoints sets etcd's members in KubeKey's copy of the configuration, if the host has one.
func SetKubeKeyEtcdEndpoints(ctx context.Context, h *host.Host, urls []string) error {
	old, err := h.ReadFile(ctx, kubeKeyConfigFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	text, changed, err := withEtcdEndpoints(string(old), urls)
	if err != nil {
		return fmt.Errorf("%s: %s: %w", h.Name(), kubeKeyConfigFile, err)
	}
	if !changed {
		return nil
	}
	return h.WriteFile(ctx, kubeKeyConfigFile, []byte(text), 0o600) // It can hold a token and a certificate key.
}

// withEtcdEndpoints sets etcd.external.endpoints wherever YAML documents have it. Comments and
// the order of keys are kept.
func withEtcdEndpoints(text string, urls []string) (edited string, changed bool, err error) {
	var out bytes.Buffer
	decoder := yaml.NewDecoder(strings.NewReader(text))
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return "", false, err
		}
		if len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
			continue
		}
		list := child(child(child(document.Content[0], "etcd"), "external"), "endpoints")
		if list != nil {
			var old []string
			if err := list.Decode(&old); err != nil {
				return "", false, fmt.Errorf("etcd.external.endpoints: %w", err)
			}
			changed = changed || !slices.Equal(slices.Sorted(slices.Values(old)), slices.Sorted(slices.Values(urls)))
			if err := list.Encode(urls); err != nil {
				return "", false, err
			}
		}
		if err := encoder.Encode(&document); err != nil {
			return "", false, err
		}
	}
	if !changed {
		return text, false, nil
	}
	err = encoder.Close()
	return out.String(), true, err
}

func child(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping != nil && mapping.Kind == yaml.MappingNode && i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}
