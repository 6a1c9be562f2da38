package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// apiServerName is among the names in every apiserver's certificate, whatever its address.
const apiServerName = "kubernetes"

// replyLimit is far more than any answer about health.
const replyLimit = 64 << 10

func noProxy(*http.Request) (*url.URL, error) { return nil, nil }

// Readyz asks the apiserver behind this connection whether it is ready.
func (c *Conn) Readyz(ctx context.Context) cluster.ProbeResult {
	return getHealth(untracked(ctx), c.http, c.CoreV1().RESTClient().Get().AbsPath("/readyz").URL().String())
}

// KubeletHealthz asks a node's kubelet through the apiserver.
func (c *Conn) KubeletHealthz(ctx context.Context, node string) cluster.ProbeResult {
	return c.proxy(ctx, node, "healthz")
}

// NodeReadyz asks a node's apiserver through ours. That needs no kubelet, but is anonymous and
// shows no certificate.
func (c *Conn) NodeReadyz(ctx context.Context, node string, port int) cluster.ProbeResult {
	return c.proxy(ctx, fmt.Sprintf("https:%s:%d", node, port), "readyz")
}

// ReachesPort reports whether the apiserver gets any reply from a port of a node, if only a refusal.
func (c *Conn) ReachesPort(ctx context.Context, node string, port int) bool {
	result := c.proxy(ctx, fmt.Sprintf("%s:%d", node, port), "healthz")
	return result.Responded()
}

func (c *Conn) proxy(ctx context.Context, node, path string) cluster.ProbeResult {
	request := c.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix(path)
	return getHealth(ctx, c.http, request.URL().String())
}

// Probe calls one component's health endpoint, and keeps its connection between calls.
type Probe struct {
	url       string
	client    *http.Client
	transport *http.Transport
	served    atomic.Pointer[x509.Certificate]
	exchange  atomic.Pointer[Exchange]
}

// APIServerProbe asks /readyz of the apiserver at the end of dial, with the kubeconfig's
// credentials and its trust.
func (a *API) APIServerProbe(dial probe.DialFunc) (*Probe, error) {
	tlsConfig, err := a.probeTLS()
	if err != nil {
		return nil, err
	}
	p := newProbe("https://"+apiServerName+"/readyz", tlsConfig.Clone(), dial)
	p.client.Transport, err = a.authenticated(a.config, p.transport)
	return p, err
}

// AnonymousProbe asks url of the process at the end of dial. The controller manager and the
// scheduler sign their own certificates, so nothing can be verified, and no credential is sent.
func AnonymousProbe(url string, dial probe.DialFunc) *Probe {
	return newProbe(url, &tls.Config{InsecureSkipVerify: true}, dial)
}

func newProbe(url string, tlsConfig *tls.Config, dial probe.DialFunc) *Probe {
	p := &Probe{url: url}
	p.transport = &http.Transport{
		TLSClientConfig: tlsConfig,
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
	}
	tlsConfig.VerifyConnection = func(state tls.ConnectionState) error {
		p.served.Store(state.PeerCertificates[0])
		return nil
	}
	p.client = &http.Client{Transport: roundTripFunc(p.transport.RoundTrip)}
	return p
}

// Ask returns the process's answer, and the certificate that it serves if one was seen.
func (p *Probe) Ask(ctx context.Context) (cluster.ProbeResult, *x509.Certificate) {
	client := &http.Client{Transport: roundTripFunc(func(request *http.Request) (*http.Response, error) {
		began := time.Now()
		response, err := p.client.Transport.RoundTrip(request)
		rejected := probe.RejectedCertificate(err)
		if rejected != nil {
			p.served.Store(rejected)
		}
		p.noteExchange(began, response, err)
		return response, err
	})}
	result := getHealth(ctx, client, p.url)
	return result, p.served.Load()
}

// Close ends the probe's connection.
func (p *Probe) Close() { p.transport.CloseIdleConnections() }

func getHealth(ctx context.Context, client *http.Client, url string) cluster.ProbeResult {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return probe.Unknown(err)
	}
	response, err := client.Do(request)
	if err != nil {
		return probe.Classify(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, replyLimit))
	if err != nil || response.StatusCode == http.StatusOK {
		return probe.Classify(err)
	}
	return classifyReply(response.StatusCode, body)
}

// Replied reports whether a result is the component's own report on its health, good or bad.
func Replied(result cluster.ProbeResult) bool {
	return result.OK() || result.Reason == cluster.ReasonCheckFailed || result.Reason == cluster.ReasonEtcdCheckFailed
}

// classifyReply interprets a status other than 200. It comes from the component itself, from the apiserver that
// relayed the request, or from a proxy in between.
func classifyReply(code int, body []byte) cluster.ProbeResult {
	var failing []string
	reason := cluster.ReasonCheckFailed
	for line := range strings.Lines(string(body)) {
		check, ok := strings.CutPrefix(line, "[-]")
		if !ok {
			continue
		}
		name, _, _ := strings.Cut(check, " ")
		failing = append(failing, name)
		if strings.HasPrefix(name, "etcd") {
			reason = cluster.ReasonEtcdCheckFailed
		}
	}
	if len(failing) > 0 {
		return cluster.ProbeResult{
			State:  cluster.Failed,
			Reason: reason,
			Cause:  "failing: " + strings.Join(failing, ", "),
		}
	}
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" {
		if strings.Contains(status.Message, "error trying to reach service") {
			return probe.Classify(errors.New(status.Message))
		}
		return probe.Unknown(&apierrors.StatusError{ErrStatus: status})
	}
	// Every health endpoint in Kubernetes names the checks that fail, so this is somebody else's reply.
	result := probe.Unknown(fmt.Errorf("HTTP %d: %s", code, body))
	if code == http.StatusTooManyRequests {
		result.Reason = cluster.ReasonThrottled
	}
	return result
}

// Certificates returns the kubeconfig's client certificate and its CA, as far as it has them.
func (a *API) Certificates() (client *x509.Certificate, authorities []*x509.Certificate) {
	config := rest.CopyConfig(a.config)
	if rest.LoadTLSFiles(config) != nil {
		return nil, nil
	}
	if chain, err := certutil.ParseCertsPEM(config.CertData); err == nil {
		client = chain[0]
	}
	authorities, _ = certutil.ParseCertsPEM(config.CAData)
	return client, authorities
}
