package cli

import (
	"strings"
	"testing"
)

func FuzzASettingKeepsItsValue(f *testing.F) {
	f.Add("apiserver.event-ttl=2h")
	f.Add(" etcd.--name=a=b, 'c'")
	f.Add("scheduler.v=\x1b[2J")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := parseSetting("--set", text)
		_, value, _ := strings.Cut(text, "=")
		if err == nil && (s.flag.Values[0] != value || strings.ContainsAny(s.flag.Name+value, "\n\x1b")) {
			t.Errorf("got %+q", s.flag)
		}
	})
}
