package upgrade

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryLineOfTheTableIsUnderstood(t *testing.T) {
	kinds := []string{"gate", "locked", Etcd, Kubelet, apiServer, controllerManager, scheduler}
	releases := map[string]bool{}
	for _, r := range slices.Concat(removalsUpTo(lastKnown), removalsUpTo("3.7")) {
		releases[r.release] = true
		hasValue := strings.HasSuffix(r.name, "=true") || strings.HasSuffix(r.name, "=false")
		if !slices.Contains(kinds, r.kind) || hasValue != (r.kind == "locked") {
			t.Errorf("%+v would never match", r)
		}
	}
	if want := minorsBehind(firstKnown, lastKnown) + 1 + 2; len(releases) != want {
		t.Errorf("the table has the releases %v, want %d of them", releases, want)
	}
}

func TestEtcdsRules(t *testing.T) {
	for _, c := range []struct{ from, to, detour string }{
		{"3.5.21", "3.5.32", ""},
		{"3.5.31", "3.6.5-0", "3.5.32"},
		{"3.5.32", "3.6", ""},
		{"3.6.17", "3.6.5-0", ""},
		{"3.6.8", "v3.7.0", "3.6.11"},
		{"3.6.11", "3.7.0-0", ""},
		{"3.5.37", "3.7.0", "3.6.11"},
		{"3.4.30", "3.7.0", "3.5.PATCH"},
		{"", "3.6.5", ""},
	} {
		detour := ""
		if rule := CheckEtcd(c.from, c.to); rule != nil {
			detour = rule.Detour
		}
		if detour != c.detour {
			t.Errorf("from %s to %s: the detour is %q, want %q", c.from, c.to, detour, c.detour)
		}
	}
}
