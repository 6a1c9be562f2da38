package haproxy

import (
	"fmt"
	"strings"
	"testing"
)

const sample = "defaults\r\n\tdefault-server inter 1s\r\nbackend api\r\n" +
	"\tserver a 192.0.2.1:6443  check cookie disabled # ours\r\n\r\n# next\r\nbackend web\r\n"

// outcome is a result as a table states it: the value, or "error: " and the message.
func outcome(value string, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return value
}

// expect compares a value exactly, and an error by a part of its message.
func expect(t *testing.T, name, got, want string) {
	t.Helper()
	part, wantsError := strings.CutPrefix(want, "error: ")
	if got != want && (!wantsError || !strings.HasPrefix(got, "error: ") || !strings.Contains(got, part)) {
		t.Errorf("%s:\n got %q\nwant %q", name, got, want)
	}
}

func apiBackend(t *testing.T, text string) *backend {
	t.Helper()
	b, err := parseConfig(text).backend("api")
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestWords(t *testing.T) {
	for text, want := range map[string]string{
		" \ta  b\t\r\n":     "a|b",
		"# a":               "",
		"a#b":               "a",
		`a\#b c\ d`:         "a#b|c d",
		`"a #b" 'c"d' e"f"`: `a #b|c"d|ef`,
		`'a\' "b\""`:        `a\|b"`,
		`a "" b`:            "a||b",
		`a\r\n`:             `a\r\n`,
		"\"never closed\n":  "never closed",
	} {
		var values []string
		for _, w := range parseLine(text).words {
			values = append(values, w.value)
		}
		expect(t, text, strings.Join(values, "|"), want)
	}
}

func TestEndpoint(t *testing.T) {
	for address, want := range map[string]string{
		"192.0.2.1:6443":        "192.0.2.1 6443",
		"ipv4@192.0.2.1:6443":   "192.0.2.1 6443",
		`"cp1.example:6443"`:    "cp1.example 6443",
		"[2001:db8::1]:6443":    "2001:db8::1 6443",
		"ipv6@2001:db8::1:6443": "2001:db8::1 6443",
		"[2001:db8::1]":         "2001:db8::1 0",
		"192.0.2.1":             "192.0.2.1 0",
		"192.0.2.1:+1":          "192.0.2.1 0",
	} {
		host, port := parseLine("server a " + address).endpoint()
		expect(t, address, fmt.Sprintf("%s %d", host, port), want)
	}
}

func TestAdminSocket(t *testing.T) {
	for text, want := range map[string]string{
		"stats socket /run/a mode 600 level admin":                               "/run/a",
		"stats socket unix@/run/a level admin":                                   "/run/a",
		"stats socket /run/a level user\nstats socket /run/b level admin":        "/run/b",
		"stats socket ipv4@192.0.2.1:9 level admin\nstats socket /b level admin": "/b",
		"stats socket /run/a # level admin":                                      "",
		"":                                                                       "",
	} {
		expect(t, text, parseConfig("global\n"+text).adminSocket(), want)
	}
}

func TestChooseBackend(t *testing.T) {
	const api, web = " server a 192.0.2.1:6443\n", " server a 192.0.2.1:80\n"
	for text, want := range map[string]string{
		"backend x\n": "x",
		"listen stats\n stats enable\nlisten x\n" + web: "x",
		"backend x\n" + web + "backend y\n" + api:       "y",
		"backend x\nbackend y\npeers p\n" + api:         "error: name one of x, y with --lb-backend",
		"backend x\n" + api + "backend y\n" + api:       "error: name one of x, y with --lb-backend",
		"frontend x\n default_backend y\n# backend y\n": "error: no backend section",
	} {
		expect(t, text, outcome(parseConfig(text).chooseBackend()), want)
	}
}

func TestInheritedOptions(t *testing.T) {
	const server = " server a 192.0.2.1:6443"
	for name, c := range map[string]struct{ text, want string }{
		"the latest defaults": {
			"defaults\n default-server rise 1\ndefaults\n default-server fall 1\nbackend api\n" + server,
			"fall 1",
		},
		"named defaults": {
			"defaults x\n default-server rise 1\ndefaults y from x\n default-server fall 1\n" +
				"defaults\n default-server check\nbackend api from y\n" + server,
			"rise 1 fall 1",
		},
		"defaults from themselves": {
			"defaults x from x\n default-server rise 1\nbackend api from x\n" + server,
			"rise 1",
		},
		"only lines above": {
			"backend api\n default-server rise 1\n" + server + "\n default-server fall 1",
			"rise 1",
		},
		"the server's own win": {
			"backend api\n default-server check disabled rise 1\n" + server + " no-check enabled rise 2",
			"rise 2",
		},
	} {
		b := apiBackend(t, c.text)
		expect(t, name, strings.Join(b.optionsAt(b.server("a")).texts(), " "), c.want)
	}
}
