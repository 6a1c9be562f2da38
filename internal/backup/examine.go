package backup

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/kubectlcp/kubectl-cp/internal/etcd/snapdb"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Examination is what a backup holds, and whether that is of use.
type Examination struct {
	Keys int `json:"keys"`
	// StorageVersion is empty before etcd 3.6.
	StorageVersion string `json:"storageVersion,omitempty"`
	// Objects counts the keys by Kubernetes resource.
	Objects map[string]int `json:"objects"`
	// Encryption has a line for each key with which the apiservers have encrypted objects.
	Encryption []KeyUse `json:"encryption,omitempty"`
	// Problems are why a cluster would not work after a rebuild from the backup alone.
	Problems []string `json:"problems,omitempty"`
	// Warnings are those of the manifest, and what else a restore would have to deal with.
	Warnings []string `json:"warnings,omitempty"`
}

// KeyUse counts the objects that are encrypted with one key.
type KeyUse struct {
	// Key is the provider and the key's name, such as aescbc:key1.
	Key     string `json:"key"`
	Objects int    `json:"objects"`
	// Decrypted is how many of them the keys in the backup decrypt. A KMS plugin is not asked.
	Decrypted int `json:"decrypted"`
}

// Examine reads every key of the database at path, which is the snapshot of the backup or was restored from it, and
// tries the backup's keys on it. The manifest is nil for a plain snapshot.
func Examine(path string, m *Manifest, now time.Time) (*Examination, error) {
	e := &Examination{Objects: map[string]int{}}
	keys, uses := m.keyring(), map[string]KeyUse{}
	// A rebuild takes one host's configuration, which lacks a key that was just being added to the others.
	model, onlyOthers := keyring{}, 0
	if m != nil {
		model.addHost(m.ControlPlane())
	}
	info, err := snapdb.Read(path, func(kv *mvccpb.KeyValue) error {
		e.Objects[resourceOf(string(kv.Key))]++
		if value, ok := keys.parse(kv.Value); ok {
			use := uses[value.key()]
			use.Key = value.key()
			use.Objects++
			if model.opens(value, kv.Key) {
				use.Decrypted++
			} else if keys.opens(value, kv.Key) {
				use.Decrypted++
				onlyOthers++
			}
			uses[use.Key] = use
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	e.Keys, e.StorageVersion = info.Keys, info.StorageVersion
	for _, name := range slices.Sorted(maps.Keys(uses)) {
		e.Encryption = append(e.Encryption, uses[name])
	}
	if m == nil {
		e.Warnings = append(e.Warnings, "it is a plain snapshot, without the cluster's CAs, "+
			"service-account key and encryption keys")
		return e, nil
	}
	e.Warnings = append(e.Warnings, m.Warnings...)
	if onlyOthers > 0 {
		e.Warnings = append(e.Warnings, fmt.Sprintf("the keys of %s, on which a rebuild is modelled, do not decrypt "+
			"%d of the objects; another host's in the backup do", m.ControlPlane().Name, onlyOthers))
	}
	e.judgeEncryption(keys)
	e.judgeCAs(m.ControlPlane(), now)
	return e, nil
}

// keyring holds the keys of every host, since they differ while a key is being rotated.
func (m *Manifest) keyring() keyring {
	keys := keyring{}
	if m == nil {
		return keys
	}
	for i := range m.Hosts {
		keys.addHost(&m.Hosts[i])
	}
	return keys
}

func (k keyring) addHost(h *Host) {
	if h != nil && h.File(h.EncryptionConfig) != nil {
		k.add(h.File(h.EncryptionConfig).Content)
	}
}

func (e *Examination) judgeEncryption(keys keyring) {
	for _, use := range e.Encryption {
		isKnownKMS := strings.HasPrefix(use.Key, kmsProvider+":") && keys[use.Key] != nil
		if use.Decrypted < use.Objects && !isKnownKMS {
			e.Problems = append(e.Problems, fmt.Sprintf("no key in the backup decrypts %d of the objects "+
				"that are encrypted with %s", use.Objects-use.Decrypted, use.Key))
		}
	}
}

func (e *Examination) judgeCAs(h *Host, now time.Time) {
	for _, name := range []string{"ca", "front-proxy-ca", "etcd/ca"} {
		stem := h.CertificatesDir + "/" + name
		cert, key := h.File(stem+".crt"), h.File(stem+".key")
		if cert == nil || key == nil { // The manifest warns of that.
			continue
		}
		pair, err := tls.X509KeyPair(cert.Content, key.Content)
		switch {
		case err != nil:
			e.Problems = append(e.Problems, fmt.Sprintf("%s is not the key of %s", key.Path, cert.Path))
		case pair.Leaf.NotAfter.Before(now):
			e.Problems = append(e.Problems, cert.Path+" expired on "+pair.Leaf.NotAfter.Format(time.DateOnly))
		}
	}
}

func resourceOf(key string) string {
	resource, _ := cluster.ObjectAt(key)
	return cmp.Or(resource, "other")
}
