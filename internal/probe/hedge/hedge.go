// Package hedge sends one request by several routes, so that a route that hangs costs a short delay rather than
// the whole deadline.
package hedge

import (
	"cmp"
	"context"
	"time"
)

// Attempt tries one route, and reports whether its result settles the request.
// It must return soon after its context ends.
type Attempt[T any] func(context.Context) (result T, settled bool)

// Race starts the attempts in order: each when the one before has failed, or has taken delay.
// It returns the first result that settles the request, and cancels the other attempts.
// When none does, it returns the result that rank puts highest, the earliest attempt among equals.
// There must be at least one attempt.
func Race[T any](ctx context.Context, delay time.Duration, rank func(T) int, attempts ...Attempt[T]) T {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type outcome struct {
		index   int
		result  T
		settled bool
	}
	outcomes := make(chan outcome, len(attempts))
	timer := time.NewTimer(delay)
	defer timer.Stop()
	started := 0
	startNext := func() {
		if started == len(attempts) || started > 0 && ctx.Err() != nil {
			return
		}
		go func(index int) {
			result, settled := attempts[index](ctx)
			outcomes <- outcome{index, result, settled}
		}(started)
		started++
		timer.Reset(delay)
	}

	startNext()
	var best outcome
	for ended := 0; ended < started; {
		select {
		case <-timer.C:
		case o := <-outcomes:
			if o.settled {
				return o.result
			}
			ended++
			if ended == 1 || cmp.Or(rank(o.result)-rank(best.result), best.index-o.index) > 0 {
				best = o
			}
		}
		startNext()
	}
	return best.result
}
