package backuptest

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// EncryptionKey is the aescbc key "key1" in the files of [Node].
const EncryptionKey = "0123456789abcdef0123456789abcdef"

const apiServerManifest = `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  containers:
    - name: kube-apiserver
      image: registry.example:5000/kube-apiserver:v1.34.0
      command:
        - kube-apiserver
        - --advertise-address=192.0.2.1
        - --client-ca-file=/etc/kubernetes/pki/ca.crt
        - --service-account-signing-key-file=/etc/kubernetes/pki/sa.key
        - --encryption-provider-config=/config/encryption.yaml
        - --audit-log-path=/config/audit
        - --etcd-servers=ETCD
      volumeMounts:
        - {name: pki, mountPath: /etc/kubernetes/pki, readOnly: true}
        - {name: config, mountPath: /config}
  volumes:
    - {name: pki, hostPath: {path: /etc/kubernetes/pki}}
    - {name: config, hostPath: {path: /srv/kubernetes}}
`

// Node returns the files of a control-plane node with a CA of its own, whose apiserver uses etcd at those URLs.
func Node(t testing.TB, etcdURLs string) map[string]string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	ca, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "test"}, key)
	must(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	must(t, err)
	return map[string]string{
		"/etc/kubernetes/manifests/kube-apiserver.yaml": strings.Replace(apiServerManifest, "ETCD", etcdURLs, 1),
		"/etc/kubernetes/manifests/etcd.yaml":           "spec: {containers: [{name: etcd}]}\n",

		"/etc/kubernetes/pki/ca.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw})),
		"/etc/kubernetes/pki/ca.key": string(keyPEM),
		"/etc/kubernetes/pki/sa.key": "a stand-in",

		"/var/lib/kubelet/config.yaml": "kind: KubeletConfiguration\n",
		"/srv/kubernetes/encryption.yaml": "resources: [{providers: [{aescbc: {keys: [{name: key1, secret: " +
			base64.StdEncoding.EncodeToString([]byte(EncryptionKey)) + "}]}}, {identity: {}}]}]\n",
	}
}

// Root writes files under a new directory, and returns it. Content of the form "-> TARGET" makes a link.
func Root(t testing.TB, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		file := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(file), 0o700))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must(t, os.Symlink(target, file))
		} else {
			must(t, os.WriteFile(file, []byte(content), 0o600))
		}
	}
	return root
}

// Secret returns an object as an apiserver stores it, encrypted with an aescbc key named key1.
func Secret(t testing.TB, key string) string {
	t.Helper()
	block, err := aes.NewCipher([]byte(key))
	must(t, err)
	iv, data := make([]byte, aes.BlockSize), []byte("k8s\x00a Secret\x04\x04\x04\x04")
	cipher.NewCBCEncrypter(block, iv).CryptBlocks(data, data)
	return "k8s:enc:aescbc:v1:key1:" + string(iv) + string(data)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
