package haproxy

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
)

// HAProxy cannot see requests inside TLS, but it counts bytes. A connection that falls silent after
// the server has spoken is most likely between requests, and its client reconnects with no error.
const (
	lull = 30 * time.Millisecond
	// silence is for a connection whose client may be waiting for a reply. It outlasts the 10 s
	// that an admission webhook gets by default.
	silence   = 12 * time.Second
	lullEvery = 5 * time.Millisecond
	lullLimit = 30 * time.Second
	// mostWatched keeps one question within HAProxy's line buffer.
	mostWatched = 200
)

// traffic is one connection's byte counts, in each direction.
type traffic struct{ asked, answered string }

// talk follows one connection.
type talk struct {
	traffic
	// since is when the counts last moved, and needs how long they must then stand still.
	since time.Time
	needs time.Duration
}

// between records a new reading, and reports whether the connection is between requests.
func (t *talk) between(now traffic, at time.Time) bool {
	switch {
	case t.since.IsZero():
		t.since, t.needs = at, silence
	case now.asked != t.asked: // Even if the server spoke too, it may have been first.
		t.since, t.needs = at, silence
	case now.answered != t.answered:
		t.since, t.needs = at, lull
	}
	t.traffic = now
	return at.Sub(t.since) >= t.needs
}

// closeWhenQuiet ends each of a drained server's connections that becomes quiet within lullLimit.
// It only spares clients, so it gives up at any error: the caller deals with whatever is left.
func (h *instance) closeWhenQuiet(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, lullLimit)
	defer cancel()
	list, _ := h.ask(ctx, "show sess")
	talks := map[string]*talk{}
	for _, id := range sessionsOf(list, h.place.Load().backend, name) {
		talks[id] = &talk{}
	}
	for len(talks) > 0 {
		var questions, orders []string
		for id := range talks {
			questions = append(questions, "show sess "+id)
		}
		reply, err := h.ask(ctx, strings.Join(questions, "; "))
		if err != nil {
			return
		}
		readings := parseTraffic(reply, name)
		for id, t := range talks {
			if now, open := readings[id]; !open {
				delete(talks, id)
			} else if t.between(now, time.Now()) {
				orders = append(orders, "shutdown session "+id)
				delete(talks, id) // One that is half closed outlives the order, and must not hold up the rest.
			}
		}
		if len(orders) > 0 {
			_, err = h.ask(ctx, strings.Join(orders, "; "))
		}
		if err != nil || !clock.Sleep(ctx, lullEvery) {
			return
		}
	}
}

var (
	sessionStart = regexp.MustCompile(`(?m)^(0x[0-9a-f]+): `)
	byteCount    = regexp.MustCompile(`(?m)^\s+re[qs]=0x.* total=(\d+)`)
)

// sessionsOf picks a server's connections from the reply to "show sess".
func sessionsOf(list, backend, server string) []string {
	var ids []string
	for line := range strings.Lines(list) {
		if id := sessionStart.FindStringSubmatch(line); id != nil && len(ids) < mostWatched && strings.Contains(line, " be="+backend+" srv="+server+" ") {
			ids = append(ids, id[1])
		}
	}
	return ids
}

// parseTraffic reads replies to "show sess ID". An ID is an address in memory, which another
// server's connection may have come to have.
func parseTraffic(reply, server string) map[string]traffic {
	readings := map[string]traffic{}
	ids := sessionStart.FindAllStringSubmatch(reply, -1)
	for i, text := range sessionStart.Split(reply, -1)[1:] {
		if counts := byteCount.FindAllStringSubmatch(text, -1); len(counts) == 2 && strings.Contains(text, " server="+server+" ") {
			readings[ids[i][1]] = traffic{asked: counts[0][1], answered: counts[1][1]}
		}
	}
	return readings
}
