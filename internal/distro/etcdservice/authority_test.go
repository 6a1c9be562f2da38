package etcdservice

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newAuthority() authority {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	return authority{cert: must(certutil.NewSelfSignedCACert(certutil.Config{CommonName: "etcd-ca"}, key)), key: key}
}

func TestTheCAKeyIsFoundByWhatItSigns(t *testing.T) {
	ours, other := newAuthority(), newAuthority()
	cert, _, err := ours.sign(ours.cert, "member", nil, time.Now())
	leaf := must(certutil.ParseCertsPEM(must(cert, err)))[0]
	bundle := must(certutil.EncodeCertificates(other.cert, ours.cert))
	dir := t.TempDir()
	put := func(name string, data []byte) {
		t.Helper()
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, data, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	search := KeySearch{Dirs: []string{filepath.Join(dir, "missing"), dir}}

	put("ca.key", must(keyutil.MarshalPrivateKeyToPEM(other.key)))
	if _, err := search.find(t.Context(), leaf, "/ca.crt", bundle); !errors.Is(err, ErrNoCAKey) {
		t.Fatalf("with only another CA's key: %v", err)
	}
	key := string(must(keyutil.MarshalPrivateKeyToPEM(ours.key)))
	put("pki/etcd/root.txt", []byte("\ufeff"+strings.ReplaceAll(key, "\n", "\r\n")))
	found, err := search.find(t.Context(), leaf, "/ca.crt", bundle)
	if err != nil || !found.cert.Equal(ours.cert) {
		t.Fatalf("with the key saved on Windows: %v", err)
	}
	if _, err := search.find(t.Context(), leaf, "/ca.crt", must(certutil.EncodeCertificates(other.cert))); err == nil {
		t.Fatal("a CA that did not sign the member's certificate was accepted")
	}
}

func TestACertificateServesPeersAndClients(t *testing.T) {
	ca := newAuthority()
	names := []string{"node2", "192.0.2.21", "node2", ""}
	cert, key, err := ca.sign(ca.cert, "etcd-node2", names, time.Now().Add(time.Minute))
	leaf := must(tls.X509KeyPair(must(cert, err), key)).Leaf
	roots := x509.NewCertPool()
	roots.AddCert(ca.cert)
	for _, name := range []string{"node2", "192.0.2.21", "127.0.0.1", "localhost"} {
		for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
			options := x509.VerifyOptions{Roots: roots, DNSName: name, KeyUsages: []x509.ExtKeyUsage{usage}}
			if _, err := leaf.Verify(options); err != nil {
				t.Errorf("as %s: %v", name, err)
			}
		}
	}
	if leaf.IsCA || leaf.NotAfter.After(ca.cert.NotAfter) || leaf.Subject.CommonName != "etcd-node2" {
		t.Errorf("CA %t, until %s, for %s", leaf.IsCA, leaf.NotAfter, leaf.Subject)
	}
}
