package clients

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// ConnCache keeps the connections to each host for as long as all its probes succeed.
// The zero value is ready to use.
type ConnCache struct {
	mu    sync.Mutex
	hosts map[string]*HostConns
}

// HostConns holds the open connections to one host, and what only a restart there could change.
type HostConns struct {
	// EtcdCertificate is set where reading it takes a handshake of its own.
	EtcdCertificate atomic.Pointer[cluster.Certificate]
	// EtcdQuota is set where it had to be read from the member's metrics.
	EtcdQuota atomic.Pointer[QuotaSample]

	// reused is true if an earlier observation opened the connections, and failed once a probe was not OK.
	reused bool
	failed atomic.Bool

	mu      sync.Mutex
	clients map[string]closer

	tunnelMu sync.Mutex
	tunnel   *kube.Tunnel
	// tunnelErr spares the other probes of this observation a second wait for the same tunnel.
	tunnelErr error
}

// QuotaSample is an etcd member's quota, and when it was read.
type QuotaSample struct {
	Bytes  int64
	ReadAt time.Time
}

type closer interface{ Close() }

// Host returns the connections to the host of that name.
func (c *ConnCache) Host(name string) *HostConns {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hosts == nil {
		c.hosts = map[string]*HostConns{}
	}
	if c.hosts[name] == nil {
		c.hosts[name] = &HostConns{clients: map[string]closer{}}
	}
	return c.hosts[name]
}

// Prune closes the connections to each host on which a probe has failed. Call it before an observation.
func (c *ConnCache) Prune() {
	for name, conns := range c.hosts {
		conns.reused = true
		if conns.failed.Load() || conns.checkTunnel() {
			conns.close()
			delete(c.hosts, name)
		}
	}
}

// ReusedConnFailed reports whether a probe has failed on a connection from an earlier observation.
// The cause may be the connection, which can have died with a host that relayed it.
func (c *ConnCache) ReusedConnFailed() bool {
	for _, conns := range c.hosts {
		if conns.reused && conns.failed.Load() {
			return true
		}
	}
	return false
}

func (c *ConnCache) invalidate() {
	for _, conns := range c.hosts {
		conns.failed.Store(true)
	}
}

func (c *ConnCache) close() {
	for _, conns := range c.hosts {
		conns.close()
	}
}

// Record notes a probe's result. Unless it is OK, the next observation opens new connections.
func (h *HostConns) Record(result cluster.ProbeResult) {
	if !result.OK() {
		h.failed.Store(true)
	}
}

// Cached returns the host's client of that name, and calls open for it on first use.
func Cached[T closer](h *HostConns, name string, open func() (T, error)) (T, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	client, found := h.clients[name].(T)
	if found {
		return client, nil
	}
	client, err := open()
	if err == nil {
		h.clients[name] = client
	}
	return client, err
}

// Tunnel returns the host's port-forward, to the first of the pods that the kubelet accepts. A kubelet whose
// own etcd or apiserver has stopped cannot update the API, which still lists that pod as Running.
func (h *HostConns) Tunnel(ctx context.Context, api *kube.API, pods []string) (*kube.Tunnel, error) {
	h.tunnelMu.Lock()
	defer h.tunnelMu.Unlock()
	if h.tunnel != nil || h.tunnelErr != nil {
		return h.tunnel, h.tunnelErr
	}
	var err error
	for _, pod := range pods {
		h.tunnel, err = api.OpenTunnel(ctx, metav1.NamespaceSystem, pod)
		if err == nil || ctx.Err() != nil || !mayDependOnPod(err) {
			break
		}
	}
	// A cancelled probe got its result by another route. The next probe may still need the tunnel.
	if !errors.Is(ctx.Err(), context.Canceled) {
		h.tunnelErr = err
	}
	return h.tunnel, err
}

// mayDependOnPod is false for a network error or a missing permission, which another pod would share.
func mayDependOnPod(routeErr error) bool {
	result := probe.Classify(errors.Unwrap(routeErr))
	unrecognised := result.State == cluster.Unknown && result.Reason == "" && result.Denied == ""
	return unrecognised || result.State == cluster.Failed
}

// checkTunnel reports whether the other side has closed the tunnel, and forgets a failure to open one.
func (h *HostConns) checkTunnel() (closed bool) {
	h.tunnelMu.Lock()
	defer h.tunnelMu.Unlock()
	h.tunnelErr = nil
	return h.tunnel != nil && h.tunnel.Closed()
}

func (h *HostConns) close() {
	h.mu.Lock()
	for _, client := range h.clients {
		client.Close()
	}
	h.mu.Unlock()
	h.tunnelMu.Lock()
	defer h.tunnelMu.Unlock()
	if h.tunnel != nil {
		h.tunnel.Close()
	}
}
