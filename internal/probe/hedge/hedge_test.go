package hedge

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

const second, never = time.Second, time.Hour

type route struct {
	takes   time.Duration
	result  int
	settles bool
}

func (r route) attempt(ctx context.Context) (int, bool) {
	select {
	case <-time.After(r.takes):
		return r.result, r.settles
	case <-ctx.Done():
		return 0, false
	}
}

func attempts(routes []route) (all []Attempt[int]) {
	for _, r := range routes {
		all = append(all, r.attempt)
	}
	return all
}

func tens(n int) int { return n / 10 }

// holds runs race in a bubble, which also fails the test if an attempt is left running.
func holds(t *testing.T, name string, want int, after time.Duration, race func(context.Context) int) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		got := race(ctx)
		if got != want || time.Since(began) != after {
			t.Errorf("%s: %d after %s, want %d after %s", name, got, time.Since(began), want, after)
		}
	})
}

func TestRace(t *testing.T) {
	for name, test := range map[string]struct {
		routes []route
		want   int
		after  time.Duration
	}{
		"the first settles it":              {[]route{{second / 2, 1, true}, {0, 2, true}}, 1, second / 2},
		"a failure starts the next at once": {[]route{{0, 1, false}, {0, 2, true}}, 2, 0},
		"each hang costs one delay": {
			[]route{{never, 1, true}, {never, 2, true}, {0, 3, true}}, 3, 2 * second,
		},
		"a slow route can still win":          {[]route{{3 * second, 1, true}, {0, 20, false}}, 1, 3 * second},
		"the highest rank, if none settles":   {[]route{{0, 10, false}, {0, 30, false}, {0, 20, false}}, 30, 0},
		"the earliest route among equals":     {[]route{{3 * second, 11, false}, {0, 12, false}}, 11, 3 * second},
		"the deadline ends a race that hangs": {[]route{{never, 1, true}, {0, 20, false}}, 20, time.Minute},
	} {
		holds(t, name, test.want, test.after, func(ctx context.Context) int {
			return Race(ctx, second, tens, attempts(test.routes)...)
		})
	}
}
