package vip

import (
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

func TestOnlyConnectionsBetweenTwoRequestsAreClosed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the script is written for Linux hosts")
	}
	for name, c := range map[string]struct{ queues, client, times, want string }{
		"just answered":        {"0 0", "10.0.0.1:5", "lastsnd:40 lastrcv:60", "10.0.0.1:5"},
		"silent for long":      {"0 0", "10.0.0.1:5", "lastsnd:9000 lastrcv:9000", "10.0.0.1:5"},
		"IPv6":                 {"0 0", "[fd00::1]:5", "lastsnd:40 lastrcv:60", "[fd00::1]:5"},
		"IPv4 on a dual stack": {"0 0", "[::ffff:10.0.0.1]:5", "lastsnd:40 lastrcv:60", "10.0.0.1:5"},
		"awaiting a reply":     {"0 0", "10.0.0.1:5", "lastsnd:9000 lastrcv:3000", ""},
		"asking this instant":  {"0 0", "10.0.0.1:5", "lastsnd:100", ""},
		"being answered":       {"0 0", "10.0.0.1:5", "lastrcv:60", ""},
		"about to ask again":   {"0 0", "10.0.0.1:5", "lastsnd:380 lastrcv:400", ""},
		"with a reply queued":  {"0 512", "10.0.0.1:5", "lastsnd:40 lastrcv:60", ""},
	} {
		script := exec.CommandContext(t.Context(), "/bin/sh", "-c", managerScript, "sh",
			"10.0.0.200", "8443", "keepalived", "Service", "", "idle_clients")
		script.Stdin = strings.NewReader(c.queues + " 10.0.0.200:8443 " + c.client + "\n\t cubic " + c.times + "\n")
		out, err := script.Output()
		if err != nil || strings.TrimSpace(string(out)) != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, out, err, c.want)
		}
	}
}
