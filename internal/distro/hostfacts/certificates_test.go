package hostfacts

import (
	"encoding/base64"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	certutil "k8s.io/client-go/util/cert"
)

// disk is a directory that stands for a host's root.
type disk struct {
	*testing.T
	root string
	// pem is a certificate followed by its key.
	pem string
}

func newDisk(t *testing.T) disk {
	if runtime.GOOS != "linux" {
		t.Skip("the script is written for Linux hosts")
	}
	certificate, key, err := certutil.GenerateSelfSignedCertKey("ca", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return disk{T: t, root: t.TempDir(), pem: string(certificate) + string(key)}
}

// rooted moves the absolute paths in text under the disk's root.
func (d disk) rooted(text string) string {
	return strings.NewReplacer("/etc/", d.root+"/etc/", "/var/", d.root+"/var/", "/srv/", d.root+"/srv/").Replace(text)
}

func (d disk) write(content string, files ...string) {
	for _, file := range files {
		file = filepath.Join(d.root, file)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			d.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			d.Fatal(err)
		}
	}
}

func (d disk) writeManifest(file string, flags ...string) {
	d.write(d.rooted("spec:\n  containers:\n  - command:\n    - "+strings.Join(flags, "\n    - ")+"\n"), file)
}

// gather runs the real script.
func (d disk) gather() *Facts {
	script := "ip() { :; }; systemctl() { :; }\n" + d.rooted(factsScript)
	out, err := exec.CommandContext(d.Context(), "/bin/sh", "-c", script).Output()
	if err != nil {
		d.Fatal(err)
	}
	if strings.Contains(string(out), "PRIVATE KEY") {
		d.Error("the script printed a key")
	}
	return parseFacts(strings.ReplaceAll(string(out), d.root, ""))
}

func certificateNames(f *Facts) []string {
	var names []string
	for _, certificate := range f.Certificates {
		names = append(names, certificate.Name)
	}
	return names
}

func TestACustomCertificatesDirIsRead(t *testing.T) {
	for _, manifests := range []string{ManifestDir, "/etc/kubernetes/kubectl-cp-stopped"} {
		d := newDisk(t)
		d.write(d.pem, "/srv/pki/ca.crt", "/srv/pki/apiserver.crt")
		d.writeManifest(manifests+"/kube-apiserver.yaml",
			"--client-ca-file=/srv/pki/ca.crt", `"--tls-cert-file=/srv/pki/apiserver.crt"`)
		f := d.gather()
		if f.CA != Fingerprint(firstCertificate([]byte(d.pem))) || f.CertificatesDir != "/srv/pki" {
			t.Errorf("%s: CA %q in %q", manifests, f.CA, f.CertificatesDir)
		}
		got := certificateNames(f)
		if !slices.Equal(got, []string{"/srv/pki/apiserver.crt", "/srv/pki/ca.crt"}) {
			t.Errorf("%s: certificates %v", manifests, got)
		}
	}
}

func TestOnlyCertificatesInUseAreRead(t *testing.T) {
	const ssl = "/etc/kubernetes/ssl/"
	d := newDisk(t)
	d.write(d.pem, ssl+"ca.crt", ssl+"apiserver.crt", ssl+"apiserver-old.crt")
	d.write("    client-certificate-data: "+base64.StdEncoding.EncodeToString([]byte(d.pem)),
		"/etc/kubernetes/admin.conf", "/etc/kubernetes/admin-old.conf")
	if err := os.Symlink("ssl", d.root+defaultCertificatesDir); err != nil {
		t.Fatal(err)
	}
	d.writeManifest(ManifestDir+"/kube-apiserver.yaml", "--client-ca-file="+ssl+"ca.crt",
		"--tls-cert-file="+ssl+"apiserver.crt\n    # - --tls-cert-file="+ssl+"apiserver-old.crt")
	want := []string{"/etc/kubernetes/admin.conf", ssl + "apiserver.crt", ssl + "ca.crt"}
	got := certificateNames(d.gather())
	if !slices.Equal(got, want) {
		t.Errorf("certificates %v, want %v", got, want)
	}
}

func TestAJoinedHostsCAComesFromItsKubeletIfNoFileHasIt(t *testing.T) {
	d := newDisk(t)
	d.write("    certificate-authority-data: "+base64.StdEncoding.EncodeToString([]byte(d.pem)), kubeletKubeconfig)
	got := d.gather().CA
	if got != Fingerprint(firstCertificate([]byte(d.pem))) {
		t.Errorf("CA %q", got)
	}
}

func TestWhatKubeadmCannotRenewIsMarked(t *testing.T) {
	const pki = defaultCertificatesDir + "/"
	d := newDisk(t)
	d.write(d.pem, pki+"ca.crt", pki+"apiserver.crt", pki+"front-proxy-client.crt", pki+"front-proxy-ca.key",
		pki+"apiserver-etcd-client.crt")
	d.writeManifest(ManifestDir+"/kube-apiserver.yaml", "--tls-cert-file="+pki+"apiserver.crt",
		"--proxy-client-cert-file="+pki+"front-proxy-client.crt", "--etcd-certfile="+pki+"apiserver-etcd-client.crt")
	var unmanaged, external []string
	for _, certificate := range d.gather().Certificates {
		if certificate.Unmanaged {
			unmanaged = append(unmanaged, filepath.Base(certificate.Name))
		}
		if certificate.ExternalCA {
			external = append(external, filepath.Base(certificate.Name))
		}
	}
	if !slices.Equal(unmanaged, []string{"apiserver-etcd-client.crt", "ca.crt"}) {
		t.Errorf("unmanaged: %v", unmanaged)
	}
	if !slices.Equal(external, []string{"apiserver.crt"}) {
		t.Errorf("of an external CA: %v", external)
	}
}
