package hoststore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/operation/store"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	// LockFile is what a run holds on each host. It is not the lock that single commands take.
	LockFile = "/run/lock/kubectl-cp-restore.lock"

	heartbeat = 5 * time.Second

	// holdScript holds the file $1 for the run $2 while bytes arrive. A run that is killed frees it at once, and one
	// whose machine vanishes within 30 s. If $3 is true, no other run may have held it since this one did.
	holdScript = `(umask 077 && : >>"$1") && exec 9<"$1" || exit
flock -w 3 9 || { cat "$1" >&2; exit 75; }
if $3 && [ -s "$1" ] && [ "$(cat "$1")" != "$2" ]; then cat "$1" >&2; exit 75; fi
printf '%s\n' "$2" >"$1"
echo held
while [ -n "$(timeout 30 head -c 1 9<&-)" ]; do :; done`
	heldByAnother = 75
)

// Exclusive is a [Store] that also keeps other runs out, for an operation that stops the API and so cannot rely on the
// Lease. It leaves out the hosts that the latest observation could not read.
type Exclusive struct {
	Store
	// LockFile is [LockFile] outside tests.
	LockFile string
	// Identity names this run.
	Identity string
	// Seen holds each host's copy as the decision saw it, by the host's name in the inventory.
	Seen map[string]string
	// Amend, if set, may change the record before it is first stored.
	Amend func(*store.Record)
}

// Load implements [store.Store]. The decision reads the copies.
func (*Exclusive) Load(context.Context) (store.State, error) { return store.State{}, nil }

// Acquire implements [store.Store]. It refuses if another run holds a host, or has changed a copy.
func (s *Exclusive) Acquire(ctx context.Context, _ store.State, record *store.Record) (store.Lock, error) {
	spec, ok := record.Operation.Spec.(Spec)
	if !ok {
		return nil, fmt.Errorf("an operation of kind %s cannot be recorded on hosts", record.Operation.Spec.Kind())
	}
	if s.Amend != nil {
		s.Amend(record)
	}
	readable := fixedHosts(plan.Filter(spec.InProgress(&record.Operation.Status), func(t plan.Target) bool {
		_, read := s.Seen[t.Host]
		return read
	}))
	l := &exclusiveLock{lock: &lock{store: s.Store, record: record, spec: readable, copies: map[string]hostCopy{}}}
	for _, t := range readable {
		h := &hold{host: s.Clients.Hosts.SSH(t.Host), file: s.LockFile, identity: s.Identity}
		l.holds = append(l.holds, h)
		err := h.take(ctx, false)
		if err == nil {
			err = s.checkUnchanged(ctx, h.host, s.Seen[t.Host])
		}
		if err != nil {
			l.free()
			return nil, err
		}
	}
	return l, nil
}

func (s *Exclusive) checkUnchanged(ctx context.Context, h *host.Host, seen string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	text, err := h.Run(ctx, host.Command{Script: `[ ! -e "$1" ] || cat "$1"`, Args: []string{s.File}})
	if err == nil && strings.TrimSpace(string(text)) != seen {
		return plan.Refuse("Run the command again.", "another run has worked on %s since the plan was made", h.Name())
	}
	return err
}

type fixedHosts []plan.Target

func (f fixedHosts) InProgress(*plan.Status) []plan.Target { return f }

type exclusiveLock struct {
	*lock
	holds []*hold
}

// Save takes a host again whose connection was lost. One that cannot be reached is for the plan to wait for.
func (l *exclusiveLock) Save(ctx context.Context, op *plan.Operation) error {
	for _, h := range l.holds {
		if !h.ended() {
			continue
		}
		err := h.take(ctx, true)
		if errors.As(err, new(*health.Refusal)) {
			return fmt.Errorf("%w: %w", store.ErrLost, err)
		}
		// A host that is back must get the latest record, although a write has failed meanwhile.
		for name, written := range l.copies {
			if err == nil && written.host.Host == h.host {
				l.copies[name] = hostCopy{host: written.host}
			}
		}
	}
	return l.lock.Save(ctx, op)
}

func (l *exclusiveLock) Release(ctx context.Context, finished bool) error {
	defer l.free()
	return l.lock.Release(ctx, finished)
}

func (l *exclusiveLock) free() {
	for _, h := range l.holds {
		h.stop()
	}
}

// hold is one run's lock on one host.
type hold struct {
	host           *host.Host
	file, identity string

	stop func()
	done chan struct{}
}

func (h *hold) ended() bool {
	select {
	case <-h.done:
		return true
	default:
		return false
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func (h *hold) take(ctx context.Context, again bool) error {
	session, cancel := context.WithCancel(context.WithoutCancel(ctx))
	reader, writer := io.Pipe()
	held, done := make(chan struct{}), make(chan struct{})
	h.done = done
	h.stop = func() {
		cancel()
		_ = writer.Close()
	}
	stop, onHeld := h.stop, sync.OnceFunc(func() { close(held) })
	var err error
	go func() {
		defer close(done)
		defer stop()
		_, err = h.host.Run(session, host.Command{
			Script: holdScript,
			Args:   []string{h.file, h.identity, strconv.FormatBool(again)},
			Stdin:  reader,
			Stdout: writerFunc(func([]byte) { onHeld() }),
		})
	}()
	go func() {
		for clock.Sleep(session, heartbeat) {
			_, _ = writer.Write([]byte("+"))
		}
	}()
	timeout := time.AfterFunc(writeTimeout, stop)
	defer timeout.Stop()
	select {
	case <-held:
		return nil
	case <-done:
	}
	exit, ran := errors.AsType[*host.ExitError](err)
	if ran && exit.Code == heldByAnother {
		return plan.Refuse("Let it finish, or stop it.", "%s is restoring or recovering %s", exit.Stderr, h.host.Name())
	}
	return fmt.Errorf("lock %s: %w", h.file, cmp.Or(err, io.ErrUnexpectedEOF))
}
