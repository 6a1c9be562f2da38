package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// logInBuiltin logs in with the built-in client. Jump hosts are still ssh's job.
func (c *Client) logInBuiltin(r *route, conn *connection) error {
	if len(r.hops) > 0 {
		return c.logInThroughProxy(r, conn)
	}
	socket, err := new(net.Dialer).DialContext(conn.lifetime, "tcp", r.address())
	if err != nil {
		return fmt.Errorf("%w: %s: %w", ErrUnreachable, r, err)
	}
	return c.handshake(r, conn, &watchedSocket{Conn: socket})
}

func (c *Client) logInThroughProxy(r *route, conn *connection) error {
	dir, err := c.writeConfig(r, false)
	if err != nil {
		return err
	}
	defer dir.remove()
	near, far := net.Pipe()
	log := &sshLog{}
	cmd := c.proxyCommand(conn.lifetime, r, dir)
	cmd.SysProcAttr = detached()
	cmd.Stdout = far
	stdin, exited, err := startProcess(cmd, log)
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(stdin, far)
		_ = stdin.Close()
	}()
	go func() {
		<-exited
		_ = far.Close()
	}()

	socket := &watchedSocket{Conn: near}
	if err := c.handshake(r, conn, socket); err != nil {
		if errors.Is(err, ErrUnreachable) && !socket.received.Load() {
			<-exited
			return log.failure(r)
		}
		return err
	}
	return log.loggedIn(r)
}

// proxyCommand returns the command whose stdin and stdout lead to the host's sshd.
func (c *Client) proxyCommand(ctx context.Context, r *route, dir privateDir) *exec.Cmd {
	command := c.expandTokens(r, r.setting("proxycommand"))
	if command != "" {
		if runtime.GOOS == "windows" {
			return exec.CommandContext(ctx, "cmd", "/c", command)
		}
		return exec.CommandContext(ctx, "/bin/sh", "-c", "exec "+command)
	}
	args := []string{"-F", dir.config(), "-W", r.address()}
	hops := r.jumpHosts()
	last := len(hops) - 1
	if last > 0 {
		args = append(args, "-J", strings.Join(hops[:last], ","))
	}
	return exec.CommandContext(ctx, c.sshPath, append(args, "--", jumpDestination(hops[last]))...)
}

func (c *Client) handshake(r *route, conn *connection, socket *watchedSocket) error {
	context.AfterFunc(conn.lifetime, func() { _ = socket.Close() })
	algorithms, err := c.hostKeyAlgorithms(r)
	if err != nil {
		return err
	}
	credentials := c.loadCredentials(conn.lifetime, r)
	var trusted atomic.Bool
	client, channels, requests, err := ssh.NewClientConn(socket, r.address(), &ssh.ClientConfig{
		User:              r.user,
		Auth:              credentials.methods(),
		HostKeyAlgorithms: algorithms,
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			err := c.verifyHostKey(r, key)
			trusted.Store(err == nil)
			return err
		},
	})
	disconnected := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(net.Error))
	switch {
	case err == nil:
		conn.client = ssh.NewClient(client, channels, requests)
		go conn.keepAlive(socket, c.opts.KeepAlive)
		return nil
	case errors.Is(err, ErrHostKey):
		return errors.Unwrap(err) // This drops the library's "handshake failed".
	case disconnected || !trusted.Load():
		return fmt.Errorf("%w: %s: %w", ErrUnreachable, r, err)
	}
	return credentials.refusal(r, err)
}

// keepAlive closes a connection that has gone silent. Any received byte counts as a response,
// because the response to a probe can queue behind a large transfer.
func (c *connection) keepAlive(socket *watchedSocket, interval time.Duration) {
	defer c.close()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var probing atomic.Bool
	for missed := 0; missed < maxMissedKeepAlives; {
		select {
		case <-c.lifetime.Done():
			return
		case <-ticker.C:
		}
		missed++
		if socket.received.Swap(false) {
			missed = 0
		}
		if probing.CompareAndSwap(false, true) {
			go func() {
				_, _, _ = c.client.SendRequest("keepalive@openssh.com", true, nil)
				probing.Store(false)
			}()
		}
	}
}

// watchedSocket notes when data arrives.
type watchedSocket struct {
	net.Conn
	received atomic.Bool
}

func (s *watchedSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.received.Store(true)
	}
	return n, err
}
