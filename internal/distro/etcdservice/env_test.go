package etcdservice

import (
	"testing"
)

func TestParseEnv(t *testing.T) {
	for text, want := range map[string]string{
		"A=b":                    "b",
		"\ufeffA=b\r\n":          "b",
		"  A = b c  \n":          "b c",
		"A=a\nA=b\n":             "b",
		"#A=b\n;A=b\nA\n":        "",
		"A=b # no comment":       "b # no comment",
		"A=e1=u,\\\ne2=v\nB=c\n": "e1=u,e2=v",
		`A="a \"b\" \n "`:        `a "b" \n `,
		"A='a\\\nb'":             "a\\\nb",
	} {
		got := ParseEnv(text).Get("A")
		if got != want {
			t.Errorf("%q: A is %q, want %q", text, got, want)
		}
	}
}

func TestAnEditLeavesOtherLinesAlone(t *testing.T) {
	const text = "# etcd\nA='a'\n\nB=b\nC=c\n"
	env := ParseEnv(text)
	got := env.With("B", "$x y").Without("C").With("D", "d").String()
	if got != "# etcd\nA='a'\n\nB=\"\\$x y\"\nD=d\n" || env.String() != text {
		t.Errorf("the copy is %q, and the original %q", got, env)
	}
}
