package operation

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheDefaultTimeoutGrowsWithHandovers(t *testing.T) {
	for grows, want := range map[bool]time.Duration{true: 7 * time.Hour, false: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			var allowed atomic.Int64
			began := time.Now()
			handoverTime := func() time.Duration { return time.Duration(allowed.Load()) }
			ctx, cancel := withTimeout(t.Context(), time.Hour, grows, handoverTime)
			defer cancel()
			time.Sleep(30 * time.Minute)
			allowed.Store(int64(6 * time.Hour))
			<-ctx.Done()
			took := time.Since(began)
			if took != want {
				t.Errorf("grows %t: it ended after %s, want %s", grows, took, want)
			}
		})
	}
}
