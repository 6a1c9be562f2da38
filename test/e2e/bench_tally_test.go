//go:build e2e

package e2e

import "time"

// ourRuns and theirRuns are how often each procedure is measured. Failures need fewer runs to show than their absence.
const ourRuns, theirRuns = 5, 1

// tally adds up what one procedure cost the writers.
type tally struct {
	runs, clean, writes, failed, slow int
	slowest, took                     time.Duration
}

// under runs a procedure once under writers that have just started, and stops them.
func (t *tally) under(load *writers, procedure func()) {
	began := time.Now()
	procedure()
	t.took += time.Since(began)
	load.settled()
	t.runs++
	if len(load.failures)+load.slow == 0 {
		t.clean++
	} else {
		load.Log(firstLines(load.failures))
		load.logSteps()
	}
	t.writes += len(load.acknowledged) + len(load.failures)
	t.failed += len(load.failures)
	t.slow += load.slow
	t.slowest = max(t.slowest, load.slowest)
}

func (t *tally) mean() time.Duration { return t.took / time.Duration(t.runs) }

func (t *tally) reportAs(b bench, side string) {
	for unit, count := range map[string]int{
		"runs": t.runs, "clean-runs": t.clean, "writes": t.writes, "failed": t.failed, "over-1s": t.slow,
	} {
		b.metric(float64(count), side+"-"+unit)
	}
	b.metric(t.slowest.Seconds(), side+"-slowest-s")
	b.metric(t.mean().Seconds(), side+"-s")
}
