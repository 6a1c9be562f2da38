package etcdservice

import (
	"strings"
	"testing"
)

func FuzzEnv(f *testing.F) {
	f.Add("# c\nA=\"b\\\nc\"\n", "it's \"$HOME\" \\")
	f.Add("A='never closed", " \n")
	f.Add("; c\n  ETCD_NAME = e1 \nETCD_INITIAL_CLUSTER=a=https://[::1]:2380,\\\nb=https://b:2380\n", "`reboot`; #")
	f.Add("KEY=first\nKEY='second'\n=\nno assignment\n", "")
	f.Fuzz(func(t *testing.T, text, value string) {
		if strings.Contains(text+value, "\r") {
			t.Skip("line ends are read as LF")
		}
		env := ParseEnv("KEY=old\n" + text + "\n")
		changed := ParseEnv(env.With("KEY", value).String())
		got := changed.Get("KEY")
		if got != value {
			t.Errorf("%q reads back as %q from %q", value, got, changed)
		}
		last := env.lines[len(env.lines)-1] // Its quote may be open, and it then gains a line end.
		for _, line := range env.lines {
			if line.key != "KEY" && line.key != last.key && changed.Get(line.key) != env.Get(line.key) {
				t.Errorf("%s changed from %q to %q", line.key, env.Get(line.key), changed.Get(line.key))
			}
		}
	})
}
