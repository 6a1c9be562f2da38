// Package execlb drives any load balancer through a program that speaks JSON. Its kind is "exec".
package execlb

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/balancer"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

const (
	callTimeout = 5 * time.Minute
	// killDelay is the time from SIGTERM to SIGKILL, and for a child to close the output.
	killDelay    = 2 * time.Second
	replyLimit   = 1 << 20
	messageLimit = 2 << 10
)

// Balancer runs its program once for each call.
type Balancer struct {
	program string
	mutex   balancer.Mutex
}

// New takes a path, or a name to look up on the PATH. The program gets no arguments, and no shell.
func New(program string) (*Balancer, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, fmt.Errorf("the balancer's program: %w", err)
	}
	return &Balancer{program: path, mutex: balancer.NewMutex()}, nil
}

// Read asks the program for the pool.
func (b *Balancer) Read(ctx context.Context) (*cluster.Balancer, error) {
	r, err := b.call(ctx, request{Action: "read"})
	if err != nil {
		return nil, err
	}
	pool, err := r.pool()
	if err != nil {
		return nil, fmt.Errorf("%s (read): %w", b.program, err)
	}
	pool.Name = cmp.Or(pool.Name, b.program)
	return pool, nil
}

// Set asks the program to give a backend a state.
func (b *Balancer) Set(ctx context.Context, backend cluster.Backend, state lb.State) error {
	if err := balancer.ValidateChange(backend, state); err != nil {
		return err
	}
	if printable(backend.Name) != backend.Name {
		return fmt.Errorf("the name %q has a control character", backend.Name)
	}
	wanted := &target{Name: backend.Name, Address: backend.Address, Port: backend.Port}
	return b.change(ctx, request{Action: "set", Backend: wanted, State: state})
}

// SetMonitor asks the program to replace the health check.
func (b *Balancer) SetMonitor(ctx context.Context, m cluster.Monitor) error {
	if err := balancer.ValidateWholeSeconds(m); err != nil {
		return err
	}
	return b.change(ctx, request{Action: "setMonitor", Monitor: &monitor{
		Type:           m.Type,
		DelaySeconds:   int32(m.Delay.Seconds()),
		TimeoutSeconds: int32(m.Timeout.Seconds()),
		MaxRetries:     m.MaxRetries,
		MaxRetriesDown: m.MaxRetriesDown,
		URLPath:        m.URLPath,
		ExpectedCodes:  m.ExpectedCodes,
	}})
}

func (b *Balancer) change(ctx context.Context, r request) error {
	return b.mutex.Do(ctx, func() error {
		_, err := b.call(ctx, r)
		return err
	})
}

func (b *Balancer) call(ctx context.Context, r request) (*reply, error) {
	r.APIVersion = apiVersion
	input, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	var answer *reply
	output, err := b.run(ctx, append(input, '\n'))
	if err == nil {
		answer, err = parseReply(output)
	}
	if err != nil {
		return nil, fmt.Errorf("%s (%s): %w", b.program, r.Action, err)
	}
	return answer, nil
}

func (b *Balancer) run(ctx context.Context, input []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stdout := &tailBuffer{limit: replyLimit, overflow: cancel}
	stderr := &tailBuffer{limit: messageLimit, overflow: func() {}}
	cmd := exec.CommandContext(ctx, b.program)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), stdout, stderr
	cmd.WaitDelay = killDelay
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	err := cmd.Run()
	switch {
	case stdout.truncated:
		return nil, fmt.Errorf("its reply is longer than %d bytes", replyLimit)
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // A daemon that it started may keep the output open.
		return stdout.data, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("stopped before it answered: %w", ctx.Err())
	}
	reason := strings.TrimSpace(printable(string(stderr.data)))
	return nil, fmt.Errorf("%w: %s", err, cmp.Or(reason, "it gave no reason"))
}

// tailBuffer keeps the end of what is written to it.
type tailBuffer struct {
	limit     int
	overflow  func()
	data      []byte
	truncated bool
}

func (t *tailBuffer) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	extra := len(t.data) - t.limit
	if extra > 0 {
		t.data = t.data[extra:]
		t.truncated = true
		t.overflow()
	}
	return len(p), nil
}
