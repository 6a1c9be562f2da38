package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/singleflight"
)

// loginPause keeps a polling caller from getting an account locked, or our
// address banned, by repeating a login that was refused.
const loginPause = time.Minute

// link is the connection to one SSH server, made again whenever it is lost.
type link struct {
	pool       *Pool
	route      func() (*route, error)
	sessions   chan struct{}
	connecting singleflight.Group

	mu        sync.Mutex
	current   *connection
	refusal   error
	refusedAt time.Time
}

// connect shares one attempt among all callers. The attempt has a deadline of
// its own, so that one caller giving up does not fail the others.
func (l *link) connect(ctx context.Context) (*connection, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	attempt := l.connecting.DoChan("", func() (any, error) { return l.reuseOrOpen(context.WithoutCancel(ctx)) })
	select {
	case result := <-attempt:
		conn, _ := result.Val.(*connection)
		return conn, result.Err
	case <-l.pool.closed:
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, unanswered(ctx)
	}
}

func (l *link) reuseOrOpen(ctx context.Context) (*connection, error) {
	l.mu.Lock()
	conn, refusal, refusedAt := l.current, l.refusal, l.refusedAt
	l.mu.Unlock()
	switch {
	case l.pool.isClosed():
		return nil, ErrClosed
	case conn != nil && !conn.isLost():
		return conn, nil
	case refusal != nil && time.Since(refusedAt) < loginPause:
		return nil, refusal
	}

	r, err := l.route()
	if err != nil {
		return nil, err
	}
	conn, err = l.open(ctx, r)
	if err != nil && len(r.ignored) > 0 {
		err = fmt.Errorf("%w (%s)", err, strings.Join(r.ignored, "; "))
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(err, ErrAuth) {
		l.refusal, l.refusedAt = err, time.Now()
	}
	if err != nil {
		return nil, err
	}
	if l.pool.isClosed() {
		conn.close()
		return nil, ErrClosed
	}
	l.current = conn
	return conn, nil
}

func (l *link) open(ctx context.Context, r *route) (*connection, error) {
	dial := new(net.Dialer).DialContext
	if r.via != nil {
		jump := l.pool.jump(r.via)
		if _, err := jump.connect(ctx); err != nil {
			return nil, fmt.Errorf("jump host %s: %w", r.via.address, err)
		}
		dial = jump.dial
	}
	ctx, cancel := context.WithTimeout(ctx, l.pool.opts.ConnectTimeout)
	defer cancel()
	socket, err := dial(ctx, "tcp", r.address)
	if errors.Is(err, ErrForwardingDenied) {
		return nil, fmt.Errorf("jump host %s: %w", r.via.address, err)
	} else if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrUnreachable, r, err)
	}
	conn := &connection{socket: &watchedSocket{Conn: socket}, lost: make(chan struct{})}
	if err := l.logIn(ctx, r, conn); err != nil {
		conn.close()
		return nil, err
	}
	go conn.keepAlive(l.pool.opts.KeepAlive)
	go func() {
		_ = conn.client.Wait()
		conn.close()
	}()
	return conn, nil
}

func (l *link) logIn(ctx context.Context, r *route, conn *connection) error {
	algorithms, err := l.pool.hostKeys.algorithms(r)
	if err != nil {
		return err
	}
	credentials := loadCredentials(ctx, r)
	var trusted atomic.Bool
	config := &ssh.ClientConfig{
		User:              r.user,
		Auth:              credentials.methods(),
		HostKeyAlgorithms: algorithms,
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			err := l.pool.hostKeys.verify(r, key)
			trusted.Store(err == nil)
			return err
		},
	}

	stop := context.AfterFunc(ctx, conn.close)
	client, channels, requests, err := ssh.NewClientConn(conn.socket, r.address, config)
	inTime := stop()
	var netErr net.Error
	switch {
	case !inTime:
		return fmt.Errorf("%w: %s: no SSH login within %s", ErrUnreachable, r, l.pool.opts.ConnectTimeout)
	case err == nil:
		conn.client = ssh.NewClient(client, channels, requests)
		return nil
	case errors.Is(err, ErrHostKey):
		return errors.Unwrap(err) // Drops the library's "handshake failed".
	case !trusted.Load(), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.As(err, &netErr):
		return fmt.Errorf("%w: %s: %w", ErrUnreachable, r, err)
	default:
		return credentials.refusal(r, err)
	}
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current != nil {
		l.current.close()
	}
}

// connection is one login's lifetime.
type connection struct {
	client  *ssh.Client
	socket  *watchedSocket
	lost    chan struct{}
	closing sync.Once
}

func (c *connection) close() {
	c.closing.Do(func() {
		close(c.lost)
		_ = c.socket.Close()
	})
}

func (c *connection) isLost() bool {
	select {
	case <-c.lost:
		return true
	default:
		return false
	}
}

// keepAlive takes any received byte as a sign of life, since the answer to a
// probe can queue behind a large transfer.
func (c *connection) keepAlive(interval time.Duration) {
	const maxSilentIntervals = 4
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var probing atomic.Bool
	for silent := 0; silent < maxSilentIntervals; {
		if probing.CompareAndSwap(false, true) {
			go func() {
				_, _, _ = c.client.SendRequest("keepalive@openssh.com", true, nil)
				probing.Store(false)
			}()
		}
		select {
		case <-c.lost:
			return
		case <-ticker.C:
		}
		if silent++; c.socket.heard.Swap(false) {
			silent = 0
		}
	}
	c.close()
}

type watchedSocket struct {
	net.Conn
	heard atomic.Bool
}

func (s *watchedSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.heard.Store(true)
	}
	return n, err
}
