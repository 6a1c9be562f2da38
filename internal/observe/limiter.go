package observe

import (
	"context"
	"math"

	"golang.org/x/sync/semaphore"
)

// Limiter lets one of several observers retry without the load of the others.
type Limiter struct{ looking *semaphore.Weighted }

// NewLimiter returns a Limiter for one group of observers.
func NewLimiter() *Limiter { return &Limiter{looking: semaphore.NewWeighted(math.MaxInt32)} }

// acquire waits until an observation may begin, or ctx ends. It returns the function to call afterwards.
func (t *Limiter) acquire(ctx context.Context, alone bool) (end func()) {
	weight := int64(1)
	if alone {
		weight = math.MaxInt32
	}
	if t.looking.Acquire(ctx, weight) != nil {
		return func() {}
	}
	return func() { t.looking.Release(weight) }
}
