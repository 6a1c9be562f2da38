package kubeadm

import "testing"

func TestALogLineLosesItsHeader(t *testing.T) {
	const header = `{"level":"warn","ts":"2026-12-30T06:45:36Z","caller":"etcdmain/etcd.go:66",`
	for line, want := range map[string]string{
		header + `"msg":"failed to verify flags","error":"invalid value \"many\""}`: `failed to verify flags: ` +
			`invalid value "many"`,
		"it exits: " + header + `"msg":"no space"}`:            "it exits: no space",
		header + `"msg":"cut sho`:                              header + `"msg":"cut sho`,
		"E1230 06:45:36.573937 1 run.go:72] command failed \n": "command failed",
	} {
		got := shorten(line)
		if got != want {
			t.Errorf("%s became %q, want %q", line, got, want)
		}
	}
}
