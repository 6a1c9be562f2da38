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
	certificateLife = 365 * 24 * time.Hour
	// trustTime is how long a new certificate is trusted before it is served, so that every apiserver knows it.
	trustTime  = 5 * time.Minute
	checkEvery = 30 * time.Second

	nextCert, nextKey, nextSince, previousCert = "next.crt", "next.key", "next.since", "previous.crt"
)

// keepCertificate runs in every replica. They agree through the Secret, whose writes are compare-and-swap.
func (g *guard) keepCertificate(ctx context.Context) {
	for wait := time.Duration(0); clock.Sleep(ctx, wait); {
		served, err := syncCertificate(ctx, g.api.Conn(), g.Namespace, g.Name, g.api.Now())
		if wait = checkEvery; err != nil {
			if wait = time.Second; !apierrors.IsConflict(err) && ctx.Err() == nil {
				g.Log.Warn("the certificate could not be brought up to date", "error", err)
			}
			continue
		}
		g.served.Store(served)
		g.metrics.certificate.Set(float64(served.Leaf.NotAfter.Unix()))
	}
}

// syncCertificate returns the certificate to serve, once the webhook's configuration trusts it.
func syncCertificate(ctx context.Context, client kubernetes.Interface, namespace, name string, now time.Time) (*tls.Certificate, error) {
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
	trusted := len(configuration.Webhooks) > 0 && bytes.Contains(configuration.Webhooks[0].ClientConfig.CABundle, secret.Data[nextCert])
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
	bundle, changed := slices.Concat(data[previousCert], data[corev1.TLSCertKey], data[nextCert]), false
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

// rotate takes the Secret's data one step on. A successor is made when a third of the life is left,
// and is served once it has been trusted for a while. Its predecessor stays trusted, for a replica that lags.
func rotate(old map[string][]byte, host string, now time.Time, nextTrusted bool) (data map[string][]byte, err error) {
	generate := func() ([]byte, []byte, error) {
		return certutil.GenerateSelfSignedCertKeyWithOptions(certutil.SelfSignedCertKeyOptions{Host: host, MaxAge: certificateLife})
	}
	current, currentErr := tls.X509KeyPair(old[corev1.TLSCertKey], old[corev1.TLSPrivateKeyKey])
	since, _ := time.Parse(time.RFC3339, string(old[nextSince]))
	switch data = maps.Clone(old); {
	case currentErr != nil || current.Leaf.VerifyHostname(host) != nil || now.After(current.Leaf.NotAfter):
		data = map[string][]byte{}
		data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey], err = generate()
	case len(old[nextCert]) > 0 && nextTrusted && now.Sub(since) > trustTime:
		data = map[string][]byte{previousCert: old[corev1.TLSCertKey], corev1.TLSCertKey: old[nextCert], corev1.TLSPrivateKeyKey: old[nextKey]}
	case len(old[nextCert]) == 0 && current.Leaf.NotAfter.Sub(now) < certificateLife/3:
		data[nextSince] = []byte(now.UTC().Format(time.RFC3339))
		data[nextCert], data[nextKey], err = generate()
	}
	if err != nil {
		return nil, fmt.Errorf("make a certificate: %w", err)
	}
	return data, nil
}
