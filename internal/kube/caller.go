package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// MetadataOnly is the Accept header that leaves all but their metadata out of the objects in a list.
const MetadataOnly = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

// Caller sends single requests to one process, on a connection that it shares. Unlike client-go's clients it costs
// nothing to make, and repeats no request.
type Caller struct {
	base   string
	client *http.Client
}

// Request is a request with a body of JSON. The zero Method is GET.
type Request struct {
	Method, Path, Body, Accept string
}

// ReplyError is a failure that is not in the words of the Kubernetes API.
type ReplyError struct {
	Code int
	Body string
}

func (e *ReplyError) Error() string { return fmt.Sprintf("HTTP %d: %s", e.Code, e.Body) }

// Caller calls the apiserver behind this connection.
func (c *Conn) Caller() *Caller {
	root := c.CoreV1().RESTClient().Get().AbsPath("/").URL()
	root.RawQuery = ""
	return &Caller{base: strings.TrimSuffix(root.String(), "/"), client: c.http}
}

// Caller calls the process that the probe asks, with the probe's credentials.
func (p *Probe) Caller() *Caller {
	return &Caller{base: p.url[:strings.LastIndexByte(p.url, '/')], client: p.client}
}

// Node returns a Caller whose requests this apiserver relays to a node's kubelet.
func (c *Caller) Node(name string) *Caller {
	return &Caller{base: c.base + "/api/v1/nodes/" + name + "/proxy", client: c.client}
}

// NodePort is [Caller.Node] for another port, which gets no credentials.
func (c *Caller) NodePort(name string, port int) *Caller {
	return c.Node(fmt.Sprintf("https:%s:%d", name, port))
}

// Health asks a health endpoint.
func (c *Caller) Health(ctx context.Context, path string) cluster.ProbeResult {
	return getHealth(ctx, c.client, c.base+path)
}

// Call sends a request, and decodes the reply into into, unless that is nil. A reply that tells of a failure
// is an [apierrors.StatusError] or a [ReplyError].
func (c *Caller) Call(ctx context.Context, r Request, into any) error {
	request, err := http.NewRequestWithContext(ctx, r.Method, c.base+r.Path, strings.NewReader(r.Body))
	if err != nil {
		return err
	}
	request.Header.Set("Accept", cmp.Or(r.Accept, "application/json"))
	if r.Method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	} else if r.Body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode >= http.StatusMultipleChoices {
		return failureIn(response)
	}
	if into != nil {
		err = json.NewDecoder(response.Body).Decode(into)
	}
	_, _ = io.Copy(io.Discard, response.Body) // Only then can the connection be used again.
	return err
}

func failureIn(response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, replyLimit))
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" {
		return &apierrors.StatusError{ErrStatus: status}
	}
	return &ReplyError{Code: response.StatusCode, Body: string(bytes.TrimSpace(body))}
}

// VerifiesServers reports whether the kubeconfig has a CA of its own, by which it knows the cluster's apiservers.
func (a *API) VerifiesServers() bool {
	return !a.config.Insecure && (len(a.config.CAData) > 0 || a.config.CAFile != "")
}

// Multiplex has the probe speak HTTP/2, so that concurrent calls share its connection.
// It must be called before the probe is used.
func (p *Probe) Multiplex() { p.transport.ForceAttemptHTTP2 = true }
