// Package clock waits in real time, for no longer than a context lasts.
package clock

import (
	"context"
	"time"
)

// Sleep waits for d or until ctx ends, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Wall is the real clock, for code that a simulation gives another.
type Wall struct{}

// Now is [time.Now].
func (Wall) Now() time.Time { return time.Now() }

// Sleep is [Sleep].
func (Wall) Sleep(ctx context.Context, d time.Duration) { Sleep(ctx, d) }
