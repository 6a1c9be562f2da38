package backup

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"slices"
	"strings"

	"golang.org/x/crypto/nacl/secretbox"
	"sigs.k8s.io/yaml"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const kmsProvider = "kms"

// encryptionConfig is the part of an apiserver's EncryptionConfiguration that holds keys.
type encryptionConfig struct {
	Resources []struct {
		Providers []map[string]struct {
			// Name is that of a KMS plugin.
			Name string `json:"name"`
			Keys []struct {
				Name   string `json:"name"`
				Secret []byte `json:"secret"`
			} `json:"keys"`
		} `json:"providers"`
	} `json:"resources"`
}

// keyring holds secrets by PROVIDER:NAME. Two lists of resources may give one name to different keys.
type keyring map[string][][]byte

// add ignores a configuration that cannot be parsed, whose keys then count as missing.
func (k keyring) add(text []byte) {
	var config encryptionConfig
	_ = yaml.Unmarshal(text, &config)
	for _, resources := range config.Resources {
		for _, provider := range resources.Providers {
			for kind, settings := range provider {
				if kind == kmsProvider {
					k[kind+":"+settings.Name] = [][]byte{nil}
				}
				for _, key := range settings.Keys {
					k[kind+":"+key.Name] = append(k[kind+":"+key.Name], key.Secret)
				}
			}
		}
	}
}

// UsesKMS reports whether an apiserver's EncryptionConfiguration names a KMS plugin.
func UsesKMS(config []byte) bool {
	keys := keyring{}
	keys.add(config)
	for name := range keys {
		if strings.HasPrefix(name, kmsProvider+":") {
			return true
		}
	}
	return false
}

// sealed is a value that an apiserver has encrypted.
type sealed struct {
	provider, name string
	data           []byte
}

// parse ends the key's name at the first colon, unless the keyring has the name with a colon in it.
func (k keyring) parse(value []byte) (sealed, bool) {
	envelope := cluster.ParseEnvelope(value)
	for key := range k {
		provider, name, _ := strings.Cut(key, ":")
		if strings.Contains(name, ":") && envelope.Names(cluster.EncryptionKey{Provider: provider, Name: name}) {
			return sealed{provider: provider, name: name, data: envelope.Sealed[len(name)+1:]}, true
		}
	}
	name, data, isEncrypted := bytes.Cut(envelope.Sealed, []byte(":"))
	return sealed{provider: envelope.Provider, name: string(name), data: data}, isEncrypted
}

func (s sealed) key() string { return s.provider + ":" + s.name }

// opens reports whether a key decrypts the value that etcd holds at etcdKey.
func (k keyring) opens(s sealed, etcdKey []byte) bool {
	return slices.ContainsFunc(k[s.key()], func(secret []byte) bool { return s.opensWith(secret, etcdKey) })
}

func (s sealed) opensWith(secret, etcdKey []byte) bool {
	const boxNonce, gcmNonce = 24, 12
	block, err := aes.NewCipher(secret)
	switch {
	case err != nil || len(s.data) < boxNonce:
		return false
	case s.provider == "secretbox" && len(secret) == 32:
		_, ok := secretbox.Open(nil, s.data[boxNonce:], (*[boxNonce]byte)(s.data), (*[32]byte)(secret))
		return ok
	case s.provider == "aesgcm":
		gcm, err := cipher.NewGCM(block)
		if err == nil {
			_, err = gcm.Open(nil, s.data[:gcmNonce], s.data[gcmNonce:], etcdKey)
		}
		return err == nil
	case s.provider == "aescbc" && len(s.data)%aes.BlockSize == 0:
		plain := make([]byte, len(s.data)-aes.BlockSize)
		cipher.NewCBCDecrypter(block, s.data[:aes.BlockSize]).CryptBlocks(plain, s.data[aes.BlockSize:])
		return isObject(plain)
	}
	return false
}

// isObject tells an object, with its padding, from what a wrong key gives. CBC has no check of its own.
func isObject(padded []byte) bool {
	const protobuf, cbor = "k8s\x00", "\xd9\xd9\xf7"
	plain := padded[:max(len(padded)-int(padded[len(padded)-1]), 0)]
	return bytes.HasPrefix(plain, []byte(protobuf)) || bytes.HasPrefix(plain, []byte(cbor)) || json.Valid(plain)
}
