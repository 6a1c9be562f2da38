package preflight

import (
	"strings"
	"testing"
)

func TestOverridesThatNameALeaverAreFound(t *testing.T) {
	const overrides = "/events#https://192.0.2.21:2383;https://192.0.2.2:2383," +
		"coordination.k8s.io/leases#https://localhost:2379"
	for local, want := range map[bool]string{
		false: "https://192.0.2.2:2383",
		true:  "https://192.0.2.2:2383 https://localhost:2379",
	} {
		got := strings.Join(overridesAt(overrides, []string{"192.0.2.2"}, local), " ")
		if got != want {
			t.Errorf("on the leaver itself: %t: got %q, want %q", local, got, want)
		}
	}
	got := overridesAt("", []string{""}, true)
	if got != nil {
		t.Errorf("with no flag: %q", got)
	}
}
