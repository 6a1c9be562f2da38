package execlb

import (
	"strings"
	"testing"
	"unicode"
)

func FuzzReply(f *testing.F) {
	const start = `{"apiVersion":"kubectl-cp/v1",`
	f.Add(start + `"backends":[{"address":"::1","port":1,"enabled":true}],"monitor":{"delaySeconds":1}}`)
	f.Add(start + `"name":"\u001b[2J","backends":[{"name":"a\n",` +
		`"address":"cp1.example","port":6443,"enabled":false,"health":"failed","connections":3}]}`)
	f.Add(start + `"backends":[{"address":"192.0.2.1","port":1,"enabled":true},` +
		`{"address":"192.0.2.1","port":1,"enabled":false}]}`)
	f.Add(start + `"backends":[{"address":"fe80::1%\u001b","port":1,"enabled":true}]}`)
	f.Add("\ufeff" + start + `"backends":[null],"monitor":{"type":1}}`)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parseReply([]byte(text))
		if err != nil {
			return
		}
		pool, err := r.pool()
		if err != nil {
			return
		}
		shown := pool.Name
		for _, b := range pool.Backends {
			shown += b.Name + b.Address
			if b.Address == "" || b.Port < 1 || b.Port > 65535 {
				t.Errorf("%+v leads nowhere", b)
			}
		}
		m := pool.Monitor
		if m != nil {
			shown += m.Type + m.URLPath + m.ExpectedCodes
		}
		if strings.ContainsFunc(shown, unicode.IsControl) {
			t.Errorf("%q has a control character", shown)
		}
	})
}
