package handover

import (
	"math"
	"time"
)

// TimeLimit is how long a handover can take if each phase just meets its deadline. The data may move twice: back to
// a StatefulSet's pod, or back after a failure.
func (p *Policy) TimeLimit() time.Duration {
	phases := []Phase{Safe, Evict, Return}
	if !p.GateOnly {
		phases = []Phase{Safe}
		for range 2 {
			phases = append(phases, Replace, Transfer, Transferred, Lower, Evict, Unregister)
		}
	}
	var limit time.Duration
	for _, phase := range phases {
		limit = AddLimits(limit, p.deadline(phase))
	}
	return limit
}

// AddLimits adds two durations that are not negative. A sum that would overflow is the longest duration.
func AddLimits(a, b time.Duration) time.Duration { return a + min(b, math.MaxInt64-a) }
