package etcddata

import (
	"context"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// EncryptionKeys names the keys with which the host's apiserver can decrypt, as PROVIDER:NAME.
func (h Host) EncryptionKeys(ctx context.Context) []string {
	return encryptionKeys(h.EncryptionConfig(ctx))
}

// EncryptionConfig returns the content of the apiserver's encryption configuration, or nil.
func (h Host) EncryptionConfig(ctx context.Context) []byte {
	file := nodetemplate.FlagOnHost(h.facts.AnyStaticPod(kube.APIServer), "encryption-provider-config")
	if file == "" {
		return nil
	}
	text, _ := h.ReadFile(ctx, file) // A file that cannot be read decrypts nothing.
	return text
}

func encryptionKeys(text []byte) []string {
	type named struct{ Name string }
	var config struct {
		Resources []struct {
			Providers []map[string]struct {
				Name string
				Keys []named
			}
		}
	}
	_ = yaml.Unmarshal(text, &config)
	var keys []string
	for _, resource := range config.Resources {
		for _, providers := range resource.Providers {
			for provider, settings := range providers {
				// KMS has a name in place of keys. In a stored value, a colon ends the name.
				for _, key := range append(settings.Keys, named{settings.Name}) {
					name, _, _ := strings.Cut(key.Name, ":")
					keys = append(keys, provider+":"+name)
				}
			}
		}
	}
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.HasSuffix(key, ":") })
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}
