package kube

import (
	"net"
	"sync"
	"time"
)

const (
	batchWait = time.Millisecond
	batchSize = 16 << 10
)

// batched joins small writes. SPDY writes a frame field by field, and each write would cost the
// balancer, the apiserver, the kubelet and the runtime a TLS record and a wake-up of its own.
type batched struct {
	net.Conn

	mu      sync.Mutex
	pending []byte
	// err is that of an earlier batch.
	err error
}

func (b *batched) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.pending) == 0 {
		time.AfterFunc(batchWait, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.flush()
		})
	}
	if b.pending = append(b.pending, p...); len(b.pending) >= batchSize {
		b.flush()
	}
	if b.err != nil {
		return 0, b.err
	}
	return len(p), nil
}

func (b *batched) flush() {
	if len(b.pending) > 0 && b.err == nil {
		_, b.err = b.Conn.Write(b.pending)
	}
	b.pending = b.pending[:0]
}
