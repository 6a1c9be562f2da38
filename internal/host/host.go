package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host/transport"
)

// Command is a script to run as root, in /, with a fixed PATH and LC_ALL=C.
type Command struct {
	// Script is constant POSIX sh text. Values belong in Args, secrets in Stdin.
	Script string
	// Args become "$1", "$2" and so on.
	Args []string
	// Stdin ends early if the connection is lost, so check what must be complete.
	Stdin io.Reader
	// Stdout, if set, receives the output as it comes, and Run returns none.
	Stdout io.Writer
	// Lock runs the script under the host's lock. Once started, it runs to its
	// end even if the context ends or the connection is lost.
	Lock bool
}

// Host is one machine. It is safe for concurrent use.
type Host struct {
	pool      *Pool
	name      string
	transport transport.Transport
	sudo      sudoState
}

// Name returns the Target's name.
func (h *Host) Name() string { return h.name }

// Route names the user, address, port and jump hosts that a login uses.
func (h *Host) Route() string { return h.transport.String() }

// Address is the HOST:PORT that the SSH configuration leads to. It is empty until a login has been tried.
func (h *Host) Address() string { return h.transport.Address() }

// Connect logs in, unless that has been done. Other methods do so by themselves.
// This one lets the login have its own deadline.
func (h *Host) Connect(ctx context.Context) error {
	return h.withName(h.transport.Connect(ctx))
}

// Run returns what the script printed on standard output, also when it failed.
// The error is an *ExitError only if the script itself ran and failed.
func (h *Host) Run(ctx context.Context, c Command) ([]byte, error) {
	var collected bytes.Buffer
	if c.Stdout == nil {
		c.Stdout = &collected
	}
	launcher, err := h.launcher(ctx)
	if err == nil {
		err = h.run(ctx, launcher, c)
	}
	return collected.Bytes(), h.withName(err)
}

func (h *Host) withName(err error) error {
	if err == nil || errors.As(err, new(*ExitError)) {
		return err
	}
	return fmt.Errorf("%s: %w", h.name, err)
}

// run starts the launcher, and hands it the command as protocol.go describes.
func (h *Host) run(ctx context.Context, launcher string, c Command) error {
	if h.pool.isClosed() {
		return transport.ErrClosed
	}
	replies, err := repliesFor(c, h.pool.opts)
	if err != nil {
		return err
	}
	out := newOutput(c.Stdout, len(replies))
	defer out.detach()
	process, err := h.transport.Start(ctx, launcher, writerFunc(out.writeStdout), writerFunc(out.writeStderr))
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	exited := make(chan error, 1)
	go func() {
		code, err := process.Wait()
		if err == nil {
			err = h.classifyExit(launcher, code, out)
		}
		exited <- err
	}()
	inputFailed := make(chan error, 1)
	go func() {
		if err := h.sendInput(ctx, process.Stdin, out, replies, c.Stdin); err != nil {
			inputFailed <- err
		}
	}()

	select {
	case err = <-exited:
		if len(out.failed) > 0 {
			return <-out.failed
		}
		return err
	case err = <-out.failed:
	case err = <-inputFailed:
	case <-ctx.Done():
		err = fmt.Errorf("stopped waiting for the command: %w", ctx.Err())
	}
	// Sending blocks while the host drops packets.
	go process.Abandon(!c.Lock)
	return err
}

// sendInput is our side of the protocol. It ignores failed writes:
// they mean that the process or the connection has ended, which Wait reports better.
func (h *Host) sendInput(ctx context.Context, stdin io.WriteCloser, out *output, replies []string, in io.Reader) error {
	prompts := out.prompts
	passwordSent := false
	for len(replies) > 0 {
		select {
		case <-prompts:
			if passwordSent {
				h.sudo.works.Store(false)
				return fmt.Errorf("%w: sudo rejected the inventory's password", ErrSudo)
			}
			passwordSent = true
			_, _ = io.WriteString(stdin, h.sudo.password.Reveal()+"\n")
		case <-out.ready:
			if ctx.Err() != nil {
				return nil
			}
			// From here on the script reads what we send, so it must never be the password.
			prompts = nil
			_, _ = io.WriteString(stdin, replies[0])
			replies = replies[1:]
		case <-ctx.Done():
			return nil
		}
	}
	if err := copyInput(ctx, stdin, in); err != nil {
		return fmt.Errorf("reading the command's input: %w", err)
	}
	_ = stdin.Close()
	return nil
}

// copyInput differs from io.Copy in that it stops with ctx, and reports only errors of in.
func copyInput(ctx context.Context, stdin io.Writer, in io.Reader) error {
	buffer := make([]byte, 32<<10)
	for in != nil && ctx.Err() == nil {
		n, err := in.Read(buffer)
		_, writeErr := stdin.Write(buffer[:n])
		if writeErr != nil || errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// classifyExit tells a script that failed from one that never started.
func (h *Host) classifyExit(launcher string, code int, out *output) error {
	shellStarted, scriptStarted, message := out.result()
	switch {
	case scriptStarted && code == 0:
		return nil
	case scriptStarted:
		return &ExitError{Host: h.name, Code: code, Stderr: message}
	case shellStarted:
		return fmt.Errorf("%w: %s", ErrLock, message)
	}
	password := h.sudo.password
	if !password.IsZero() {
		message = strings.ReplaceAll(message, password.Reveal(), password.String())
	}
	switch launcher {
	case asRoot:
		return fmt.Errorf("%w: %s did not start /bin/sh (exit status %d): %s",
			transport.ErrAuth, h.Route(), code, message)
	case sudoUnattended:
		message += "; set the host's password in the inventory, or allow sudo with NOPASSWD"
	}
	return fmt.Errorf("%w: %s", ErrSudo, message)
}
