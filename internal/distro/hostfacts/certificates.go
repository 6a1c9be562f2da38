package hostfacts

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"path"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	defaultCertificatesDir = "/etc/kubernetes/pki"
	kubeletKubeconfig      = "/etc/kubernetes/kubelet.conf"
	kubeletCertificate     = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// kubeadmKubeconfigs are the kubeconfigs whose client certificates kubeadm renews.
func kubeadmKubeconfigs() []string {
	return []string{
		"/etc/kubernetes/admin.conf",
		"/etc/kubernetes/super-admin.conf",
		"/etc/kubernetes/controller-manager.conf",
		"/etc/kubernetes/scheduler.conf",
	}
}

// readCertificates fills in the fields about certificates from the output of facts.sh.
func (f *Facts) readCertificates(values map[string]string) {
	flags := map[string]string{}
	for argument := range strings.FieldsSeq(values["certificate-flag"]) {
		name, file, _ := strings.Cut(strings.TrimPrefix(argument, "--"), "=")
		flags[name] = file
	}
	f.CertificatesDir = certificatesDir(flags)
	caFile := path.Join(f.CertificatesDir, "ca.crt")

	files := append(kubeadmKubeconfigs(), kubeletKubeconfig, kubeletCertificate, caFile)
	for _, file := range flags {
		files = append(files, file)
	}
	stackedEtcd := flags["peer-cert-file"] != ""
	if stackedEtcd { // No manifest names this one, but etcdctl in the pod uses it.
		files = append(files, path.Join(f.CertificatesDir, "etcd/healthcheck-client.crt"))
	}
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		pem := []byte(values[file])
		if path.Ext(file) == ".conf" {
			pem = embeddedPEM(values[file], "client-certificate-data")
		}
		certificate := firstCertificate(pem)
		if certificate == nil {
			continue
		}
		caKey := f.signingKey(file, stackedEtcd)
		f.Certificates = append(f.Certificates, cluster.Certificate{
			Name:       file,
			NotAfter:   certificate.NotAfter,
			Unmanaged:  caKey == "",
			ExternalCA: caKey != "" && !slices.Contains(strings.Fields(values["ca-key"]), caKey),
		})
	}

	// The client CAs come last, since that file can be a bundle that begins with another CA.
	for _, pem := range [][]byte{
		[]byte(values[caFile]),
		embeddedPEM(values[kubeletKubeconfig], "certificate-authority-data"),
		[]byte(values[flags["client-ca-file"]]),
	} {
		ca := firstCertificate(pem)
		if ca != nil {
			f.CA = Fingerprint(ca)
			break
		}
	}
}

// signingKey returns the CA key with which kubeadm renews a file, and nothing if kubeadm does not renew it.
func (f *Facts) signingKey(file string, stackedEtcd bool) string {
	// A flag may name the file through /etc/kubernetes/pki where that is a link to the directory.
	name := strings.TrimPrefix(strings.TrimPrefix(file, f.CertificatesDir+"/"), defaultCertificatesDir+"/")
	etcdFiles := []string{
		"apiserver-etcd-client.crt", "etcd/server.crt", "etcd/peer.crt", "etcd/healthcheck-client.crt",
	}
	switch {
	case name == "apiserver.crt", name == "apiserver-kubelet-client.crt", slices.Contains(kubeadmKubeconfigs(), file):
		return path.Join(f.CertificatesDir, "ca.key")
	case name == "front-proxy-client.crt":
		return path.Join(f.CertificatesDir, "front-proxy-ca.key")
	case stackedEtcd && slices.Contains(etcdFiles, name):
		return path.Join(f.CertificatesDir, "etcd/ca.key")
	}
	return ""
}

// certificatesDir finds the directory by a flag that still has kubeadm's name for its file.
// An operator may have pointed any one of them elsewhere.
func certificatesDir(flags map[string]string) string {
	for _, known := range []struct{ flag, file string }{
		{"kubelet-client-certificate", "apiserver-kubelet-client.crt"},
		{"client-ca-file", "ca.crt"},
		{"tls-cert-file", "apiserver.crt"},
	} {
		if path.Base(flags[known.flag]) == known.file {
			return path.Dir(flags[known.flag])
		}
	}
	return defaultCertificatesDir
}

// embeddedPEM decodes a field of a kubeconfig. A damaged one yields nothing that parses.
func embeddedPEM(kubeconfig, key string) []byte {
	pem, _ := base64.StdEncoding.DecodeString(yamlValue(kubeconfig, key))
	return pem
}

func firstCertificate(pem []byte) *x509.Certificate {
	chain, err := certutil.ParseCertsPEM(pem)
	if err != nil {
		return nil
	}
	return chain[0]
}

// Fingerprint identifies a CA by its key, which outlives a renewal. It is the hash that kubeadm pins.
func Fingerprint(ca *x509.Certificate) string {
	sum := sha256.Sum256(ca.RawSubjectPublicKeyInfo)
	return "sha256:" + hex.EncodeToString(sum[:])
}
