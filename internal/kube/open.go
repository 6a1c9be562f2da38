package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Open gets a path, which may have a query, from the apiserver behind this connection.
func (c *Conn) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	// The kubeconfig's server may have a path of its own, as behind Rancher.
	base, _, _ := strings.Cut(c.CoreV1().RESTClient().Get().AbsPath("/").URL().String(), "?")
	return open(ctx, c.http, strings.TrimSuffix(base, "/")+path)
}

// Open gets another path of the process that the probe asks.
func (p *Probe) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	u, err := url.Parse(p.url)
	if err != nil {
		return nil, err
	}
	return open(ctx, p.client, u.Scheme+"://"+u.Host+path)
}

// open also returns the page of a health endpoint that fails, since it says why.
func open(ctx context.Context, client *http.Client, url string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	isUnready := response.StatusCode == http.StatusInternalServerError && strings.HasSuffix(request.URL.Path, "/readyz")
	if response.StatusCode == http.StatusOK || isUnready {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(response.Body, replyLimit)).Decode(&status) == nil && status.Kind == "Status" {
		return nil, &apierrors.StatusError{ErrStatus: status}
	}
	return nil, fmt.Errorf("HTTP %d", response.StatusCode)
}

// Secrets returns the secrets of the kubeconfig, so that they can be kept out of what is written.
func (a *API) Secrets() []string {
	secrets := []string{a.config.BearerToken, a.config.Password, string(a.config.KeyData)}
	if token, err := os.ReadFile(a.config.BearerTokenFile); err == nil {
		secrets = append(secrets, string(token))
	}
	if provider := a.config.AuthProvider; provider != nil {
		for _, name := range []string{"client-secret", "id-token", "refresh-token", "access-token"} {
			secrets = append(secrets, provider.Config[name])
		}
	}
	return secrets
}
