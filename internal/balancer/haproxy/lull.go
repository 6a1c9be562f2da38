package haproxy

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// HAProxy cannot see requests inside TLS, but it counts bytes. A connection that falls silent after
// the server has spoken is most likely between requests, and its client reconnects with no error.
const (
	lull = 30 * time.Millisecond
	// silence is for a connection of which it is not known who spoke last.
	silence   = 3 * time.Second
	lullEvery = 5 * time.Millisecond
	lullLimit = 15 * time.Second
	shedLimit = 2 * time.Second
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
	// requests is how often the client was seen to speak, and unasked whether the server spoke before that.
	requests int
	unasked  bool
}

// between records a new reading, and reports whether the connection is between requests.
func (t *talk) between(now traffic, at time.Time) bool {
	switch {
	case t.since.IsZero():
		t.since, t.needs = at, silence
	case now.asked != t.asked: // Even if the server spoke too, it may have been first.
		t.since, t.needs, t.requests = at, silence, t.requests+1
	case now.answered != t.answered:
		t.since, t.needs, t.unasked = at, lull, t.unasked || t.requests == 0
	}
	t.traffic = now
	return at.Sub(t.since) >= t.needs
}

// betweenTurns is [talk.between] for a client that seems to send one request at a time. One that
// watches, or has several under way, is better served by the apiserver's own farewell.
func (t *talk) betweenTurns(now traffic, at time.Time) bool {
	return t.between(now, at) && t.needs == lull && !t.unasked
}

// Shed implements [balancer.Shedder].
func (b *Balancer) Shed(ctx context.Context, backend cluster.Backend) {
	_ = b.each(func(_ int, h *instance) error {
		v, err := h.look(ctx)
		if err != nil {
			return err
		}
		names, err := v.backend.serversAt(backend, v.running)
		for _, name := range names {
			h.closeWhen(ctx, name, shedLimit, (*talk).betweenTurns)
		}
		return err
	})
}

// closeWhen ends each of a drained server's connections that becomes quiet within the limit.
// It only spares clients, so it gives up at any error: the caller deals with whatever is left.
func (h *instance) closeWhen(ctx context.Context, name string, limit time.Duration, quiet func(*talk, traffic, time.Time) bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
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
			} else if quiet(t, now, time.Now()) {
				orders = append(orders, "shutdown session "+id)
			}
		}
		if len(orders) > 0 {
			_, err = h.ask(ctx, strings.Join(orders, "; "))
		}
		if err != nil || !clock.Pause(ctx, lullEvery) {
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
