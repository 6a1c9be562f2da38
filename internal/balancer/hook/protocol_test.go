package hook

import "testing"

func read(text string) error {
	r, err := parseReply([]byte(text))
	if err == nil {
		_, err = r.pool()
	}
	return err
}

func TestGapsInAReplyAreRefused(t *testing.T) {
	for _, text := range []string{
		``, `{"backends":[]}`, `{"apiVersion":"kubectl-cp/v1"}`, `{"apiVersion":"kubectl-cp/v1","backends":[]} done`,
		`{"apiVersion":"kubectl-cp/v1","backends":[{"address":"::1","port":1}]}`,
	} {
		if read(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add(`{"apiVersion":"kubectl-cp/v1","backends":[{"address":"::1","port":1,"enabled":true}],"monitor":{"delaySeconds":1}}`)
	f.Fuzz(func(_ *testing.T, text string) { _ = read(text) })
}
