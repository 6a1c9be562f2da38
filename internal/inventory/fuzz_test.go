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
	f.Add([]byte(v4Header + "  hosts: {\"a\\e[2J;'\": {}, \"b\\n\": ~}\n  groups: {etcd: {hosts: [\"a\\e[2J;'\", \"n[1:3]\"]}}\n"))
	f.Add([]byte(v3Header + "  hosts: &h [*h]\n  roleGroups: {etcd: [\"n[9:99999999999]\"]}\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		inv, err := Parse("f", data)
		if invalid := new(Error); errors.As(err, &invalid) {
			if strings.ContainsRune(err.Error(), '\x1b') {
				t.Errorf("the error would steer a terminal: %q", err)
			}
			return
		} else if err != nil {
			t.Fatalf("got %T", err)
		}
		for _, name := range slices.Concat(inv.ControlPlane, inv.Workers, inv.Etcd) {
			if h, ok := inv.Host(name); !ok || h.SSH.Address == "" || h.SSH.Port == 0 {
				t.Errorf("%s has a role but cannot be reached", name)
			}
		}
		if edits := inv.Edits(Etcd, inv.Etcd); len(edits) > 0 {
			t.Errorf("no change needs the edits %v", edits)
		}
	})
}
