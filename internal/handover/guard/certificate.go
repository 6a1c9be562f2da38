package guard

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
)

const (
	certificateLifetime = 365 * 24 * time.Hour
	// trustTime is how long a new certificate is trusted before it is served, so that every apiserver knows it.
	trustTime  = 5 * time.Minute
	checkEvery = 30 * time.Second

	// The Secret's keys, besides tls.crt and tls.key.
	nextCert     = "next.crt"
	nextKey      = "next.key"
	nextSince    = "next.since"
	previousCert = "previous.crt"
)

// keepCertificate runs in every replica. They agree through the Secret, whose writes are compare-and-swap.
func (g *guard) keepCertificate(ctx context.Context) {
	for ctx.Err() == nil {
		served, err := syncCertificate(ctx, g.api.Conn(), g.Namespace, g.Name, g.api.Now())
		if err != nil {
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				g.Log.Warn("the certificate could not be brought up to date", "error", err)
			}
			clock.Sleep(ctx, time.Second)
			continue
		}
		g.served.Store(served)
		g.metrics.certificate.Set(float64(served.Leaf.NotAfter.Unix()))
		clock.Sleep(ctx, checkEvery)
	}
}

// syncCertificate returns the certificate to serve, once the webhook's configuration trusts it.
func syncCertificate(
	ctx context.Context, client kubernetes.Interface, namespace, name string, now time.Time,
) (*tls.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, checkEvery)
	defer cancel()
	secret, err := client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	configurations := client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	configuration, err := configurations.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	trusted := len(configuration.Webhooks) > 0 &&
		bytes.Contains(configuration.Webhooks[0].ClientConfig.CABundle, secret.Data[nextCert])
	data, err := rotate(secret.Data, name+"."+namespace+".svc", now, trusted)
	if err != nil {
		return nil, err
	}
	if !maps.EqualFunc(data, secret.Data, bytes.Equal) {
		secret.Data = data
		if _, err := client.CoreV1().Secrets(namespace).Update(ctx, secret, metav1.UpdateOptions{}); err != nil {
			return nil, err
		}
	}
	bundle := slices.Concat(data[previousCert], data[corev1.TLSCertKey], data[nextCert])
	changed := false
	for i := range configuration.Webhooks {
		changed = changed || !bytes.Equal(configuration.Webhooks[i].ClientConfig.CABundle, bundle)
		configuration.Webhooks[i].ClientConfig.CABundle = bundle
	}
	if changed {
		if _, err := configurations.Update(ctx, configuration, metav1.UpdateOptions{}); err != nil {
			return nil, err
		}
	}
	served, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	return &served, err
}

// rotate advances the Secret's data by one step. A successor is generated when a third of the lifetime is left,
// and is served once it has been trusted for a while. Its predecessor stays trusted, for a replica that lags.
func rotate(old map[string][]byte, host string, now time.Time, nextTrusted bool) (data map[string][]byte, err error) {
	generate := func() ([]byte, []byte, error) {
		options := certutil.SelfSignedCertKeyOptions{Host: host, MaxAge: certificateLifetime}
		return certutil.GenerateSelfSignedCertKeyWithOptions(options)
	}
	current, currentErr := tls.X509KeyPair(old[corev1.TLSCertKey], old[corev1.TLSPrivateKeyKey])
	since, _ := time.Parse(time.RFC3339, string(old[nextSince]))
	data = maps.Clone(old)
	switch {
	case currentErr != nil || current.Leaf.VerifyHostname(host) != nil || now.After(current.Leaf.NotAfter):
		data = map[string][]byte{}
		data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey], err = generate()
	case len(old[nextCert]) > 0 && nextTrusted && now.Sub(since) > trustTime:
		data = map[string][]byte{
			previousCert:            old[corev1.TLSCertKey],
			corev1.TLSCertKey:       old[nextCert],
			corev1.TLSPrivateKeyKey: old[nextKey],
		}
	case len(old[nextCert]) == 0 && current.Leaf.NotAfter.Sub(now) < certificateLifetime/3:
		data[nextSince] = []byte(now.UTC().Format(time.RFC3339))
		data[nextCert], data[nextKey], err = generate()
	}
	if err != nil {
		return nil, fmt.Errorf("make a certificate: %w", err)
	}
	return data, nil
}
