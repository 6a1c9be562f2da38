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
	// The fields replace those of a valid backend.
	backend := func(fields string) string {
		return start + `"backends":[{"name":"a","address":"::1","port":1,"enabled":true,` + fields + `}]}`
	}
	for text, want := range map[string]string{
		"":                                        "printed no reply",
		"reading\n" + start + `"name":"x"}`:       "messages belong on standard error",
		start + `"backends":[]} done`:             "messages belong on standard error",
		start + `"backends":[`:                    "not one JSON reply",
		`[]`:                                      "is a JSON array, not an object",
		`null`:                                    `apiVersion ""`,
		`{"apiVersion":"kubectl-cp/v2"}`:          `apiVersion "kubectl-cp/v2"`,
		start + `"name":"x"}`:                     `lacks "backends"`,
		start + `"backends":null}`:                `lacks "backends"`,
		start + `"backends":[null]}`:              "0 is not a port",
		backend(`"enabled":null`):                 `lacks "enabled"`,
		backend(`"port":"1"`):                     `"port" must be a whole number, not a JSON string`,
		backend(`"enabled":1`):                    `"enabled" must be true or false, not a JSON number`,
		backend(`"port":65536`):                   "65536 is not a port",
		backend(`"address":"192.0.2.1:1"`):        "neither an IP address nor a host name",
		backend(`"health":"UP"`):                  `the health "UP"`,
		backend(`"connections":-1`):               "negative",
		start + `"monitor":{"delaySeconds":0.5}}`: `"delaySeconds" must be a whole number, not a JSON number 0.5`,
	} {
		err := read(text)
		if err == nil || !strings.Contains(err.Error(), want) {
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
