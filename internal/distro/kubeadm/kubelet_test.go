package kubeadm

import (
	"encoding/json"
	"testing"
)

func TestKubeletEditsKeepWhatAHostHasAndNotWhatItLacks(t *testing.T) {
	const shared = "maxPods: 110\nnewField: 0s\nlogging: {flushFrequency: 0, verbosity: 0}\n"
	for own, want := range map[string]string{
		`{"maxPods": 110, "logging": {"verbosity": 0}}`: `{}`,
		`{"logging": {"verbosity": 2}, "own": 9}`:       `{"logging":{"verbosity":2},"own":9}`,
		`null`: `{}`,
	} {
		edits, err := kubeletEdits([]byte(shared), []byte(own))
		if got, _ := json.Marshal(edits); string(got) != want || err != nil {
			t.Errorf("%s: got %s, want %s: %v", own, got, want, err)
		}
	}
}

func TestOnlyANewerTagReplacesAManifest(t *testing.T) {
	for _, c := range []struct {
		tag, than string
		want      bool
	}{
		{"3.6.5-0", "3.5.21-0", true},
		{"3.6.5-1", "3.6.5-0", true},
		{"3.6.5-0", "3.6.5-0", false},
		{"3.5.24-0", "3.5.32-0", false},
		{"v1.34.0", "v1.34.0-rc.1", true},
	} {
		if got := isNewerTag(c.tag, c.than); got != c.want {
			t.Errorf("%s than %s: %t", c.tag, c.than, got)
		}
	}
}
