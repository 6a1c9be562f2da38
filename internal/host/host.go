package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"
)

// Command is a script to run as root, in /, with a fixed PATH and LC_ALL=C.
type Command struct {
	// Script is constant POSIX sh text. Values belong in Args, secrets in Stdin.
	Script string
	// Args become "$1", "$2" and so on.
	Args []string
	// Stdin ends early if the connection is lost, so check what must be whole.
	Stdin io.Reader
	// Stdout, if set, receives the output as it comes, and Run returns none.
	Stdout io.Writer
	// Lock runs the script under the host's lock. Once started, it runs to its
	// end even if the context ends or the connection is lost.
	Lock bool
}

// Host is one machine. It is safe for concurrent use.
type Host struct {
	pool     *Pool
	name     string
	password Secret
	machine  machine

	sudoWorks atomic.Bool
	// sudoTurn guards the two fields below it, and can be waited for under a context.
	sudoTurn      chan struct{}
	sudoRefusal   error
	sudoRefusedAt time.Time
}

// machine is what differs between an SSH host and the local one.
type machine interface {
	isRoot() (bool, error)
	start(ctx context.Context, line string, stdout, stderr io.Writer) (*process, error)
	dial(ctx context.Context, network, address string) (net.Conn, error)
}

// process is a started shell. Its wait must be called, once.
type process struct {
	stdin   io.WriteCloser
	wait    func() (code int, err error)
	abandon func(terminate bool)
}

// Name returns the Target's name.
func (h *Host) Name() string { return h.name }

// Connect logs in, unless that has been done. Other methods do so by themselves; this one lets
// the login have a deadline of its own.
func (h *Host) Connect(ctx context.Context) error {
	if remote, ok := h.machine.(*link); ok {
		if _, err := remote.connect(ctx); err != nil {
			return fmt.Errorf("%s: %w", h.name, err)
		}
	}
	return nil
}

// DialContext opens a TCP connection from the host, so 127.0.0.1 is its own.
// The network "unix" opens a socket there, with the login user's rights.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := h.machine.dial(ctx, network, address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", h.name, err)
	}
	return conn, nil
}

// Run returns what the script printed on standard output, also when it failed.
// The error is an *ExitError only if the script itself ran and failed.
func (h *Host) Run(ctx context.Context, c Command) ([]byte, error) {
	var collected bytes.Buffer
	if c.Stdout == nil {
		c.Stdout = &collected
	}
	line, err := h.commandLine(ctx)
	if err == nil {
		err = h.run(ctx, line, c)
	}
	if exit := new(ExitError); err != nil && !errors.As(err, &exit) {
		err = fmt.Errorf("%s: %w", h.name, err)
	}
	return collected.Bytes(), err
}

// commandLine chooses the way to root. sudo is given the password only if it
// asks, so sudoWithPassword also serves a NOPASSWD rule.
func (h *Host) commandLine(ctx context.Context) (string, error) {
	switch root, err := h.machine.isRoot(); {
	case err != nil || root:
		return asRoot, err
	case h.password.IsZero() || strings.ContainsAny(h.password.Reveal(), "\r\n"):
		return sudoUnattended, nil
	default:
		return sudoWithPassword, h.proveSudo(ctx)
	}
}

// proveSudo tries the password alone before commands use it in parallel,
// because three wrong tries commonly lock an account.
func (h *Host) proveSudo(ctx context.Context) error {
	if h.sudoWorks.Load() {
		return nil
	}
	if remote, ok := h.machine.(*link); ok {
		// Wait for a dead host together, not one caller after another.
		if _, err := remote.connect(ctx); err != nil {
			return err
		}
	}
	select {
	case h.sudoTurn <- struct{}{}:
		defer func() { <-h.sudoTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if h.sudoWorks.Load() {
		return nil
	}
	if h.sudoRefusal != nil && time.Since(h.sudoRefusedAt) < loginPause {
		return h.sudoRefusal
	}
	err := h.run(ctx, sudoWithPassword, Command{Script: ":"})
	if errors.Is(err, ErrSudo) {
		h.sudoRefusal, h.sudoRefusedAt = err, time.Now()
	}
	h.sudoWorks.Store(err == nil)
	return err
}

func (h *Host) run(ctx context.Context, line string, c Command) error {
	if h.pool.isClosed() {
		return ErrClosed
	}
	text, err := program(c, h.pool.opts)
	if err != nil {
		return err
	}
	turns := []string{ready + "\n" + text}
	if c.Lock {
		turns = append(turns, "\n")
	}
	out := newOutput(c.Stdout, len(turns))
	defer out.detach()
	proc, err := h.machine.start(ctx, line, writerFunc(out.writeStdout), writerFunc(out.writeStderr))
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended, fed := make(chan error, 1), make(chan error, 1)
	go func() {
		code, err := proc.wait()
		if err == nil {
			err = h.verdict(line, code, out, len(turns))
		}
		ended <- err
	}()
	go func() {
		if err := h.feed(ctx, proc.stdin, out, turns, c.Stdin); err != nil {
			fed <- err
		}
	}()

	select {
	case err = <-ended:
		if len(out.failed) > 0 {
			return fmt.Errorf("writing the command's output: %w", <-out.failed)
		}
		return err
	case err = <-out.failed:
		err = fmt.Errorf("writing the command's output: %w", err)
	case err = <-fed:
	case <-ctx.Done():
		err = fmt.Errorf("stopped waiting for the command: %w", ctx.Err())
	}
	// Sending blocks while the host drops packets.
	go proc.abandon(!c.Lock)
	return err
}

// feed plays our side of the exchange. It ignores failed writes: they mean
// that the process or the connection has ended, which wait reports better.
func (h *Host) feed(ctx context.Context, stdin io.WriteCloser, out *output, turns []string, input io.Reader) error {
	prompts, answered := out.prompts, false
	for len(turns) > 0 {
		select {
		case <-prompts:
			if answered {
				h.sudoWorks.Store(false)
				return fmt.Errorf("%w: sudo rejected the inventory's password", ErrSudo)
			}
			answered = true
			_, _ = io.WriteString(stdin, h.password.Reveal()+"\n")
		case <-out.readies:
			if ctx.Err() != nil {
				return nil
			}
			// From here on, what we send is the script's.
			prompts = nil
			_, _ = io.WriteString(stdin, turns[0])
			turns = turns[1:]
		case <-ctx.Done():
			return nil
		}
	}
	for buffer := make([]byte, 32<<10); input != nil && ctx.Err() == nil; {
		n, err := input.Read(buffer)
		if _, writeErr := stdin.Write(buffer[:n]); writeErr != nil || errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("reading the command's input: %w", err)
		}
	}
	_ = stdin.Close()
	return nil
}

// verdict tells a script that failed from one that never started.
func (h *Host) verdict(line string, code int, out *output, turns int) error {
	turnsLeft, message := out.ending()
	switch {
	case turnsLeft == 0 && code == 0:
		return nil
	case turnsLeft == 0:
		return &ExitError{Host: h.name, Code: code, Stderr: message}
	case turnsLeft < turns:
		return fmt.Errorf("%w: %s", ErrLock, message)
	}
	if !h.password.IsZero() {
		message = strings.ReplaceAll(message, h.password.Reveal(), h.password.String())
	}
	switch line {
	case asRoot:
		return fmt.Errorf("%w: the account did not start /bin/sh (exit status %d): %s", ErrAuth, code, message)
	case sudoUnattended:
		return fmt.Errorf("%w: %s; set the host's password in the inventory, or allow sudo with NOPASSWD", ErrSudo, message)
	default:
		return fmt.Errorf("%w: %s", ErrSudo, message)
	}
}
