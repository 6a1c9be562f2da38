package action

import (
	"slices"
	"testing"
	"time"
)

func TestOnlyAHeartbeatAfterTheStopCounts(t *testing.T) {
	// The clock of "ahead" is an hour fast, and "stale" comes from a cache that lags.
	start := time.Unix(1000, 0)
	atStop := heartbeats{
		"renewed": start, "ahead": start.Add(time.Hour), "stale": start, "down": start, "deleted": start,
	}
	now := heartbeats{
		"renewed": start.Add(time.Second),
		"ahead":   start.Add(time.Hour),
		"stale":   start.Add(-time.Second),
		"down":    start,
		"new":     start,
	}
	got := now.silentSince(atStop, []string{"down"})
	if !slices.Equal(got, []string{"ahead", "stale"}) {
		t.Error(got)
	}
}
