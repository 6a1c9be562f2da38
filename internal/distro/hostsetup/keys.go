package hostsetup

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	signingKeyFlag   = "service-account-signing-key-file"
	secretSignerFlag = "service-account-private-key-file"
	encryptionFlag   = "encryption-provider-config"

	// reloadPeriod is twice the time between an apiserver's looks at its encryption configuration.
	reloadPeriod = 2 * time.Minute
)

func (f *Files) apiServerFlag(name string) []string {
	setup := cluster.ComponentSetup{Settings: nodetemplate.Settings(f.manifests[kube.APIServer])}
	return setup.Flag(name)
}

func (f *Files) tokenVerifiers() []string {
	var files []string
	for _, file := range f.apiServerFlag("service-account-key-file") {
		files = append(files, nodetemplate.HostPath(f.manifests[kube.APIServer], file))
	}
	return files
}

func (f *Files) tokenKeys() *cluster.TokenKeys {
	signer := f.file(kube.APIServer, signingKeyFlag)
	if signer == "" {
		return nil
	}
	keys := &cluster.TokenKeys{
		File:         signer,
		Signs:        cmp.Or(publicKeysIn(f.sections["pem:"+signer])...),
		SignsSecrets: cmp.Or(publicKeysIn(f.sections["pem:"+f.file(kube.ControllerManager, secretSignerFlag)])...),
		Pending:      f.pending(kube.APIServer, append(f.tokenVerifiers(), signer)...),
	}
	for _, file := range f.tokenVerifiers() {
		text := f.sections["pem:"+file]
		if text == "" || strings.Contains(text, unreadKey) {
			return nil
		}
		keys.Accepts = append(keys.Accepts, publicKeysIn(text)...)
		for _, certificate := range certificatesIn(text) {
			keys.Accepts = append(keys.Accepts, keyOf(certificate))
		}
	}
	if keys.Signs == "" && len(keys.Accepts) == 1 { // The host has no openssl.
		keys.Signs = keys.Accepts[0]
	}
	return keys
}

func (f *Files) reloadsEncryption() bool {
	return slices.Contains(f.apiServerFlag(encryptionFlag+"-automatic-reload"), "true")
}

// encryptionConfig is an EncryptionConfiguration in which digests stand for the secrets.
type encryptionConfig struct {
	Resources []struct {
		Resources []string `json:"resources"`
		Providers []map[string]struct {
			Name string `json:"name"`
			Keys []struct {
				Name   string `json:"name"`
				Secret string `json:"secret"`
			} `json:"keys"`
		} `json:"providers"`
	} `json:"resources"`
}

func (f *Files) encryption() *cluster.Encryption {
	switch {
	case f.manifests[kube.APIServer] == nil:
		return nil
	case f.apiServerFlag(encryptionFlag) == nil:
		return &cluster.Encryption{Pending: f.pending(kube.APIServer)}
	}
	file := f.file(kube.APIServer, encryptionFlag)
	encryption := ParseEncryption([]byte(f.sections["encryption:"+file]))
	if encryption == nil {
		return nil
	}
	encryption.File, encryption.Pending = file, f.pending(kube.APIServer, file)
	_, changed, _ := f.times(file)
	if f.reloadsEncryption() && f.timeIn("clock-after").Sub(changed) > reloadPeriod {
		encryption.Pending = f.pending(kube.APIServer)
	}
	return encryption
}

// ParseEncryption reads an EncryptionConfiguration, and takes each secret for its key's digest. It returns nil if the
// text is not one. It gives no error, since a parser's could quote a key.
func ParseEncryption(text []byte) *cluster.Encryption {
	var config encryptionConfig
	if yaml.Unmarshal(text, &config) != nil || len(config.Resources) == 0 {
		return nil
	}
	return &cluster.Encryption{Keys: config.keys()}
}

func (c encryptionConfig) keys() map[string][]cluster.EncryptionKey {
	byResource := map[string][]cluster.EncryptionKey{}
	for _, entry := range c.Resources {
		var keys []cluster.EncryptionKey
		for _, provider := range entry.Providers {
			for kind, settings := range provider {
				if len(settings.Keys) == 0 { // A KMS plugin keeps its keys to itself, and identity has none.
					keys = append(keys, cluster.EncryptionKey{Provider: kind, Name: settings.Name})
				}
				for _, key := range settings.Keys {
					secret := strings.TrimSpace(key.Secret)
					keys = append(keys, cluster.EncryptionKey{Provider: kind, Name: key.Name, Digest: secret})
				}
			}
		}
		for _, resource := range entry.Resources {
			byResource[resource] = append(byResource[resource], keys...)
		}
	}
	return byResource
}
