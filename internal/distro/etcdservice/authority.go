package etcdservice

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// KeySearch says where the key of etcd's CA may be. A key counts if it matches the CA, whatever its name.
type KeySearch struct {
	// Dirs are on this machine, and are searched with their subdirectories.
	Dirs  []string
	Hosts []*host.Host
}

type authority struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// ErrNoCAKey means that no certificate can be signed. A new CA would not help, since no member would trust it.
var ErrNoCAKey = errors.New("the key of etcd's CA was not found")

// find returns the authority in a bundle that signed leaf.
func (k KeySearch) find(ctx context.Context, leaf *x509.Certificate, caFile string, bundle []byte) (authority, error) {
	cas, _ := certutil.ParseCertsPEM(bundle)
	at := slices.IndexFunc(cas, func(ca *x509.Certificate) bool { return leaf.CheckSignatureFrom(ca) == nil })
	if at < 0 {
		return authority{}, fmt.Errorf("no CA in %s signed the member's certificate directly", caFile)
	}
	found := authority{cert: cas[at]}
	matches := func(data []byte) bool {
		found.key = parseKey(data)
		return isKeyOf(found.key, found.cert)
	}
	for _, dir := range k.Dirs {
		if searchDir(dir, matches) {
			return found, nil
		}
	}
	stem := strings.TrimSuffix(caFile, path.Ext(caFile))
	for _, h := range k.Hosts {
		for _, file := range []string{stem + "-key.pem", stem + ".key"} {
			data, err := h.ReadFile(ctx, file)
			if err == nil && matches(data) {
				return found, nil
			}
		}
	}
	dirs := strings.Join(k.Dirs, ", ")
	return authority{}, fmt.Errorf("%w beside %s on the hosts, or in %s", ErrNoCAKey, caFile, dirs)
}

func searchDir(root string, matches func([]byte) bool) (found bool) {
	const maxDepth, maxBytes = 3, 64 << 10
	_ = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() && strings.Count(name, "/") >= maxDepth {
			return fs.SkipDir
		}
		file := filepath.Join(root, name)
		info, err := os.Stat(file)
		if err != nil || !info.Mode().IsRegular() || info.Size() > maxBytes {
			return nil
		}
		data, err := os.ReadFile(file)
		if err != nil || !matches(data) {
			return nil
		}
		found = true
		return fs.SkipAll
	})
	return found
}

// sign issues a certificate and key with the same subject, key type and lifetime as model.
func (a authority) sign(
	model *x509.Certificate, commonName string, names []string, now time.Time,
) (cert, key []byte, err error) {
	var private crypto.Signer
	if public, ok := model.PublicKey.(*rsa.PublicKey); ok {
		private, err = rsa.GenerateKey(rand.Reader, max(public.N.BitLen(), 2048))
	} else {
		private, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:               model.Subject,
		NotBefore:             now.Add(-10 * time.Minute),
		NotAfter:              now.Add(model.NotAfter.Sub(model.NotBefore)),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
		BasicConstraintsValid: true,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	template.Subject.CommonName = commonName
	if template.NotAfter.After(a.cert.NotAfter) {
		template.NotAfter = a.cert.NotAfter
	}
	names = append([]string{"localhost", "127.0.0.1", "::1"}, names...)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		ip := net.ParseIP(name)
		if ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if name != "" {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, private.Public(), a.key)
	if err != nil {
		return nil, nil, err
	}
	if cert, err = certutil.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return nil, nil, err
	}
	key, err = keyutil.MarshalPrivateKeyToPEM(private)
	return cert, key, err
}
