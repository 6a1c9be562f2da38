package observe

import (
	"context"
	"math"

	"golang.org/x/sync/semaphore"
)

// Limiter lets one of several observers make a second try without the load of the others.
type Limiter struct{ looking *semaphore.Weighted }

// NewLimiter returns the Turns for one group of observers.
func NewLimiter() *Limiter { return &Limiter{looking: semaphore.NewWeighted(math.MaxInt32)} }

// take waits until a look may begin, or ctx ends. It returns the function that ends the turn.
func (t *Limiter) take(ctx context.Context, alone bool) (end func()) {
	weight := int64(1)
	if alone {
		weight = math.MaxInt32
	}
	if t.looking.Acquire(ctx, weight) != nil {
		return func() {}
	}
	return func() { t.looking.Release(weight) }
}
