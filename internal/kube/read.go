package kube

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// ErrInconclusive marks an answer that is well formed but may come from a broken apiserver.
// [Read] looks for a better one before it settles for it.
var ErrInconclusive = errors.New("doubtful answer")

// mostDoubts is how many apiservers must give a doubtful answer before it is believed. With five
// nodes, etcd keeps its quorum only while fewer than that are broken.
const mostDoubts = 3

// Read runs read on the current connection and, if its apiserver fails or hangs, on new ones as
// well. It does not repeat a read that a working apiserver is slow to serve, or has throttled.
// The connection that answers becomes the current one. When all fail, it returns the result of
// the attempt that got furthest.
func Read[T any](ctx context.Context, a *API, read func(context.Context, *Conn) (T, error)) (T, error) {
	return race(ctx, a, make([]DirectEndpoint, connections), read)
}

// ReadWithFallback is [Read] by way of single apiservers, for when the endpoint serves nothing.
// There must be at least one detour.
func ReadWithFallback[T any](
	ctx context.Context, a *API, detours []DirectEndpoint, read func(context.Context, *Conn) (T, error),
) (T, error) {
	return race(ctx, a, detours, read)
}

// outcome is how a read ended on one connection.
type outcome[T any] struct {
	index int
	value T
	conn  *Conn
	err   error
	// unsent is true if the read was not run, so that there is no value.
	unsent bool
}

// better reports whether o got further than other. The earlier attempt wins among equals.
func (o outcome[T]) better(other outcome[T]) bool {
	if o.unsent != other.unsent {
		return other.unsent
	}
	if reached(o.err) != reached(other.err) {
		return reached(o.err) > reached(other.err)
	}
	return o.index < other.index
}

// racer is one call of [Read].
type racer[T any] struct {
	api     *API
	current *Conn
	read    func(context.Context, *Conn) (T, error)
	// served counts the running attempts whose apiserver is known to be at work on them.
	served atomic.Int32
}

func race[T any](ctx context.Context, a *API, ways []DirectEndpoint, read func(context.Context, *Conn) (T, error)) (T, error) {
	r := &racer[T]{api: a, current: a.Conn(), read: read}
	best := r.run(ctx, ways)
	if best.conn != nil && best.conn != r.current && a.current.CompareAndSwap(r.current, best.conn) {
		r.current.transport.CloseIdleConnections()
	}
	return best.value, best.err
}

func (r *racer[T]) run(ctx context.Context, ways []DirectEndpoint) outcome[T] {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Runs that began together must not stay in step with a round robin, or one would always get the broken apiserver.
	delay := leastHedgeDelay - rand.N(leastHedgeDelay/4)
	timer := time.NewTimer(delay)
	defer timer.Stop()

	outcomes := make(chan outcome[T], len(ways))
	best := outcome[T]{index: len(ways), unsent: true}
	var started, running, rejections, doubts int
	for {
		if started == 0 || started < len(ways) && ctx.Err() == nil && r.served.Load() == 0 {
			index, alone := started, running == 0
			go func() { outcomes <- r.attempt(ctx, index, ways[index], alone) }()
			started++
			running++
		}
		if running == 0 {
			return best
		}
		timer.Reset(delay)
		select {
		case <-timer.C:
		case o := <-outcomes:
			running--
			if o.err == nil {
				return o
			}
			if o.better(best) {
				best = o
			}
			if Rejected(o.err) {
				rejections++
			}
			if errors.Is(o.err, ErrInconclusive) {
				doubts++
			}
			if doubts == mostDoubts || r.api.isFinal(o.err, rejections) {
				return best
			}
		}
	}
}

// isFinal reports whether asking another apiserver would only add load. A rejection gets one second
// opinion, because an apiserver whose etcd has lost its data knows no object and no role binding.
// Once two have agreed on a denial, denials are believed at once.
func (a *API) isFinal(err error, rejections int) bool {
	_, pluginFailed := errors.AsType[*probe.LoginError](err)
	switch {
	case pluginFailed, apierrors.IsTooManyRequests(err):
		return true
	case apierrors.IsForbidden(err) && rejections > 1:
		a.deniedTwice.Store(true)
		return true
	case apierrors.IsForbidden(err):
		return a.deniedTwice.Load()
	}
	return Rejected(err) && rejections > 1
}

// attempt runs the read on one connection. alone is true if no other attempt is running.
func (r *racer[T]) attempt(ctx context.Context, index int, way DirectEndpoint, alone bool) outcome[T] {
	o := outcome[T]{index: index, conn: r.current, unsent: true}
	if index > 0 || way.Node != "" || r.current.DirectNode != "" {
		o.conn, o.err = r.api.connect(way)
		if o.err != nil {
			return o
		}
	}
	ctx, progress := trackProgress(ctx, &r.served)
	defer progress.end()
	if alone {
		// A read that is slow on a ready apiserver would be as slow on any other.
		conn := o.conn
		asking := time.AfterFunc(leastHedgeDelay/2, func() { progress.askReadyz(ctx, conn) })
		defer asking.Stop()
	} else {
		o.err = r.awaitTurn(ctx, o.conn, progress)
	}
	if o.err == nil {
		began := time.Now()
		o.unsent = false
		o.value, o.err = r.read(ctx, o.conn)
		if o.err == nil {
			r.api.pace.Store(int64(time.Since(began)))
		}
		o.err = ExplainTimeout(ctx, o.err)
	}
	if o.err != nil && o.conn != r.current {
		o.conn.transport.CloseIdleConnections()
	}
	return o
}

// awaitTurn holds a spare attempt back until its apiserver has answered a cheap question, and for as
// long as another attempt is being served. So a control plane that is slow all over gets no pile of lists.
func (r *racer[T]) awaitTurn(ctx context.Context, conn *Conn, progress *progress) error {
	ready := conn.Readyz(ctx).OK()
	for ctx.Err() == nil {
		if progress.takeTurn(ready) {
			return nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(leastHedgeDelay):
		}
	}
	return ctx.Err()
}

// reached ranks errors by how far the request got.
func reached(err error) int {
	var status apierrors.APIStatus
	switch {
	case errors.Is(err, ErrInconclusive):
		return 3
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return 2
	case errors.As(err, &status):
		return 1
	}
	return 0
}
