package haproxy

import (
	"fmt"
	"strings"
	"testing"
)

const (
	stateHeader = "1\n# be_id srv_name srv_addr srv_admin_state srv_uweight srv_check_state srv_fqdn srv_port\n"
	stateRow    = "3 a 192.0.2.1 0 1 6 - 6443\n"
	statHeader  = "\n# pxname,svname,scur,status,tracked,check_status,\n"
	statRow     = "api,a,2,UP,,L7OK,\n"
)

func readReply(reply string) string {
	list, err := parseServers(reply)
	var described []string
	for _, s := range list {
		b := s.backend()
		described = append(described, fmt.Sprintf("%s %s:%d enabled=%t health=%s connections=%d",
			b.Name, b.Address, b.Port, b.Enabled, b.Health, *b.Connections))
	}
	return outcome(strings.Join(described, "; "), err)
}

func TestReplies(t *testing.T) {
	for name, c := range map[string]struct{ reply, want string }{
		"one server": {
			stateHeader + stateRow + statHeader + statRow + "\n",
			"a 192.0.2.1:6443 enabled=true health=ok connections=2",
		},
		"none": {stateHeader + statHeader + "\n", ""},
		"an unresolved name": {
			stateHeader + "3 a - 32 1 6 cp1.example 6443\n" + statHeader + "api,a,0,MAINT (resolution),,,\n",
			"a cp1.example:6443 enabled=false health= connections=0",
		},
		"nothing":         {"", `error: show servers state: ""`},
		"no such backend": {"Can't find backend.\n\nNo such proxy.\n\n", "error: Can't find backend."},
		"another format":  {"2" + stateHeader[1:], `error: show servers state: "2"`},
		"no statistics": {
			stateHeader + stateRow + "\nPermission denied\n",
			`error: show stat: "Permission denied"`,
		},
		"cut short":          {stateHeader + stateRow + statHeader + "api,a,2", "error: lacks the column status"},
		"deleted in between": {stateHeader + stateRow + statHeader, `error: server "a" is missing`},
		"not a number":       {stateHeader + "3 a 192.0.2.1 x 1 6 - 6443\n" + statHeader + statRow, `error: "x"`},
	} {
		expect(t, name, readReply(c.reply), c.want)
	}
}

func TestEnabled(t *testing.T) {
	for name, c := range map[string]struct {
		server server
		want   bool
	}{
		"ready":                       {server{weight: 1}, true},
		"disabled in the file, ready": {server{weight: 1, adminState: adminFromFile}, true},
		"in maintenance":              {server{weight: 1, adminState: adminFromFile | 0x01}, false},
		"drained":                     {server{weight: 1, adminState: 0x08}, false},
		"without weight":              {server{}, false},
	} {
		got := c.server.enabled()
		if got != c.want {
			t.Errorf("%s: enabled is %t", name, got)
		}
	}
}

func TestHealthNeedsACheckThatPassed(t *testing.T) {
	for _, c := range []struct{ status, lastCheck, tracking, want string }{
		{"UP", "L7OK", "", "ok"},
		{"DRAIN", "* L4OK", "", "ok"},
		{"UP", "", "other/a", "ok"},
		{"UP 1/3", "INI", "", ""},
		{"no check", "", "", ""},
		{"MAINT", "L7OK", "", ""},
		{"UP 2/3", "L7STS", "", "failed"},
		{"DOWN 1/2", "L7OK", "", "failed"},
	} {
		s := server{status: c.status, lastCheck: c.lastCheck, tracking: c.tracking}
		expect(t, c.status+" "+c.lastCheck, string(s.health()), c.want)
	}
}
