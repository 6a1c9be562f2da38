//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/test/lab"
)

// bench is a rig that reports figures.
type bench struct {
	rig
	metric func(value float64, unit string)
}

func newBench(b *testing.B, l *lab.Lab) bench {
	b.ReportMetric(0, "ns/op") // It would be mostly set-up.
	return bench{newRig(b, l), b.ReportMetric}
}

func (b bench) milliseconds(name string, d time.Duration) { b.metric(d.Seconds()*1000, name+"-ms") }

func (b bench) ratio(unit string, d, to time.Duration) { b.metric(d.Seconds()/to.Seconds(), unit) }

// timed returns a function that runs the kubectl commands one after another, and adds up their times.
func (b bench) timed(lines ...string) func() time.Duration {
	return func() (total time.Duration) {
		// Let the servers finish with the previous command, so that this one is not charged for it.
		time.Sleep(100 * time.Millisecond)
		for _, line := range lines {
			total += b.kubectl(line).exits(0).took
		}
		return total
	}
}

// processorTime is like timed, for the time that one command spends on a processor.
func (b bench) processorTime(line string) func() time.Duration {
	return func() time.Duration {
		state := b.kubectl(line).exits(0).cmd.ProcessState
		return state.UserTime() + state.SystemTime()
	}
}

// alternate returns each side's times, sorted. The sides alternate, so that they share the machine's noise.
func alternate(rounds int, sides ...func() time.Duration) [][]time.Duration {
	samples := make([][]time.Duration, len(sides))
	for range 1 + rounds {
		for i, side := range sides {
			samples[i] = append(samples[i], side())
		}
	}
	for i := range sides {
		samples[i] = slices.Sorted(slices.Values(samples[i][1:])) // The first round fills caches.
	}
	return samples
}

// interleave returns each side's median.
func interleave(rounds int, sides ...func() time.Duration) (medians []time.Duration) {
	for _, samples := range alternate(rounds, sides...) {
		medians = append(medians, samples[rounds/2])
	}
	return medians
}
