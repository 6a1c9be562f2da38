package kube

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// AllowsDirectDial reports whether the kubeconfig allows a connection to a node's own address. A proxy
// says that traffic must not go there, and without verification a stranger there would get our token.
func (a *API) AllowsDirectDial() bool {
	endpoint := a.Conn().CoreV1().RESTClient().Get().URL()
	proxy := a.config.Proxy
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	through, err := proxy(&http.Request{URL: endpoint})
	return err == nil && through == nil && endpoint.Scheme == "https" && !a.config.Insecure
}

// NodeProbe is [API.APIServerProbe] with one connection for several questions at once.
func (a *API) NodeProbe(dial probe.DialFunc) (*Probe, error) {
	probe, err := a.APIServerProbe(dial)
	if err == nil {
		probe.transport.ForceAttemptHTTP2, probe.transport.MaxConnsPerHost = true, 1
	}
	return probe, err
}

// Vouches reports whether the probe's apiserver has just had a good answer from the scheduler or the
// controller manager on its own loopback interface. ComponentStatus is deprecated and knows only
// the default ports, so false says nothing about the component.
func (p *Probe) Vouches(ctx context.Context, component string) bool {
	url := "https://" + apiServerName + "/api/v1/componentstatuses/" + strings.TrimPrefix(component, "kube-")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return false
	}
	response, err := p.client.Do(request)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	var status corev1.ComponentStatus
	err = json.NewDecoder(io.LimitReader(response.Body, replyLimit)).Decode(&status)
	return err == nil && slices.ContainsFunc(status.Conditions, func(c corev1.ComponentCondition) bool {
		return c.Type == corev1.ComponentHealthy && c.Status == corev1.ConditionTrue
	})
}
