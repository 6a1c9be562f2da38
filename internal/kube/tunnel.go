package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/probe/hedge"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Tunnel is a port-forward to a pod, with no local listener. Static pods share
// their host's network, so one tunnel reaches every loopback port of a control-plane node.
type Tunnel struct {
	conn     httpstream.Connection
	requests atomic.Int64
}

// OpenTunnel starts a port-forward to pod.
func (a *API) OpenTunnel(ctx context.Context, namespace, pod string) (*Tunnel, error) {
	type opened = outcome[httpstream.Connection]
	var taken atomic.Bool
	attempt := func(ctx context.Context) (opened, bool) {
		done := make(chan opened, 1)
		go func() { // client-go's dialers take no context.
			conn, err := a.Conn().forward(namespace, pod)
			if err == nil && !taken.CompareAndSwap(false, true) {
				_ = conn.Close()
				return
			}
			done <- opened{value: conn, err: err}
			if err == nil {
				<-ctx.Done()
				select {
				case late := <-done: // Nobody waited for it.
					_ = late.value.Close()
				default:
				}
			}
		}()
		select {
		case o := <-done:
			return o, o.err == nil
		case <-ctx.Done():
			return opened{err: ctx.Err()}, false
		}
	}
	rank := func(o opened) int { return probe.Rank(probe.Unknown(o.err)) }
	best := hedge.Race(ctx, a.streamDelay(), rank, repeat(attempt)...)
	if best.err != nil {
		return nil, &probe.RouteError{Err: fmt.Errorf("port-forward to %s: %w", pod, best.err)}
	}
	return &Tunnel{conn: best.value}, nil
}

// repeat makes an attempt for each connection that a stream may try. Only a few run at once, since a node carries
// on starting the streams that we have abandoned. A 429 ends them, and so does a second 401 or 403. The first may
// come from an apiserver whose etcd member has lost its data, and would hide that fault.
func repeat[T any](attempt hedge.Attempt[outcome[T]]) []hedge.Attempt[outcome[T]] {
	var rejections atomic.Int32
	slots := make(chan struct{}, pendingStreams)
	limited := func(ctx context.Context) (outcome[T], bool) {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-ctx.Done():
			return outcome[T]{err: &probe.RouteError{Err: ctx.Err()}}, false
		}
		result, settled := attempt(ctx)
		if result.err != nil && !settled {
			cause := probe.Unknown(result.err)
			rejected := cause.Denied != "" || cause.Reason == cluster.ReasonUnauthenticated
			final := cause.Reason == cluster.ReasonThrottled || cause.Reason == cluster.ReasonDisabled
			settled = final || rejected && rejections.Add(1) > 1
		}
		return result, settled
	}
	return slices.Repeat([]hedge.Attempt[outcome[T]]{limited}, connections)
}

// forward dials as kubectl port-forward does: over a WebSocket, and failing that over SPDY.
func (c *Conn) forward(namespace, pod string) (httpstream.Connection, error) {
	url := c.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).
		SubResource("portforward").URL()
	conn, err := c.forwardOverWebSocket(url)
	if !needsSPDY(err) {
		return conn, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	legacy := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	conn, _, err = legacy.Dial(portforward.PortForwardProtocolV1Name)
	return conn, err
}

// needsSPDY is kubectl's rule for falling back from WebSockets.
func needsSPDY(err error) bool {
	return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
}

// Close ends the tunnel and every connection in it.
func (t *Tunnel) Close() {
	go func() { _ = t.conn.Close() }() // Closing writes to a peer that may be gone.
}

// Closed reports whether the other side has ended the tunnel.
func (t *Tunnel) Closed() bool {
	select {
	case <-t.conn.CloseChan():
		return true
	default:
		return false
	}
}

// Dial connects to a loopback port of the pod. If nothing listens there, the first read or write fails.
func (t *Tunnel) Dial(ctx context.Context, port int) (net.Conn, error) {
	near, far := net.Pipe() // A stream has no deadlines; a pipe does.
	conn := &forwarded{Conn: near}
	opened := make(chan error, 1)
	go func() {
		defer func() { _ = far.Close() }()
		errorStream, data, err := t.openStreams(port)
		opened <- err
		if err != nil {
			return
		}
		conn.relay(far, data, errorStream)
		_, _ = data.Reset(), errorStream.Reset()
		t.conn.RemoveStreams(data, errorStream)
	}()
	var err error
	select {
	case err = <-opened:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_ = near.Close()
		t.Close() // A tunnel that opens no stream is of no more use.
		return nil, &probe.RouteError{Err: fmt.Errorf("port-forward: %w", err)}
	}
	return conn, nil
}

func (t *Tunnel) openStreams(port int) (errorStream, data httpstream.Stream, err error) {
	request := strconv.FormatInt(t.requests.Add(1), 10)
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(port))
		headers.Set(corev1.PortForwardRequestIDHeader, request)
		return t.conn.CreateStream(headers)
	}
	// Each takes a round trip, and the other side pairs them in either order.
	var dataErr error
	var other sync.WaitGroup
	other.Go(func() { data, dataErr = open(corev1.StreamTypeData) })
	errorStream, err = open(corev1.StreamTypeError)
	other.Wait()
	if err := cmp.Or(err, dataErr); err != nil {
		return nil, nil, err
	}
	_ = errorStream.Close() // Only our writing half.
	return errorStream, data, nil
}

// forwarded is a connection that reports the container runtime's reason when a forward fails,
// which is what tells "etcd is not running" from "the tunnel broke".
type forwarded struct {
	net.Conn
	mu      sync.Mutex
	problem error
}

func (f *forwarded) relay(far net.Conn, data, errorStream httpstream.Stream) {
	reason := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(errorStream, 4096))
		reason <- text
	}()
	go func() {
		if _, err := io.Copy(data, far); err == nil { // Our side has closed.
			_ = data.Reset()
		}
	}()
	received, _ := io.Copy(far, data)
	if received > 0 {
		return
	}
	problem := errors.New("the port-forward closed")
	select {
	case text := <-reason:
		if len(text) > 0 {
			problem = errors.New(string(text))
		}
	case <-time.After(time.Second):
	}
	if !probe.IsRefused(problem) {
		problem = &probe.RouteError{Err: problem}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.problem = problem
}

func (f *forwarded) Read(p []byte) (int, error) {
	n, err := f.Conn.Read(p)
	return n, f.explain(err)
}

func (f *forwarded) Write(p []byte) (int, error) {
	n, err := f.Conn.Write(p)
	return n, f.explain(err)
}

func (f *forwarded) explain(err error) error {
	if err == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.problem != nil {
		return f.problem
	}
	return err
}
