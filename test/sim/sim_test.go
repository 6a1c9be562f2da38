package sim

import (
	"flag"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	seeds = flag.Uint64("seeds", 3000, "how many seeds to play")
	first = flag.Uint64("first", 0, "the first seed")
	most  = flag.Int64("failures", 1, "stop after this many seeds have failed")
)

// playSeeds plays seeds of the kinds on every processor, and returns what they have met.
func playSeeds(t *testing.T, kinds func() []kind, count uint64) Tally {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // The heap is tiny, and would be collected all the time.
	var (
		next    atomic.Uint64
		failed  atomic.Int64
		workers sync.WaitGroup
	)
	tallies := make([]Tally, runtime.GOMAXPROCS(0))
	for i := range tallies {
		tallies[i] = Tally{}
		workers.Go(func() {
			for n := next.Add(1); n <= count && failed.Load() < *most; n = next.Add(1) {
				err := Run(kinds(), *first+n-1, tallies[i])
				if err != nil {
					failed.Add(1)
					t.Errorf("%v\nTo play it again: go -C test test ./sim -run %s -first %d -seeds %d",
						err, t.Name(), *first+n-1, *seeds/count)
				}
			}
		})
	}
	workers.Wait()
	total := Tally{}
	for _, tally := range tallies {
		for name, n := range tally {
			total[name] += n
		}
	}
	if t.Failed() {
		return total
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%8d %s", total[name], name)
	}
	if reached := total["end: reached"]; count >= 100 && uint64(reached) < count/2 {
		t.Errorf("only %d seeds reached their target, which proves little", reached)
	}
	return total
}

func TestSeeds(t *testing.T) {
	total := playSeeds(t, kinds, *seeds)
	if t.Failed() || *seeds < 1000 {
		return
	}
	for _, f := range faults() {
		if total["fault: "+f.name] == 0 {
			t.Errorf("no seed met the fault %q", f.name)
		}
	}
}
