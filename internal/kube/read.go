package kube

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/hedge"
)

// ErrDoubtful marks an answer that is well formed but may come from a broken apiserver.
// [Read] looks for a better one before it settles for it.
var ErrDoubtful = errors.New("doubtful answer")

// Read runs read on the current connection and, if that fails or is slow, on new ones as well.
// The connection that answers becomes the current one. When all fail, it returns the result of
// the attempt that got furthest.
func Read[T any](ctx context.Context, a *API, read func(context.Context, *Conn) (T, error)) (T, error) {
	return race(ctx, a, make([]Detour, connections), read)
}

// ReadAround is [Read] by way of single apiservers, for when the endpoint serves nothing.
func ReadAround[T any](ctx context.Context, a *API, detours []Detour, read func(context.Context, *Conn) (T, error)) (T, error) {
	return race(ctx, a, detours, read)
}

func race[T any](ctx context.Context, a *API, ways []Detour, read func(context.Context, *Conn) (T, error)) (T, error) {
	type outcome struct {
		value T
		conn  *Conn
		err   error
	}
	current := a.Conn()
	attempts := make([]hedge.Attempt[outcome], len(ways))
	for i, way := range ways {
		attempts[i] = func(ctx context.Context) (o outcome, _ bool) {
			o.conn = current
			if i > 0 || way.Node != "" || current.Detour != "" {
				if o.conn, o.err = a.connect(way); o.err != nil {
					return o, false
				}
			}
			began := time.Now()
			if o.value, o.err = read(ctx, o.conn); o.err == nil {
				a.pace.Store(int64(time.Since(began)))
			}
			if o.err != nil && o.conn != current {
				o.conn.transport.CloseIdleConnections()
			}
			return o, o.err == nil
		}
	}
	// Runs that began together must not stay in step with a round robin, or one would always get the broken apiserver.
	best := hedge.Race(ctx, leastHedgeDelay-rand.N(leastHedgeDelay/4), func(o outcome) int { return reached(o.err) }, attempts...)
	if best.conn != nil && best.conn != current && a.current.CompareAndSwap(current, best.conn) {
		current.transport.CloseIdleConnections()
	}
	return best.value, best.err
}

// reached ranks errors by how far the request got.
func reached(err error) int {
	var status apierrors.APIStatus
	switch {
	case errors.Is(err, ErrDoubtful):
		return 3
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return 2
	case errors.As(err, &status):
		return 1
	}
	return 0
}
