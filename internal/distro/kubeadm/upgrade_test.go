package kubeadm

import "testing"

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
