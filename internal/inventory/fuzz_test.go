package inventory

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	paths, _ := filepath.Glob("testdata/*.yaml")
	for _, path := range paths {
		text := fixture(f, strings.TrimSuffix(filepath.Base(path), ".yaml"))
		f.Add([]byte(text))
		f.Add([]byte("\ufeff---\n" + strings.ReplaceAll(text, "\n", "\r\n")))
	}
	f.Add([]byte(v4Header + "  hosts: {\"a\\e[2J;'\": {}, \"b\\n\": ~}\n" +
		"  groups: {etcd: {hosts: [\"a\\e[2J;'\", \"n[1:3]\"]}}\n"))
	f.Add([]byte(v3Header + "  hosts: &h [*h]\n  roleGroups: {etcd: [\"n[9:99999999999]\"]}\n"))
	f.Add([]byte("[etcd:children]\nx\n[x]\na[1:2]:22 ip='{{ b }}' b=192.0.2.1\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		inv, err := parse("f", "", data)
		if errors.As(err, new(*Error)) {
			if strings.ContainsRune(err.Error(), '\x1b') {
				t.Errorf("the error holds an escape sequence: %q", err)
			}
			return
		} else if err != nil {
			t.Fatalf("got %T", err)
		}
		for _, name := range slices.Concat(inv.ControlPlane, inv.Workers, inv.Etcd) {
			h, ok := inv.Host(name)
			if !ok || h.SSH.Address == "" {
				t.Errorf("%s has a role but cannot be reached", name)
			}
		}
		edits := inv.Edits(Etcd, inv.Etcd)
		if len(edits) > 0 {
			t.Errorf("no change needs the edits %v", edits)
		}
	})
}
