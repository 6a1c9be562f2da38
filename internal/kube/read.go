package kube

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
)

// ErrInconclusive marks a response that is well formed but may come from a broken apiserver. [Read] tries other
// apiservers before it accepts one.
var ErrInconclusive = errors.New("inconclusive response")

// maxInconclusive is how many apiservers must give an inconclusive response before it is accepted. With five
// nodes, etcd keeps its quorum only while fewer than that are broken.
const maxInconclusive = 3

// maxUnauthorized is how many connections must answer 401 before the login is blamed.
const maxUnauthorized = 4

// Read runs read on the current connection and, if its apiserver fails or hangs, on new ones as
// well. It does not repeat a read that a working apiserver is slow to serve, or has throttled.
// The connection that answers becomes the current one. When all fail, it returns the result of
// the attempt that got furthest.
func Read[T any](ctx context.Context, a *API, read func(context.Context, *Conn) (T, error)) (T, error) {
	endpoints := make([]DirectEndpoint, connections)
	detours := a.detours.Load()
	if detours != nil { // A load balancer gets a second chance first.
		endpoints = slices.Insert(endpoints, 2, *detours...)
	}
	return race(ctx, a, endpoints, read)
}

// ReadWithFallback is [Read] through single apiservers, for when the endpoint serves nothing. There must be at
// least one of them.
func ReadWithFallback[T any](
	ctx context.Context, a *API, endpoints []DirectEndpoint, read func(context.Context, *Conn) (T, error),
) (T, error) {
	return race(ctx, a, endpoints, read)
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

func race[T any](
	ctx context.Context, a *API, endpoints []DirectEndpoint, read func(context.Context, *Conn) (T, error),
) (T, error) {
	r := &racer[T]{api: a, current: a.Conn(), read: read}
	best := r.run(ctx, endpoints)
	if best.conn != nil && best.conn != r.current && a.current.CompareAndSwap(r.current, best.conn) {
		r.current.transport.CloseIdleConnections()
	}
	return best.value, best.err
}

func (r *racer[T]) run(ctx context.Context, endpoints []DirectEndpoint) outcome[T] {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Jitter keeps concurrent runs from synchronising with a round robin, where one would always get the broken
	// apiserver.
	delay := minHedgeDelay - rand.N(minHedgeDelay/4)
	timer := time.NewTimer(delay)
	defer timer.Stop()

	outcomes := make(chan outcome[T], len(endpoints))
	seen := tally[T]{best: outcome[T]{index: len(endpoints), unsent: true}}
	var started, running int
	for {
		mayHedge := started < len(endpoints) && ctx.Err() == nil && r.served.Load() == 0
		if started == 0 || mayHedge {
			index, alone := started, running == 0
			go func() { outcomes <- r.attempt(ctx, index, endpoints[index], alone) }()
			started++
			running++
		}
		if running == 0 {
			return seen.best
		}
		timer.Reset(delay)
		select {
		case <-timer.C:
		case o := <-outcomes:
			running--
			if o.err == nil {
				return o
			}
			if seen.add(o) {
				return seen.best
			}
		}
	}
}

// tally holds the failed attempts of one [Read].
type tally[T any] struct {
	best                     outcome[T]
	rejections, inconclusive int
}

// add records a failure, and reports whether asking another apiserver would only add load. 403 and 429 are
// final. Any other rejection is checked once, because an apiserver whose etcd has lost its data knows no object.
func (t *tally[T]) add(o outcome[T]) (final bool) {
	if o.better(t.best) {
		t.best = o
	}
	_, pluginFailed := errors.AsType[*probe.LoginError](o.err)
	switch {
	case pluginFailed, apierrors.IsTooManyRequests(o.err):
		return true
	case errors.Is(o.err, ErrInconclusive):
		t.inconclusive++
		return t.inconclusive == maxInconclusive
	case apierrors.IsUnauthorized(o.err): // One apiserver may trust another CA, and two tries can both reach it.
		t.rejections++
		return t.rejections >= maxUnauthorized
	case Rejected(o.err):
		t.rejections++
		return apierrors.IsForbidden(o.err) || t.rejections > 1
	}
	return false
}

// attempt runs the read on one connection. alone is true if no other attempt is running.
func (r *racer[T]) attempt(ctx context.Context, index int, endpoint DirectEndpoint, alone bool) outcome[T] {
	o := outcome[T]{index: index, conn: r.current, unsent: true}
	if index > 0 || endpoint.Node != "" || r.current.DirectNode != "" {
		o.conn, o.err = r.api.connect(endpoint)
		if o.err != nil {
			return o
		}
	}
	ctx, progress := trackProgress(ctx, &r.served)
	defer progress.end()
	if alone {
		// A read that is slow on a ready apiserver would be as slow on any other.
		conn := o.conn
		asking := time.AfterFunc(minHedgeDelay/2, func() { progress.askReadyz(ctx, conn) })
		defer asking.Stop()
	} else {
		o.err = r.awaitStart(ctx, o.conn, progress)
	}
	if o.err == nil {
		began := time.Now()
		o.unsent = false
		o.value, o.err = r.read(ctx, o.conn)
		if o.err == nil {
			r.api.latency.Store(int64(time.Since(began)))
		}
		o.err = ExplainTimeout(ctx, o.err)
	}
	if o.err != nil && o.conn != r.current {
		o.conn.transport.CloseIdleConnections()
	}
	return o
}

// awaitStart delays a hedged attempt until its apiserver has answered /readyz, and for as long as another attempt
// is being served. So a control plane that is slow everywhere gets no extra lists.
func (r *racer[T]) awaitStart(ctx context.Context, conn *Conn, progress *progress) error {
	ready := conn.Readyz(ctx).OK()
	for ctx.Err() == nil {
		if progress.tryStart(ready) {
			return nil
		}
		clock.Sleep(ctx, minHedgeDelay)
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
