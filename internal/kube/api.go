// Package kube talks to a Kubernetes API whose endpoint may lead to a broken apiserver.
package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

const (
	// FieldManager is our name in managedFields.
	FieldManager = "kubectl-cp"
	// connections is how many connections one request may try. Each lands on whichever apiserver the load balancer
	// picks, and a broken one can hang or fail.
	connections = 7
	// pendingStreams is how many execs or port-forwards may be starting at once for one request.
	pendingStreams = 3
	// The next connection is tried after a delay between these two.
	minHedgeDelay = 400 * time.Millisecond
	maxHedgeDelay = 1500 * time.Millisecond
)

// API is one cluster's API. It keeps the connection that last worked.
type API struct {
	config  *rest.Config
	tracker *connrotation.ConnectionTracker
	// skew is the server's clock minus ours.
	skew atomic.Int64
	// latency is how long the latest successful read took.
	latency atomic.Int64
	current atomic.Pointer[Conn]
	detours atomic.Pointer[[]DirectEndpoint]
	login   login
	// probeTLS is shared by the probes, since reading a private key takes a millisecond.
	probeTLS func() (*tls.Config, error)
}

// Conn is a connection to one apiserver, with the clients that share it.
type Conn struct {
	kubernetes.Interface
	Dynamic dynamic.Interface
	// DirectNode names the node that this connection goes to when it bypasses the endpoint.
	DirectNode string

	config    *rest.Config
	http      *http.Client
	transport *http.Transport
	// multiplexed is true once the server has spoken HTTP/2, so that all requests reach the same apiserver.
	multiplexed *atomic.Bool
}

// DirectEndpoint is a route to one apiserver that bypasses the cluster's API endpoint.
type DirectEndpoint struct {
	Node string
	// Address is host:port.
	Address string
	// Dial replaces a direct connection to Address, if set.
	Dial probe.DialFunc
}

// New prepares a client. It connects to nothing yet.
func New(config *rest.Config) (*API, error) {
	a := &API{config: rest.CopyConfig(config), tracker: connrotation.NewConnectionTracker()}
	a.config.QPS = -1 // Concurrency is bounded by the callers; a limiter would only eat deadlines.
	a.config.WarningHandler = rest.NoWarnings{}
	a.config.UserAgent = FieldManager
	a.probeTLS = sync.OnceValues(func() (*tls.Config, error) {
		config := rest.CopyConfig(a.config)
		config.ServerName = apiServerName
		return rest.TLSConfigFor(config)
	})
	conn, err := a.connect(DirectEndpoint{})
	if err != nil {
		return nil, err
	}
	a.current.Store(conn)
	return a, nil
}

// Server is the endpoint's URL.
func (a *API) Server() string { return a.config.Host }

// Conn returns the connection that last worked. Writes use it, since they must not be raced.
func (a *API) Conn() *Conn { return a.current.Load() }

// SetDetours has each [Read] try these apiservers too, when the endpoint fails or hangs.
func (a *API) SetDetours(detours []DirectEndpoint) { a.detours.Store(&detours) }

// Now is the API server's clock, to within a second, as of its latest reply.
func (a *API) Now() time.Time { return time.Now().Add(time.Duration(a.skew.Load())) }

// streamDelay is how long an exec or a port-forward may take to start before another is tried. It follows the
// API's latency, because a node carries on with an attempt that we have abandoned, and on a control plane that is
// merely busy those would pile up.
func (a *API) streamDelay() time.Duration {
	return min(max(8*time.Duration(a.latency.Load()), minHedgeDelay), maxHedgeDelay)
}

// Close ends every connection.
func (a *API) Close() { a.tracker.CloseAll() }

func (a *API) connect(direct DirectEndpoint) (*Conn, error) {
	config := rest.CopyConfig(a.config)
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	}
	if direct.Address != "" {
		config.Host, config.ServerName = "https://"+direct.Address, apiServerName
	}
	if direct.Dial != nil {
		dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return direct.Dial(ctx) }
		config.Proxy = noProxy
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	// client-go would share one transport, and so one connection, between equal configurations.
	transport := utilnet.SetTransportDefaults(&http.Transport{
		Proxy:           config.Proxy,
		TLSClientConfig: tlsConfig,
		DialContext:     connrotation.NewDialerWithTracker(dial, a.tracker).DialContext,
	})
	multiplexed := new(atomic.Bool)
	tracked := reportingProgress(transport)
	wrapped, err := a.authenticated(config, roundTripFunc(func(request *http.Request) (*http.Response, error) {
		response, err := tracked.RoundTrip(request)
		if err == nil {
			a.readClock(response)
			multiplexed.Store(response.ProtoMajor == 2)
		}
		return response, err
	}))
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	conn := &Conn{
		DirectNode:  direct.Node,
		config:      config,
		http:        &http.Client{Transport: wrapped, Timeout: config.Timeout},
		transport:   transport,
		multiplexed: multiplexed,
	}
	if conn.Dynamic, err = dynamic.NewForConfigAndClient(config, conn.http); err != nil {
		return nil, err
	}
	typed := rest.CopyConfig(config)
	typed.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	conn.Interface, err = kubernetes.NewForConfigAndClient(typed, conn.http)
	return conn, err
}

func (a *API) readClock(response *http.Response) {
	date, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return
	}
	// The header is cut to whole seconds, so a small difference is not skew.
	skew := time.Until(date)
	if skew.Abs() < 2*time.Second {
		skew = 0
	}
	a.skew.Store(int64(skew))
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// Rejected reports whether the server answered with a 4xx status, so that a write certainly had no effect.
func Rejected(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && status.Status().Code/100 == 4
}
