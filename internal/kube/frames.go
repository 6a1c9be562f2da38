package kube

import (
	"context"
	"encoding/binary"
	"net"
	"net/http"
	"net/url"
	"sync"

	constants "k8s.io/apimachinery/pkg/util/portforward"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// forwardOverWebSocket is client-go's dialer of SPDY in a WebSocket, but for sending whole frames.
func (c *Conn) forwardOverWebSocket(target *url.URL) (httpstream.Connection, error) {
	transport, holder, err := websocket.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, target.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	conn, err := websocket.Negotiate(transport, holder, request, constants.WebsocketsSPDYTunnelingPortForwardV1)
	if err != nil {
		return nil, err
	}
	tunneled := portforward.NewTunnelingConnection("client", conn)
	return spdy.NewClientConnectionWithPings(&wholeFrames{Conn: tunneled}, portforward.PingPeriod)
}

// wholeFrames holds writes back until they make up a SPDY frame. The library writes each field by itself, and each
// write would be a message that the load balancer, the apiserver, the kubelet and the runtime wake up for.
type wholeFrames struct {
	net.Conn
	mu      sync.Mutex
	pending []byte
}

func (w *wholeFrames) Write(p []byte) (int, error) {
	// Every frame begins with eight bytes, of which the last three are the length of the rest.
	const header, lengthMask = 8, 1<<24 - 1
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = append(w.pending, p...)
	whole := 0
	for len(w.pending) >= whole+header {
		end := whole + header + int(binary.BigEndian.Uint32(w.pending[whole+4:])&lengthMask)
		if end > len(w.pending) {
			break
		}
		whole = end
	}
	if whole == 0 {
		return len(p), nil
	}
	_, err := w.Conn.Write(w.pending[:whole])
	w.pending = append(w.pending[:0], w.pending[whole:]...)
	if err != nil {
		return 0, err
	}
	return len(p), nil
}
