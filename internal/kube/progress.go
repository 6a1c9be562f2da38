package kube

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// progress is what one attempt of a [Read] has heard from its apiserver. The transport finds it in
// the request's context.
type progress struct {
	// served is shared by the attempts of one Read, and counts those whose apiserver is at work.
	served *atomic.Int32
	cancel context.CancelFunc

	mu sync.Mutex
	// waiting counts the requests whose reply has not begun, and answered is true once one has.
	waiting  int
	answered bool
	// ready is true if the apiserver has passed /readyz during the attempt.
	ready     bool
	throttled bool
	counted   bool
	ended     bool
}

type progressKey struct{}

func trackProgress(ctx context.Context, served *atomic.Int32) (context.Context, *progress) {
	ctx, cancel := context.WithCancel(ctx)
	p := &progress{served: served, cancel: cancel}
	return context.WithValue(ctx, progressKey{}, p), p
}

// update applies a change, and keeps the shared count in line with it.
func (p *progress) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	receiving := p.answered && p.waiting == 0
	served := !p.ended && (p.ready || p.throttled || receiving)
	if served && !p.counted {
		p.served.Add(1)
	}
	if !served && p.counted {
		p.served.Add(-1)
	}
	p.counted = served
}

func (p *progress) end() {
	p.cancel()
	p.update(func() { p.ended = true })
}

func (p *progress) askReadyz(ctx context.Context, conn *Conn) {
	result := conn.Readyz(ctx)
	working := result.OK() || result.Reason == cluster.ReasonThrottled
	// Over HTTP/1 the request takes a connection of its own, which may lead to another apiserver.
	if working && conn.multiplexed.Load() {
		p.update(func() { p.ready = true })
	}
}

// tryStart reports whether no other attempt is being served, and if so lets this one begin.
func (p *progress) tryStart(ready bool) bool {
	if !ready {
		return p.served.Load() == 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready = p.served.CompareAndSwap(0, 1)
	p.counted = p.ready
	return p.ready
}

// reportingProgress tells the attempt that made a request, if any, how the request fares.
func reportingProgress(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(request *http.Request) (*http.Response, error) {
		p, _ := request.Context().Value(progressKey{}).(*progress)
		if p == nil {
			return next.RoundTrip(request)
		}
		p.update(func() { p.waiting++ })
		response, err := next.RoundTrip(request)
		p.update(func() {
			p.waiting--
			p.answered = p.answered || err == nil
			p.throttled = p.throttled || err == nil && response.StatusCode == http.StatusTooManyRequests
		})
		return response, err
	})
}

// untracked returns a context whose requests are not part of the attempt's own progress.
func untracked(ctx context.Context) context.Context {
	return context.WithValue(ctx, progressKey{}, (*progress)(nil))
}

// ExplainTimeout turns a deadline that passed within a [Read] into 429 if that is what the apiserver
// had been answering. client-go retries such a request as it is told to, and then reports only the deadline.
func ExplainTimeout(ctx context.Context, err error) error {
	p, _ := ctx.Value(progressKey{}).(*progress)
	if p == nil || !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.throttled {
		return apierrors.NewTooManyRequests("the apiserver has too many requests, and turns ours down", 0)
	}
	return err
}
