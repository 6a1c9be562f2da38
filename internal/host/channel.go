package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/crypto/ssh"
)

// maxSessions stays under sshd's default MaxSessions of 10, which also counts
// sessions that are still closing.
const maxSessions = 8

func (l *link) isRoot() (bool, error) {
	r, err := l.route()
	return err == nil && r.user == "root", err
}

func (l *link) start(ctx context.Context, line string, stdout, stderr io.Writer) (*process, error) {
	select {
	case l.sessions <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	session, err := l.openSession(ctx, line, stdout, stderr)
	if err != nil {
		<-l.sessions
		return nil, err
	}
	return &process{
		stdin: session.stdin,
		wait: func() (int, error) {
			// sshd counts an abandoned session until its command ends, so we do too.
			defer func() { <-l.sessions }()
			err := session.Wait()
			_ = session.Close()
			var exit *ssh.ExitError
			if errors.As(err, &exit) {
				return exit.ExitStatus(), nil
			} else if err != nil {
				return 0, fmt.Errorf("%w: the connection was lost before the command reported its result", ErrUnreachable)
			}
			return 0, nil
		},
		abandon: func(terminate bool) {
			if terminate {
				_ = session.Signal(ssh.SIGTERM)
			}
			_ = session.Close()
		},
	}, nil
}

type startedSession struct {
	*ssh.Session
	stdin io.WriteCloser
}

// openSession may safely try again, since line does nothing until it is fed.
func (l *link) openSession(ctx context.Context, line string, stdout, stderr io.Writer) (startedSession, error) {
	open := func(client *ssh.Client) (startedSession, error) {
		session, err := client.NewSession()
		if err != nil {
			return startedSession{}, err
		}
		session.Stdout, session.Stderr = stdout, stderr
		stdin, err := session.StdinPipe()
		if err == nil {
			err = session.Start(line)
		}
		if err != nil {
			_ = session.Close()
		}
		return startedSession{session, stdin}, err
	}
	// A hardened sshd allows fewer sessions than ours, so a refusal means "wait".
	for giveUp := time.Now().Add(l.pool.opts.ConnectTimeout); ; {
		session, err := openChannel(ctx, l, open)
		var refusal *ssh.OpenChannelError
		if !errors.As(err, &refusal) {
			return session, err
		}
		if time.Now().After(giveUp) {
			return session, fmt.Errorf("sshd refuses another session (see its MaxSessions): %w", err)
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return session, ctx.Err()
		}
	}
}

func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if _, _, err := net.SplitHostPort(address); err != nil && network != "unix" {
		return nil, err
	}
	channel, err := openChannel(ctx, l, func(client *ssh.Client) (net.Conn, error) { return client.Dial(network, address) })
	var refusal *ssh.OpenChannelError
	if errors.As(err, &refusal) && refusal.Reason == ssh.Prohibited {
		return nil, fmt.Errorf("%w to %s: see AllowTcpForwarding, DisableForwarding and PermitOpen in its sshd_config, and the key's options in authorized_keys",
			ErrForwardingDenied, address)
	} else if err != nil {
		return nil, fmt.Errorf("dial %s: %w", address, err)
	}
	return withDeadlines(channel), nil
}

// openChannel runs open under ctx, which the library cannot do. A connection
// often turns out to be lost only when it is used, so it is replaced once.
func openChannel[T io.Closer](ctx context.Context, l *link, open func(*ssh.Client) (T, error)) (T, error) {
	type result struct {
		channel T
		err     error
	}
	var none T
	for retried := false; ; retried = true {
		conn, err := l.connect(ctx)
		if err != nil {
			return none, err
		}
		opened := make(chan result)
		go func() {
			channel, err := open(conn.client)
			select {
			case opened <- result{channel, err}:
			case <-ctx.Done():
				if err == nil {
					_ = channel.Close()
				}
			}
		}()
		var r result
		select {
		case r = <-opened:
		case <-ctx.Done():
			return none, unanswered(ctx)
		}
		if refusal := new(ssh.OpenChannelError); r.err == nil || errors.As(r.err, &refusal) || conn.answers(ctx) {
			return r.channel, r.err
		}
		if retried {
			return none, fmt.Errorf("%w: the connection was lost: %w", ErrUnreachable, r.err)
		}
	}
}

// answers tells a failed request from a failed connection, and closes the latter.
func (c *connection) answers(ctx context.Context) bool {
	alive := make(chan bool, 1)
	go func() {
		_, _, err := c.client.SendRequest("keepalive@openssh.com", true, nil)
		if err != nil {
			c.close()
		}
		alive <- err == nil
	}()
	select {
	case ok := <-alive:
		return ok
	case <-ctx.Done():
		return false
	}
}

// withDeadlines puts a pipe in front of an SSH channel. The channel has no
// deadlines, and closing it does not wake a reader until the peer agrees.
func withDeadlines(channel net.Conn) net.Conn {
	near, far := net.Pipe()
	go func() {
		_, _ = io.Copy(channel, far)
		// Leave time to read the last answer, without blocking a writer for ever.
		_ = far.SetWriteDeadline(time.Now().Add(5 * time.Second))
		_ = channel.Close()
	}()
	go func() {
		_, _ = io.Copy(far, channel)
		_ = far.Close()
	}()
	return near
}
