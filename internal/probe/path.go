package probe

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/connrotation"
)

// Path is a direct way to an address that this machine may have no route to.
type Path struct {
	address string
	dialer  *connrotation.Dialer

	test sync.Once
	open bool
	// spare is the test's connection. A server would log one that closed before its handshake.
	spare atomic.Pointer[net.Conn]
}

// NewPath connects to nothing yet.
func NewPath(address string) *Path {
	return &Path{address: address, dialer: connrotation.NewDialer(new(net.Dialer).DialContext)}
}

// Open reports whether the address accepts a connection within patience. Only the first call tries.
func (p *Path) Open(patience time.Duration) bool {
	p.test.Do(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if conn, err := p.dialer.DialContext(ctx, "tcp", p.address); err == nil {
			p.open = true
			p.spare.Store(&conn)
		}
	})
	return p.open
}

// Dial is the path's [DialFunc].
func (p *Path) Dial(ctx context.Context) (net.Conn, error) {
	if conn := p.spare.Swap(nil); conn != nil {
		return *conn, nil
	}
	return p.dialer.DialContext(ctx, "tcp", p.address)
}

// Close ends every connection that the path has made.
func (p *Path) Close() { p.dialer.CloseAll() }
