// Package hedge asks one question by several routes, so that a route that hangs costs a short
// delay rather than the whole deadline.
package hedge

import (
	"context"
	"time"
)

// Attempt tries one route, and reports whether its result settles the question.
// It must return soon after its context ends.
type Attempt[T any] func(context.Context) (result T, settled bool)

// Race starts the attempts in order: each when the one before has failed, or has taken delay.
// It returns the first result that settles the question, and cancels the other attempts.
// When none does, it returns the result that rank puts highest, the earliest attempt among equals.
// There must be at least one attempt.
func Race[T any](ctx context.Context, delay time.Duration, rank func(T) int, attempts ...Attempt[T]) T {
	return RaceBehind(ctx, Lead[T]{}, delay, rank, attempts...)
}

// Lead is a cheap attempt whose result counts only if it settles the question.
type Lead[T any] struct {
	// Attempt is nil if there is none.
	Attempt   Attempt[T]
	HeadStart time.Duration
}

// RaceBehind is [Race], begun when lead has failed or has used up its head start.
func RaceBehind[T any](ctx context.Context, lead Lead[T], delay time.Duration, rank func(T) int, attempts ...Attempt[T]) T {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type outcome struct {
		index   int
		result  T
		settled bool
	}
	outcomes := make(chan outcome, len(attempts))
	timer := time.NewTimer(lead.HeadStart)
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

	var leading chan outcome // Nil unless the lead is running.
	if lead.Attempt == nil {
		startNext()
	} else {
		leading = make(chan outcome, 1)
		go func(done chan<- outcome) {
			result, settled := lead.Attempt(ctx)
			done <- outcome{result: result, settled: settled}
		}(leading)
	}
	var best outcome
	for ended := 0; ended < started || leading != nil; {
		select {
		case <-timer.C:
		case o := <-leading:
			if o.settled {
				return o.result
			}
			if leading = nil; started > 0 {
				continue
			}
		case o := <-outcomes:
			if o.settled {
				return o.result
			}
			ended++
			if ended == 1 || rank(o.result) > rank(best.result) || rank(o.result) == rank(best.result) && o.index < best.index {
				best = o
			}
		}
		startNext()
	}
	return best.result
}
