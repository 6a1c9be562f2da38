package haproxy

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
)

// HAProxy cannot see requests inside TLS, but it counts bytes. A connection that falls silent after
// a response is most likely between requests, and its client reconnects with no error.
const (
	idleAfterReply = 30 * time.Millisecond
	// idleAfterRequest is for a connection whose client may be waiting for a reply. It is longer than
	// the 10 s that an admission webhook gets by default.
	idleAfterRequest = 12 * time.Second
	idlePollInterval = 5 * time.Millisecond
	idleWaitTimeout  = 30 * time.Second
	// maxSessions keeps one query within HAProxy's line buffer.
	maxSessions = 200
)

// traffic is one connection's byte counts, in each direction.
type traffic struct{ requestBytes, responseBytes string }

// session follows one connection.
type session struct {
	traffic
	// The connection is idle if the counts stay as they are for idleAfter from changedAt.
	changedAt time.Time
	idleAfter time.Duration
}

// isIdle records a new reading, and reports whether the connection is between requests.
func (s *session) isIdle(now traffic, at time.Time) bool {
	switch {
	// Even if the server sent something too, that may have come before the request.
	case s.changedAt.IsZero(), now.requestBytes != s.requestBytes:
		s.changedAt = at
		s.idleAfter = idleAfterRequest
	case now.responseBytes != s.responseBytes:
		s.changedAt = at
		s.idleAfter = idleAfterReply
	}
	s.traffic = now
	return at.Sub(s.changedAt) >= s.idleAfter
}

// closeIdleSessions ends each of a drained server's connections that becomes idle within idleWaitTimeout.
// It is only a courtesy to clients, so it stops at any error: the caller deals with whatever is left.
func (h *instance) closeIdleSessions(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, idleWaitTimeout)
	defer cancel()
	list, _ := h.query(ctx, "show sess")
	sessions := map[string]*session{}
	for _, id := range sessionsOf(list, h.location.Load().backend, name) {
		sessions[id] = &session{}
	}
	for len(sessions) > 0 {
		var queries, shutdowns []string
		for id := range sessions {
			queries = append(queries, "show sess "+id)
		}
		reply, err := h.query(ctx, strings.Join(queries, "; "))
		if err != nil {
			return
		}
		readings := parseTraffic(reply, name)
		for id, t := range sessions {
			now, open := readings[id]
			if !open {
				delete(sessions, id)
			} else if t.isIdle(now, time.Now()) {
				// A half-closed connection survives the shutdown, and must not hold up the rest.
				shutdowns = append(shutdowns, "shutdown session "+id)
				delete(sessions, id)
			}
		}
		if len(shutdowns) > 0 {
			_, err = h.query(ctx, strings.Join(shutdowns, "; "))
		}
		if err != nil || !clock.Sleep(ctx, idlePollInterval) {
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
		id := sessionStart.FindStringSubmatch(line)
		if id != nil && len(ids) < maxSessions && strings.Contains(line, " be="+backend+" srv="+server+" ") {
			ids = append(ids, id[1])
		}
	}
	return ids
}

// parseTraffic reads replies to "show sess ID". An ID is an address in memory, which another
// server's connection may have reused.
func parseTraffic(reply, server string) map[string]traffic {
	readings := map[string]traffic{}
	ids := sessionStart.FindAllStringSubmatch(reply, -1)
	for i, text := range sessionStart.Split(reply, -1)[1:] {
		counts := byteCount.FindAllStringSubmatch(text, -1)
		if len(counts) == 2 && strings.Contains(text, " server="+server+" ") {
			readings[ids[i][1]] = traffic{requestBytes: counts[0][1], responseBytes: counts[1][1]}
		}
	}
	return readings
}
