package haproxy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestBetweenRequests(t *testing.T) {
	// Each word is a reading, half of idleAfterReply after the one before: request bytes, and response bytes.
	readingsIn := func(d time.Duration) int { return int(d / (idleAfterReply / 2)) }
	for readings, want := range map[string]bool{
		"1/1 1/1 1/1 1/1 1/1":     false, // It may have been waiting since before we looked.
		"1/1 2/1 2/1 2/1 2/1":     false,
		"1/1 1/2 1/2":             false,
		"1/1 2/2 2/2 2/2":         false, // The answer may have been to the request before.
		"1/1 2/2 3/2 3/2 3/2 3/2": false,
		"1/1 1/2 1/3 1/4 1/5":     false,
		"1/1 1/2 2/2 2/3 2/3 2/3": true,
		"1/1 2/1 2/2 2/2 2/2":     true,

		"1/1 " + strings.Repeat("2/1 ", readingsIn(10*time.Second)): false, // A slow webhook holds the request.
		strings.Repeat("1/1 ", readingsIn(15*time.Second)):          true,
	} {
		var (
			connection session
			got        bool
		)
		at := time.Unix(1, 0)
		for reading := range strings.FieldsSeq(readings) {
			requestBytes, responseBytes, _ := strings.Cut(reading, "/")
			got = connection.isIdle(traffic{requestBytes, responseBytes}, at)
			at = at.Add(idleAfterReply / 2)
		}
		if got != want {
			t.Errorf("%.40s: between requests is %t", readings, got)
		}
	}
}

func TestOnlyTheServersOwnSessions(t *testing.T) {
	const list = "0x1a: proto=tcpv4 fe=api be=api srv=cp1 ts=00\n" +
		"0x2b: proto=tcpv4 fe=api be=api srv=cp10 ts=00\n0x3c: proto=tcpv4 fe=web be=web srv=cp1 ts=00\n"
	got := sessionsOf(list, "api", "cp1")
	if !slices.Equal(got, []string{"0x1a"}) {
		t.Errorf("sessions: %v", got)
	}
	const detail = "%s: [date] id=1 proto=tcpv4\n  server=%s (id=1)\n" +
		"  req=0x9 (f=0x0 tofwd=-1 total=10)\n  res=0x8 (f=0x0 tofwd=-1 total=20)\n\n"
	reply := fmt.Sprintf(detail, "0x1a", "cp1") + "Session not found.\n\n" + fmt.Sprintf(detail, "0x2b", "cp10")
	readings := parseTraffic(reply, "cp1")
	if !maps.Equal(readings, map[string]traffic{"0x1a": {"10", "20"}}) {
		t.Errorf("traffic: %v", readings)
	}
}
