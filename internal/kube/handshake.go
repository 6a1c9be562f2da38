package kube

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Exchange is what a [Probe]'s latest request showed beside the answer.
type Exchange struct {
	// Served is the certificate of its connection, which was first seen at Connected.
	Served    *x509.Certificate
	Connected time.Time
	// Untrusted is true if no CA of the kubeconfig has signed it.
	Untrusted    bool
	Unauthorized bool
	// Clock is nil if there was no reply.
	Clock *cluster.ClockOffset
}

// Exchange returns nil before the first request.
func (p *Probe) Exchange() *Exchange { return p.exchange.Load() }

func (p *Probe) noteExchange(began time.Time, response *http.Response, err error) {
	exchange := &Exchange{Served: p.served.Load(), Connected: began}
	if previous := p.exchange.Load(); previous != nil && previous.Served == exchange.Served {
		exchange.Connected = previous.Connected
	}
	_, exchange.Untrusted = errors.AsType[x509.UnknownAuthorityError](err)
	if err == nil {
		exchange.Unauthorized = response.StatusCode == http.StatusUnauthorized
		// The header is cut to whole seconds.
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			exchange.Clock = &cluster.ClockOffset{Min: time.Until(date), Max: date.Add(time.Second).Sub(began)}
		}
	}
	p.exchange.Store(exchange)
}

// Page opens a path whose reply is no object, such as /metrics. Its errors are those of [Caller.Call].
func (c *Caller) Page(ctx context.Context, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+path, http.NoBody)
	if err != nil {
		return nil, err
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	return nil, failureIn(response)
}

// ServerName returns the name or address that the kubeconfig demands of the API's certificate, if it verifies it.
func (a *API) ServerName() string {
	server, err := url.Parse(a.config.Host)
	if err != nil || a.config.Insecure {
		return ""
	}
	return cmp.Or(a.config.ServerName, server.Hostname())
}
