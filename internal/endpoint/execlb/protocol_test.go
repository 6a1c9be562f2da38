package execlb

import (
	"strings"
	"testing"
)

func read(text string) error {
	r, err := parseReply([]byte(text))
	if err == nil {
		_, err = r.pool()
	}
	return err
}

func TestBadRepliesAreRefusedWithTheirCause(t *testing.T) {
	const start = `{"apiVersion":"kubectl-cp/v1",`
	backend := func(fields string) string { return start + `"backends":[{"name":"a",` + fields + `}]}` }
	for text, want := range map[string]string{
		"":                                  "printed no reply",
		"reading\n" + start + `"name":"x"}`: "messages belong on standard error",
		start + `"backends":[]} done`:       "messages belong on standard error",
		start + `"backends":[`:              "not one JSON reply",
		`[]`:                                "is a JSON array, not an object",
		`null`:                              `apiVersion ""`,
		`{"apiVersion":"kubectl-cp/v2"}`:    `apiVersion "kubectl-cp/v2"`,
		start + `"name":"x"}`:               `lacks "backends"`,
		start + `"backends":null}`:          `lacks "backends"`,
		start + `"backends":[null]}`:        "0 is not a port",
		backend(`"address":"::1","port":1`): `lacks "enabled"`,
		backend(`"address":"::1","port":"1","enabled":true`):                `"port" must be a whole number, not a JSON string`,
		backend(`"address":"::1","port":1,"enabled":1`):                     `"enabled" must be true or false, not a JSON number`,
		backend(`"address":"::1","port":65536,"enabled":true`):              "65536 is not a port",
		backend(`"address":"192.0.2.1:1","port":1,"enabled":true`):          "neither an IP address nor a host name",
		backend(`"address":"::1","port":1,"enabled":true,"health":"UP"`):    `the health "UP"`,
		backend(`"address":"::1","port":1,"enabled":true,"connections":-1`): "negative",
		start + `"backends":[],"monitor":{"delaySeconds":0.5}}`:             `"delaySeconds" must be a whole number, not a JSON number 0.5`,
	} {
		if err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestHarmlessOdditiesAreAccepted(t *testing.T) {
	const empty = `{"apiVersion":"kubectl-cp/v1","backends":[]}`
	for _, text := range []string{empty, "\ufeff" + empty + "\r\n", `{"later":{},"monitor":null,` + empty[1:]} {
		if err := read(text); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}
