package cli

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheDefaultTimeoutGrowsWithHandovers(t *testing.T) {
	for given, want := range map[bool]time.Duration{false: 7 * time.Hour, true: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			var allowed atomic.Int64
			began := time.Now()
			handoverTime := func() time.Duration { return time.Duration(allowed.Load()) }
			ctx, cancel := withTimeout(t.Context(), time.Hour, given, handoverTime)
			defer cancel()
			time.Sleep(30 * time.Minute)
			allowed.Store(int64(6 * time.Hour))
			<-ctx.Done()
			if took := time.Since(began); took != want {
				t.Errorf("given %t: it ended after %s, want %s", given, took, want)
			}
		})
	}
}
