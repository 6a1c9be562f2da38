package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
)

// RejectedCertificate returns the certificate that a failed handshake turned down, or nil.
// An expired certificate is worth reporting precisely because it cannot be verified.
func RejectedCertificate(err error) *x509.Certificate {
	var rejected *tls.CertificateVerificationError
	if errors.As(err, &rejected) && len(rejected.UnverifiedCertificates) > 0 {
		return rejected.UnverifiedCertificates[0]
	}
	return nil
}

// ServedCertificate returns the certificate served at the end of dial, for a caller that has no credentials
// there. It trusts nothing and sends nothing but the handshake.
func ServedCertificate(ctx context.Context, dial DialFunc) (*x509.Certificate, error) {
	conn, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	err = tls.Client(conn, &tls.Config{ServerName: "localhost", RootCAs: x509.NewCertPool()}).HandshakeContext(ctx)
	served := RejectedCertificate(err)
	if served != nil {
		return served, nil
	}
	return nil, err
}
