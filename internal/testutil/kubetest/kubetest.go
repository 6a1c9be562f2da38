// Package kubetest serves a mock API in memory, so that tests of deadlines can run on the fake clock
// of testing/synctest.
package kubetest

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// Serve returns the configuration of a client whose connections lead to handler.
func Serve(t *testing.T, handler http.Handler) *rest.Config {
	t.Helper()
	listener := &pipeListener{accepted: make(chan net.Conn), closed: make(chan struct{})}
	server := &httptest.Server{
		Listener:    listener,
		EnableHTTP2: true,
		Config:      &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)},
	}
	server.StartTLS()
	t.Cleanup(func() { _ = server.Config.Close() })
	config := &rest.Config{Host: "https://127.0.0.1:1", Dial: listener.dial}
	config.Insecure = true
	return config
}

// Delay waits, and reports whether the client is still there to be answered.
func Delay(r *http.Request, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-r.Context().Done():
		return false
	}
}

type pipeListener struct {
	accepted chan net.Conn
	closed   chan struct{}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.accepted <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
