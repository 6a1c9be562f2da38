package backup_test

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/nacl/secretbox"

	"github.com/kubectlcp/kubectl-cp/internal/backup"
	"github.com/kubectlcp/kubectl-cp/internal/testutil/backuptest"
)

const encryptionFile = "/srv/kubernetes/encryption.yaml"

func examine(t *testing.T, files, values map[string]string, now time.Time) *backup.Examination {
	m := backuptest.Manifest()
	h := &m.Hosts[0]
	h.EncryptionConfig, h.Files = encryptionFile, nil
	for name, content := range files {
		h.Files = append(h.Files, backup.File{Path: name, Content: []byte(content)})
	}
	file := backuptest.Write(t, t.TempDir(), m, backuptest.Snapshot(t, values))
	contents := must(backup.Unpack(t.Context(), file, t.TempDir(), backup.Options{}))
	return must(backup.Examine(contents.SnapshotPath, contents.Manifest, now))
}

func TestTheKeysAreTriedAndNotJustNamed(t *testing.T) {
	const etcdKey, otherKey = "/registry/secrets/shop/db", "another key of thirty-two bytes."
	secret := []byte(backuptest.EncryptionKey)
	gcm, nonce := must(cipher.NewGCM(must(aes.NewCipher(secret)))), [24]byte{}
	for provider, value := range map[string]string{
		"aescbc": backuptest.Secret(t, backuptest.EncryptionKey),
		"aesgcm": "k8s:enc:aesgcm:v1:key1:" + string(nonce[:12]) +
			string(gcm.Seal(nil, nonce[:12], []byte("{}"), []byte(etcdKey))),
		"secretbox": "k8s:enc:secretbox:v1:key1:" + string(nonce[:]) +
			string(secretbox.Seal(nil, []byte("{}"), &nonce, (*[32]byte)(secret))),
	} {
		for key, decrypted := range map[string]int{backuptest.EncryptionKey: 1, otherKey: 0, "short": 0} {
			config := fmt.Sprintf("resources: [{providers: [{%s: {keys: [{name: key1, secret: %s}]}}]}]",
				provider, base64.StdEncoding.EncodeToString([]byte(key)))
			e := examine(t, map[string]string{encryptionFile: config}, map[string]string{etcdKey: value}, time.Now())
			want := backup.KeyUse{Key: provider + ":key1", Objects: 1, Decrypted: decrypted}
			if len(e.Encryption) != 1 || e.Encryption[0] != want || len(e.Problems) != 1-decrypted {
				t.Errorf("%s with %q: got %+v", provider, key, e)
			}
		}
	}
	for plugin, problems := range map[string]int{"vault": 0, "other": 1} {
		files := map[string]string{encryptionFile: "resources: [{providers: [{kms: {name: " + plugin + "}}]}]"}
		e := examine(t, files, map[string]string{etcdKey: "k8s:enc:kms:v2:vault:data"}, time.Now())
		if len(e.Problems) != problems {
			t.Errorf("with the plugin %s: %v", plugin, e.Problems)
		}
	}
}

func TestAKeysNameMayHoldAColon(t *testing.T) {
	config := fmt.Sprintf("resources: [{providers: [{aescbc: {keys: [{name: '10:30', secret: %s}]}}]}]",
		base64.StdEncoding.EncodeToString([]byte(backuptest.EncryptionKey)))
	value := strings.Replace(backuptest.Secret(t, backuptest.EncryptionKey), "key1", "10:30", 1)
	values := map[string]string{"/registry/secrets/shop/db": value}
	e := examine(t, map[string]string{encryptionFile: config}, values, time.Now())
	want := backup.KeyUse{Key: "aescbc:10:30", Objects: 1, Decrypted: 1}
	if len(e.Encryption) != 1 || e.Encryption[0] != want || len(e.Problems) > 0 {
		t.Errorf("got %+v", e)
	}
}

func TestAKeyThatOnlyAnotherHostHasIsAWarning(t *testing.T) {
	m := backuptest.Manifest()
	m.Hosts = append(m.Hosts, backup.Host{Name: "cp2", EncryptionConfig: encryptionFile, Files: []backup.File{
		{Path: encryptionFile, Content: []byte(backuptest.Node(t, "")[encryptionFile])},
	}})
	snapshot := backuptest.Snapshot(t, map[string]string{"a": backuptest.Secret(t, backuptest.EncryptionKey)})
	root := backuptest.Root(t, map[string]string{"db": string(snapshot)})
	e := must(backup.Examine(root+"/db", m, m.Time))
	if e.Problems != nil || !strings.Contains(fmt.Sprint(e.Warnings), "the keys of cp1") {
		t.Errorf("got %+v", e)
	}
}

func TestACAMustHaveItsKeyAndBeValid(t *testing.T) {
	const key = "/etc/kubernetes/pki/ca.key"
	files, values := backuptest.Node(t, ""), map[string]string{"a": ""}
	later := time.Now().AddDate(11, 0, 0)
	if e := examine(t, files, values, later); !strings.Contains(fmt.Sprint(e.Problems), "expired") {
		t.Errorf("in eleven years: %v", e.Problems)
	}
	files[key] = backuptest.Node(t, "")[key]
	if e := examine(t, files, values, time.Now()); !strings.Contains(fmt.Sprint(e.Problems), "is not the key of") {
		t.Errorf("with another key: %v", e.Problems)
	}
}

// The first release with backups made this archive of a real etcd, with made-up keys. It must never be made anew.
func TestAnArchiveOfFormat1StillOpens(t *testing.T) {
	key := sshPair(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "")
	options := backup.Options{Identities: must(backup.ParseIdentities([]byte(key.private), nil))}
	entry := must(backup.Resolve(t.Context(), "testdata/v1", nil, options))
	contents := must(backup.Unpack(t.Context(), entry.Location, t.TempDir(), options))
	m, h := contents.Manifest, contents.Manifest.ControlPlane()
	got := fmt.Sprintln(m.Format, m.Cluster.KubernetesVersion, m.Etcd.Version, m.Etcd.Revision, len(m.Etcd.Members),
		h.Name, h.Address, h.CertificatesDir, h.File("/etc/kubernetes/pki/sa.key").Mode)
	if want := "1 v1.34.0 3.6.17 5 1 cp1 192.0.2.1 /etc/kubernetes/pki -rw-------\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if !entry.Time.Equal(m.Time) || !strings.HasPrefix(m.Cluster.CA, "sha256:"+entry.CA) ||
		entry.EtcdCluster != m.Etcd.ClusterID {
		t.Errorf("its name says %+v", entry)
	}
	e := must(backup.Examine(contents.SnapshotPath, m, m.Time))
	objects := map[string]int{"nodes": 1, "secrets": 1, "endpoints": 1, "kafkas.kafka.strimzi.io": 1}
	if !maps.Equal(e.Objects, objects) || e.Encryption[0].Decrypted != 1 || e.Problems != nil {
		t.Errorf("got %+v", e)
	}
}
