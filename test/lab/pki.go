package lab

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

// keyPair is a certificate and its key, in PEM.
type keyPair struct{ cert, key []byte }

func newCA(name string) (keyPair, error) {
	return issue(&x509.Certificate{
		Subject:  pkix.Name{CommonName: name},
		IsCA:     true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}, nil)
}

// sign returns a pair for servers and clients, valid for host, its address and loopback.
func (ca keyPair) sign(name, host, hostAddress string) (keyPair, error) {
	signer, err := tls.X509KeyPair(ca.cert, ca.key)
	if err != nil {
		return keyPair{}, fmt.Errorf("read the certificate authority: %w", err)
	}
	return issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		DNSNames:    []string{"localhost", host},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback, net.ParseIP(hostAddress)},
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, &signer)
}

// issue uses RSA 2048 and ten years, as KubeKey does. With no signer, the certificate signs itself.
func issue(template *x509.Certificate, signer *tls.Certificate) (keyPair, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return keyPair{}, err
	}
	template.BasicConstraintsValid = true
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Minute), time.Now().AddDate(10, 0, 0)
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return keyPair{}, err
	}
	return keyPair{
		cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		key:  pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}),
	}, nil
}
