package etcd

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	clientLifetime = time.Hour
	// clockSlack lets a member whose clock is behind ours accept a new certificate.
	clockSlack = 10 * time.Minute
)

// TLS returns a configuration that trusts the CA and presents the given client certificate.
// All arguments are PEM. With no CA the system's roots apply; with no certificate none is sent.
func TLS(ca, cert, key []byte) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != nil {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, errors.New("the CA holds no PEM certificate")
		}
	}
	if cert == nil && key == nil {
		return config, nil
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("client certificate and key: %w", err)
	}
	// Go would send no certificate at all if the server names another CA, hiding the real fault.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return config, nil
}

// SignedTLS returns a configuration that trusts the CA and presents a short-lived client
// certificate signed by it. The certificate and its key exist in memory only, and are replaced
// when half their life is over.
func SignedTLS(ca, caKey []byte, now func() time.Time) (*tls.Config, error) {
	config, err := TLS(ca, nil, nil)
	if err != nil {
		return nil, err
	}
	authority, err := tls.X509KeyPair(ca, caKey)
	if err != nil {
		return nil, fmt.Errorf("CA certificate and key: %w", err)
	}
	var (
		mu      sync.Mutex
		current *tls.Certificate
		renewAt time.Time
	)
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		t := now()
		if t.After(renewAt) {
			signed, err := signClient(authority, t)
			if err != nil {
				return nil, fmt.Errorf("sign an etcd client certificate: %w", err)
			}
			current, renewAt = signed, t.Add(clientLifetime/2)
		}
		return current, nil
	}
	return config, nil
}

func signClient(authority tls.Certificate, now time.Time) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "kubectl-cp"},
		NotBefore:   now.Add(-clockSlack),
		NotAfter:    now.Add(clientLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, authority.Leaf, key.Public(), authority.PrivateKey)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: append([][]byte{der}, authority.Certificate...), PrivateKey: key}, nil
}
