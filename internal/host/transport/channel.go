package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/crypto/ssh"
)

// Start implements [Transport].
func (s *SSH) Start(ctx context.Context, command string, stdout, stderr io.Writer) (*Process, error) {
	select {
	case s.sessions <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	started, err := s.startSession(ctx, command, stdout, stderr)
	if err != nil {
		<-s.sessions
		return nil, err
	}
	return &Process{
		Stdin: started.stdin,
		Wait: func() (int, error) {
			// sshd counts an abandoned session until its command ends, so we do too.
			defer func() { <-s.sessions }()
			err := started.Wait()
			_ = started.Close()
			if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
				return exit.ExitStatus(), nil
			}
			if err != nil {
				return 0, fmt.Errorf("%w: the connection was lost before the command finished", ErrUnreachable)
			}
			return 0, nil
		},
		Abandon: func(terminate bool) {
			if terminate {
				_ = started.Signal(ssh.SIGTERM)
			}
			_ = started.Close()
		},
	}, nil
}

type session struct {
	*ssh.Session
	stdin io.WriteCloser
}

func (s *SSH) startSession(ctx context.Context, command string, stdout, stderr io.Writer) (*session, error) {
	start := func(client *ssh.Client) (*session, error) {
		opened, err := client.NewSession()
		if err != nil {
			return nil, err
		}
		opened.Stdout = stdout
		opened.Stderr = stderr
		stdin, err := opened.StdinPipe()
		if err == nil {
			err = opened.Start(command)
		}
		if err != nil {
			_ = opened.Close()
		}
		return &session{opened, stdin}, err
	}
	// A hardened sshd allows fewer sessions than we open, so a refusal means that we must wait for one to end.
	deadline := time.Now().Add(s.client.opts.ConnectTimeout)
	for {
		started, err := openChannel(ctx, s, start)
		if !isRefusal(err) {
			return started, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("sshd refuses another session (see its MaxSessions): %w", err)
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Dial implements [Transport].
func (s *SSH) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	_, _, err := net.SplitHostPort(address)
	if err != nil && network != "unix" {
		return nil, err
	}
	channel, err := openChannel(ctx, s, func(client *ssh.Client) (net.Conn, error) {
		return client.Dial(network, address)
	})
	refusal, ok := errors.AsType[*ssh.OpenChannelError](err)
	if ok && refusal.Reason == ssh.Prohibited {
		return nil, fmt.Errorf("%w to %s: %s", ErrForwardingDenied, address, forwardingHint)
	}
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", address, err)
	}
	return withDeadlines(channel), nil
}

const forwardingHint = "see AllowTcpForwarding, DisableForwarding and PermitOpen in its sshd_config, " +
	"and the key's options in authorized_keys"

// openChannel calls open on the current connection.
// A connection often turns out to be lost only when it is used, so it is replaced once.
func openChannel[T io.Closer](ctx context.Context, s *SSH, open func(*ssh.Client) (T, error)) (T, error) {
	var none T
	var lost error
	for range 2 {
		conn, err := s.connect(ctx)
		if err != nil {
			return none, err
		}
		channel, err := await(ctx, func() (T, error) { return open(conn.client) })
		if err == nil || isRefusal(err) {
			return channel, err
		}
		alive := conn.responds(ctx)
		if ctx.Err() != nil {
			return none, s.noResponse(ctx)
		}
		if alive {
			return none, err
		}
		conn.close()
		lost = err
	}
	return none, fmt.Errorf("%w: the connection was lost: %w", ErrUnreachable, lost)
}

// await bounds open by ctx, which the library cannot do. A channel that opens too late is closed.
func await[T io.Closer](ctx context.Context, open func() (T, error)) (T, error) {
	var channel, none T
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	done := make(chan error)
	go func() {
		var err error
		channel, err = open()
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil {
				_ = channel.Close()
			}
		}
	}()
	select {
	case err := <-done:
		return channel, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// responds tells a failed request from a failed connection. It asks for a type of channel that no server has,
// because ssh does not pass a keepalive request on from its control socket.
func (c *connection) responds(ctx context.Context) bool {
	_, err := await(ctx, func() (ssh.Channel, error) {
		channel, _, err := c.client.OpenChannel("ping@kubectl-cp", nil)
		return channel, err
	})
	return err == nil || isRefusal(err)
}

func isRefusal(err error) bool {
	return errors.As(err, new(*ssh.OpenChannelError))
}

// withDeadlines puts a pipe in front of an SSH channel. The channel has no deadlines,
// and closing it does not wake a reader until the peer agrees.
func withDeadlines(channel net.Conn) net.Conn {
	near, far := net.Pipe()
	go func() {
		_, _ = io.Copy(channel, far)
		// Leave time to read the last response, without blocking a writer forever.
		_ = far.SetWriteDeadline(time.Now().Add(5 * time.Second))
		_ = channel.Close()
	}()
	go func() {
		_, _ = io.Copy(far, channel)
		_ = far.Close()
	}()
	return near
}
