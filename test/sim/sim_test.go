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

func TestSeeds(t *testing.T) {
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
			for n := next.Add(1); n <= *seeds && failed.Load() < *most; n = next.Add(1) {
				err := Run(*first+n-1, tallies[i])
				if err != nil {
					failed.Add(1)
					t.Errorf("%v\nTo play it again: go -C test test ./sim -run TestSeeds -first %d -seeds 1", err,
						*first+n-1)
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
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%8d %s", total[name], name)
	}
	if t.Failed() || *seeds < 1000 {
		return
	}
	for _, f := range faults() {
		if total["fault: "+f.name] == 0 {
			t.Errorf("no seed met the fault %q", f.name)
		}
	}
	reached := total["end: reached"]
	if uint64(reached) < *seeds/2 {
		t.Errorf("only %d seeds reached their target, which proves little", reached)
	}
}
