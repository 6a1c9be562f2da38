package hostsetup

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const mismatch = "does not match its private key"

// disk is a directory that a component's pod has mounted at /pki. It runs the real script, and the real openssl.
type disk struct {
	*testing.T
	dir string
	// secrets must not be in the script's output.
	secrets []string
}

func newDisk(t *testing.T) *disk {
	if _, err := exec.LookPath("openssl"); err != nil || runtime.GOOS != "linux" {
		t.Skip("the script is written for Linux hosts that have openssl")
	}
	return &disk{T: t, dir: filepath.Join(t.TempDir(), "a $(dir)")}
}

func (d *disk) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *disk) write(name, content string) {
	d.must(os.MkdirAll(d.dir, 0o700))
	d.must(os.WriteFile(filepath.Join(d.dir, name), []byte(content), 0o600))
}

func (d *disk) Run(ctx context.Context, c host.Command) ([]byte, error) {
	// The machine's own processes may be those of a lab.
	script := strings.ReplaceAll(c.Script, "/proc/[0-9]*/comm", "/dev/null")
	out, err := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", script, "sh"}, c.Args...)...).Output()
	for _, secret := range append(d.secrets, "PRIVATE KEY") {
		if bytes.Contains(out, []byte(secret)) {
			d.Errorf("the script printed the secret %q", secret)
		}
	}
	return out, err
}

func (d *disk) describe(component string, flags ...string) cluster.HostSetup {
	const manifest = `{spec: {containers: [{command: [%s, %s], volumeMounts: [{name: a, mountPath: /pki}]}],
 volumes: [{name: a, hostPath: {path: %q}}]}}`
	text := fmt.Sprintf(manifest, component, strings.Join(flags, ", "), d.dir)
	facts := &hostfacts.Facts{Manifests: map[string]string{component + ".yaml": text}}
	files, err := Read(d.Context(), d, facts, "salt")
	d.must(err)
	self := nodetemplate.Host{Name: "cp1"}
	return Sources{Host: self, Facts: facts, Files: files, Authorities: files.Authorities()}.Describe()
}

type keyPair struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	crt, keyPEM string
}

func (d *disk) issue(name string, signer *keyPair) *keyPair {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	d.must(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), DNSNames: []string{"a.example"},
		IsCA: strings.HasSuffix(name, "ca"), BasicConstraintsValid: true,
	}
	if signer == nil {
		signer = &keyPair{certificate: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.certificate, key.Public(), signer.key)
	d.must(err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	d.must(err)
	p := &keyPair{key: key}
	p.certificate, err = x509.ParseCertificate(der)
	d.must(err)
	p.crt = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	p.keyPEM = string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}))
	d.secrets = append(d.secrets, strings.Split(p.keyPEM, "\n")[1], encode(p.keyPEM)[40:100])
	return p
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func credentialFor(setup cluster.HostSetup, use cluster.CredentialUse) cluster.Credential {
	at := slices.IndexFunc(setup.Credentials, func(c cluster.Credential) bool { return c.Use == use })
	if at < 0 {
		return cluster.Credential{Unusable: "not judged"}
	}
	return setup.Credentials[at]
}

func TestAPairIsHeldAgainstItsKeyAndItsCA(t *testing.T) {
	d := newDisk(t)
	ca := d.issue("ca", nil)
	intermediate := d.issue("intermediate-ca", ca)
	own, other, chained := d.issue("own", ca), d.issue("other", d.issue("ca", nil)), d.issue("chained", intermediate)
	edited := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	d.write("ca.crt", ca.crt)
	for name, test := range map[string]struct {
		crt, key, unusable string
		trusted            bool
	}{
		"sound":             {crt: own.crt, key: own.keyPEM, trusted: true},
		"both in one file":  {crt: own.keyPEM + own.crt, key: own.crt + own.keyPEM, trusted: true},
		"a BOM and CRLF":    {crt: edited(own.crt), key: edited(own.keyPEM), trusted: true},
		"a chain":           {crt: chained.crt + intermediate.crt, key: chained.keyPEM, trusted: true},
		"a CA of that name": {crt: other.crt, key: other.keyPEM},
		"another key":       {crt: own.crt, key: other.keyPEM, trusted: true, unusable: mismatch},
		"no key":            {crt: own.crt, trusted: true, unusable: "has no private key"},
		"empty":             {key: own.keyPEM, unusable: "holds no certificate"},
	} {
		d.write("a.crt", test.crt)
		d.write("a.key", test.key)
		got := credentialFor(d.describe(kube.APIServer,
			"--client-ca-file=/pki/ca.crt", "--tls-cert-file=/pki/a.crt", "--tls-private-key-file=/pki/a.key",
		), cluster.UseServing)
		trusted := slices.Contains(got.Issuers, hostfacts.Fingerprint(ca.certificate))
		if got.Unusable != test.unusable || trusted != test.trusted {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestKubeconfigs(t *testing.T) {
	d := newDisk(t)
	ca := d.issue("ca", nil)
	own, other := d.issue("own", ca), d.issue("other", ca)
	d.write("own.pem", own.crt+own.keyPEM)
	d.secrets = append(d.secrets, "hunter2")
	clusters := "clusters:\n- cluster:\n    certificate-authority-data: " + encode(ca.crt) +
		"\n    # server: https://old\n    server: https://me:hunter2@10.0.0.1:6443\n"
	user := func(certificate, key string) string {
		return "- user:\n    client-certificate-data: " + encode(certificate) +
			"\n    client-key-data: " + encode(key) + "\n"
	}
	for name, test := range map[string]struct{ users, unusable string }{
		"embedded":       {users: user(own.crt+own.keyPEM, own.keyPEM)},
		"a file":         {users: `- {user: {"client-certificate": "own.pem", client-key: 'own.pem'}}`},
		"a missing file": {users: "- user: {client-certificate: /none}", unusable: "names /none, which is missing"},
		"another key":    {users: user(own.crt, other.keyPEM), unusable: mismatch},
		"a block":        {users: "- user:\n    client-certificate-data: |\n      YQ==", unusable: "not judged"},
		"a token":        {users: "- user: {token: hunter2}", unusable: "not judged"},
		"two users":      {users: user(own.crt, own.keyPEM) + user(other.crt, other.keyPEM), unusable: "not judged"},
	} {
		d.write("scheduler.conf", clusters+"users:\n"+test.users)
		got := credentialFor(d.describe(kube.Scheduler, "--kubeconfig=/pki/scheduler.conf"), cluster.UseScheduler)
		sound := got.User == "own" && got.Server == "10.0.0.1" && slices.Equal(got.Issuers, got.ServerCAs)
		if got.Unusable != test.unusable || test.unusable == "" && !sound {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestEncryptionKeysAreComparedWithoutBeingSeen(t *testing.T) {
	d := newDisk(t)
	key, other := encode("\xff\xff\xfe a key of thirty-two bytes...."), encode("sixteen bytes...")
	d.secrets = []string{key[4:20], other[:16]}
	keysIn := func(text string) map[string][]cluster.EncryptionKey {
		d.write("config", text)
		encryption := d.describe(kube.APIServer, "--encryption-provider-config=/pki/config").Encryption
		if encryption == nil {
			t.Fatalf("not understood: %s", text)
		}
		return encryption.Keys
	}
	const flow = "{resources: [{resources: [secrets], " +
		"providers: [{aescbc: {keys: [{name: a, secret: %s}]}}, {identity: {}}]}]}"
	want := keysIn(fmt.Sprintf(flow, key))
	if got := want["secrets"]; len(got) != 2 || got[0].Name != "a" || got[1].Provider != "identity" {
		t.Fatalf("the keys are %+v", want)
	}
	block := "\ufeffkind: EncryptionConfiguration\r\n#" + other +
		"\r\nresources:\r\n- resources: [secrets]\r\n  providers:\r\n" +
		"  - aescbc:\r\n      keys:\r\n      - name: a\r\n        secret: |\r\n          " + key +
		"\r\n  - identity: {}"
	json := `{"resources":[{"resources":["secrets"],"providers":[{"aescbc":{"keys":[{"name":"a","secret":"` +
		strings.ReplaceAll(key, "/", `\/`) + `"}]}},{"identity":{}}]}]}`
	for _, text := range []string{block, json} {
		if got := keysIn(text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v, want %+v", text, got, want)
		}
	}
	if reflect.DeepEqual(keysIn(fmt.Sprintf(flow, other)), want) {
		t.Error("another key has the same digest")
	}
}

func TestAnAPIServerMayAcceptSeveralTokenKeys(t *testing.T) {
	d := newDisk(t)
	old, current := d.issue("old", nil), d.issue("current", nil)
	d.write("sa.key", current.keyPEM)
	d.write("old.pub", old.crt)
	keys := d.describe(kube.APIServer, "--service-account-signing-key-file=/pki/sa.key",
		"--service-account-key-file=/pki/old.pub", "--service-account-key-file=/pki/sa.key").TokenKeys
	want := []string{hostfacts.Fingerprint(old.certificate), hostfacts.Fingerprint(current.certificate)}
	if keys == nil || keys.Signs != want[1] || !slices.Equal(keys.Accepts, want) {
		t.Errorf("got %+v, want it to accept %q", keys, want)
	}
}

func TestASecretFlagIsConcealed(t *testing.T) {
	setup := newDisk(t).describe(kube.APIServer, "--oidc-client-secret=hunter2", "--audit-log-path=/pki/audit.log")
	if text := fmt.Sprintf("%+v", setup); strings.Contains(text, "hunter2") || !strings.Contains(text, "audit.log") {
		t.Error(text)
	}
	if len(setup.Disks) == 0 || setup.Disks[0].Size == 0 || setup.Clock.Min > 0 || setup.Clock.Max < 0 {
		t.Errorf("the disks are %+v, and our own clock is off by %+v", setup.Disks, setup.Clock)
	}
}

func TestStrayManifests(t *testing.T) {
	pod := func(name string) string { return "kind: Pod\nmetadata: {name: " + name + ", namespace: kube-system}" }
	got := strayManifests(map[string]string{
		"etcd.yaml": pod("etcd"), "a.yaml": pod("etcd"), "etcd.yaml~": pod("etcd"), "etcd-events.yaml": pod("events"),
		"proxy.yml": pod("nginx"), "proxy.yml.bak": pod("nginx"), "notes": "Ask Ana.", "empty.yaml": "{}",
	})
	var files []string
	for _, stray := range got {
		files = append(files, filepath.Base(stray.File))
	}
	if want := []string{"a.yaml", "etcd.yaml~", "proxy.yml.bak"}; !slices.Equal(files, want) {
		t.Errorf("got %q, want %q", files, want)
	}
}
