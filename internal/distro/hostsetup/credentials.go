package hostsetup

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"net/url"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// unreadKey is what the script prints for a private key whose public half openssl did not give.
const unreadKey = "unread-key"

type pair struct {
	use                         cluster.CredentialUse
	component, certificate, key string
}

func (f *Files) pairs() []pair {
	var pairs []pair
	for _, flags := range []pair{
		{cluster.UseServing, kube.APIServer, "tls-cert-file", "tls-private-key-file"},
		{cluster.UseKubeletClient, kube.APIServer, "kubelet-client-certificate", "kubelet-client-key"},
		{cluster.UseFrontProxy, kube.APIServer, "proxy-client-cert-file", "proxy-client-key-file"},
		{cluster.UseEtcdClient, kube.APIServer, "etcd-certfile", "etcd-keyfile"},
		{cluster.UseEtcdServer, kube.Etcd, "cert-file", "key-file"},
		{cluster.UseEtcdPeer, kube.Etcd, "peer-cert-file", "peer-key-file"},
		{cluster.UseSigner, kube.ControllerManager, "cluster-signing-cert-file", "cluster-signing-key-file"},
	} {
		certificate, key := f.file(flags.component, flags.certificate), f.file(flags.component, flags.key)
		if certificate != "" {
			pairs = append(pairs, pair{flags.use, flags.component, certificate, key})
		}
	}
	return pairs
}

type kubeconfig struct {
	use             cluster.CredentialUse
	component, file string
}

func (f *Files) kubeconfigs() []kubeconfig {
	all := []kubeconfig{
		{cluster.UseScheduler, kube.Scheduler, f.file(kube.Scheduler, "kubeconfig")},
		{cluster.UseControllerManager, kube.ControllerManager, f.file(kube.ControllerManager, "kubeconfig")},
	}
	if f.worker || f.manifests[kube.APIServer] != nil {
		all = append(all, kubeconfig{cluster.UseKubelet, kubelet, kubeletKubeconfig})
	}
	if f.manifests[kube.APIServer] != nil {
		all = append(all, kubeconfig{use: cluster.UseAdmin, file: adminKubeconfig})
	}
	return slices.DeleteFunc(all, func(k kubeconfig) bool { return k.file == "" })
}

type store struct {
	purpose         cluster.TrustPurpose
	component, file string
	// reloaded is true if its process watches the file.
	reloaded bool
}

func (f *Files) stores() []store {
	all := []store{
		{cluster.TrustClients, kube.APIServer, f.file(kube.APIServer, "client-ca-file"), true},
		{cluster.TrustFrontProxy, kube.APIServer, f.file(kube.APIServer, "requestheader-client-ca-file"), true},
		{cluster.TrustEtcdServers, kube.APIServer, f.file(kube.APIServer, "etcd-cafile"), false},
		{cluster.TrustEtcdClients, kube.Etcd, f.file(kube.Etcd, "trusted-ca-file"), false},
		{cluster.TrustEtcdPeers, kube.Etcd, f.file(kube.Etcd, "peer-trusted-ca-file"), false},
		{cluster.TrustAPIServers, kube.ControllerManager, f.file(kube.ControllerManager, "root-ca-file"), false},
		{cluster.TrustKubeletClients, kubelet, f.line("kubelet-ca-file"), true},
	}
	return slices.DeleteFunc(all, func(s store) bool { return s.file == "" })
}

func certificatesIn(text string) []*x509.Certificate {
	certificates, _ := certutil.ParseCertsPEM([]byte(text))
	return certificates
}

func fingerprints(certificates []*x509.Certificate) []string {
	var all []string
	for _, certificate := range certificates {
		all = append(all, hostfacts.Fingerprint(certificate))
	}
	return all
}

// publicKeysIn returns the fingerprints of the public keys that stand by themselves, as [hostfacts.Fingerprint] would.
func publicKeysIn(text string) []string {
	var all []string
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		key, err := x509.ParsePKIXPublicKey(block.Bytes)
		if err != nil {
			key, err = x509.ParsePKCS1PublicKey(block.Bytes)
		}
		if err != nil {
			continue
		}
		if encoded, err := x509.MarshalPKIXPublicKey(key); err == nil {
			sum := sha256.Sum256(encoded)
			all = append(all, "sha256:"+hex.EncodeToString(sum[:]))
		}
	}
	return all
}

// Authorities returns every CA that something on the host trusts.
func (f *Files) Authorities() []*x509.Certificate {
	var all []*x509.Certificate
	for _, s := range f.stores() {
		all = append(all, certificatesIn(f.sections["pem:"+s.file])...)
	}
	for _, k := range f.kubeconfigs() {
		text, _ := f.inKubeconfig(k.file, "certificate-authority")
		all = append(all, certificatesIn(text)...)
	}
	return all
}

// inKubeconfig returns the PEM of a field, and the file that holds it.
func (f *Files) inKubeconfig(kubeconfig, field string) (text, file string) {
	file = f.line(field + "-file:" + kubeconfig)
	if file == "" {
		return f.sections[field+":"+kubeconfig], kubeconfig
	}
	return f.sections["pem:"+file], file
}

// KeysUnread reports whether there are private keys that could not be held against their certificates.
func (f *Files) KeysUnread() bool {
	for _, content := range f.sections {
		if strings.Contains(content, unreadKey) {
			return true
		}
	}
	return false
}

func (f *Files) trustStores() []cluster.TrustStore {
	var stores []cluster.TrustStore
	for _, s := range f.stores() {
		stores = append(stores, cluster.TrustStore{
			Purpose: s.purpose,
			File:    s.file,
			CAs:     fingerprints(certificatesIn(f.sections["pem:"+s.file])),
			Pending: f.pending(s.component) || !s.reloaded && f.pending(s.component, s.file),
		})
	}
	return stores
}

func (f *Files) credentials(authorities []*x509.Certificate) []cluster.Credential {
	var all []cluster.Credential
	for _, p := range f.pairs() {
		credential := describe(f.sections["pem:"+p.certificate], f.sections["pem:"+p.key], p.key != "", authorities)
		credential.Use, credential.File = p.use, p.certificate
		credential.Pending = f.pending(p.component, p.certificate, p.key)
		if !f.has("times:" + p.certificate) {
			credential.Unusable = "is missing"
		}
		all = append(all, credential)
	}
	for _, k := range f.kubeconfigs() {
		if credential, judged := f.kubeconfigCredential(k, authorities); judged {
			all = append(all, credential)
		}
	}
	return all
}

// kubeconfigCredential leaves out a kubeconfig that has several clusters or users, or that logs in by other means.
func (f *Files) kubeconfigCredential(k kubeconfig, authorities []*x509.Certificate) (cluster.Credential, bool) {
	if !f.has("times:" + k.file) {
		missing := cluster.Credential{Use: k.use, File: k.file, Unusable: "is missing"}
		missing.Pending = f.pending(k.component, k.file)
		// Some hardening guides have admin.conf removed, and a worker may not have joined yet.
		return missing, k.use != cluster.UseAdmin && !f.worker
	}
	certificate, certificateFile := f.inKubeconfig(k.file, "client-certificate")
	key, keyFile := f.inKubeconfig(k.file, "client-key")
	ca, _ := f.inKubeconfig(k.file, "certificate-authority")
	if !f.has("server:" + k.file) {
		return cluster.Credential{}, false
	}
	credential := describe(certificate, key, true, authorities)
	credential.Use, credential.File = k.use, k.file
	credential.Pending = f.pending(k.component, k.file, certificateFile, keyFile)
	if !f.has("times:" + certificateFile) {
		credential.Unusable = "names " + certificateFile + ", which is missing"
	}
	server, err := url.Parse(f.line("server:" + k.file))
	if err == nil && !f.has("other-name:"+k.file) {
		credential.Server, credential.ServerCAs = server.Hostname(), fingerprints(certificatesIn(ca))
	}
	return credential, true
}

// describe takes the public half of the private key in place of that key.
func describe(certificatePEM, keyPEM string, hasKey bool, authorities []*x509.Certificate) cluster.Credential {
	chain := certificatesIn(certificatePEM)
	if len(chain) == 0 {
		return cluster.Credential{Unusable: "holds no certificate"}
	}
	leaf := chain[0]
	allows := func(usage x509.ExtKeyUsage) bool {
		unrestricted := len(leaf.ExtKeyUsage)+len(leaf.UnknownExtKeyUsage) == 0
		return unrestricted || slices.Contains(leaf.ExtKeyUsage, usage) ||
			slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
	}
	credential := cluster.Credential{
		User:       leaf.Subject.CommonName,
		Groups:     leaf.Subject.Organization,
		Names:      Names(leaf),
		NotBefore:  leaf.NotBefore,
		NotAfter:   leaf.NotAfter,
		ForServers: allows(x509.ExtKeyUsageServerAuth),
		ForClients: allows(x509.ExtKeyUsageClientAuth),
		Issuers:    issuers(chain, authorities),
	}
	keys := publicKeysIn(keyPEM)
	switch {
	case !hasKey, strings.Contains(keyPEM, unreadKey):
	case len(keys) == 0:
		credential.Unusable = "has no private key"
	case !slices.Contains(keys, keyOf(leaf)):
		credential.Unusable = "does not match its private key"
	}
	return credential
}

// keyOf encodes the key anew, as [publicKeysIn] does, since one key can be written in several ways.
func keyOf(certificate *x509.Certificate) string {
	block := &pem.Block{Type: "PUBLIC KEY", Bytes: certificate.RawSubjectPublicKeyInfo}
	return strings.Join(publicKeysIn(string(pem.EncodeToMemory(block))), "")
}

// Names returns the names and addresses for which a certificate is valid.
func Names(certificate *x509.Certificate) []string {
	names := slices.Clone(certificate.DNSNames)
	for _, address := range certificate.IPAddresses {
		names = append(names, address.String())
	}
	return names
}

// issuers returns the authorities that are in a chain, or have signed a link of it.
func issuers(chain, authorities []*x509.Certificate) []string {
	signs := func(ca, certificate *x509.Certificate) bool {
		return bytes.Equal(ca.RawSubject, certificate.RawIssuer) && certificate.CheckSignatureFrom(ca) == nil
	}
	linked := chain[:1:1]
	for range chain[1:] {
		last := linked[len(linked)-1]
		at := slices.IndexFunc(chain[1:], func(ca *x509.Certificate) bool { return signs(ca, last) })
		if at >= 0 {
			linked = append(linked, chain[1+at])
		}
	}
	var found []string
	for _, ca := range authorities {
		leadsTo := func(link *x509.Certificate) bool { return link.Equal(ca) || signs(ca, link) }
		if !slices.Contains(found, hostfacts.Fingerprint(ca)) && slices.ContainsFunc(linked, leadsTo) {
			found = append(found, hostfacts.Fingerprint(ca))
		}
	}
	return found
}
