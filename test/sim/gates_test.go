//go:build soak

package sim

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// Each gate is taken out of a copy of its file, which the compiler reads in place of the real one.
// The product therefore needs no switch for it.
func TestTakingOutAGateIsCaught(t *testing.T) {
	for _, gate := range []struct{ file, function, instead string }{
		{"plan/plan.go", "blocked", "return nil"},
		{"plan/gates.go", "gateQuorum", "return nil"},
		{"plan/gates.go", "gateAPIServers", "return nil"},
		{"plan/identity.go", "otherHost", "return nil"},
		{"plan/identity.go", "otherMembers", "return nil"},
		{"plan/unwind.go", "whileSafe", "return steps"},
		{"plan/members.go", "unseat", "return nil"},
		{"plan/gates.go", "gatePool", "return nil"},
		{"plan/balancer.go", "withdraw", "return nil"},
		{"plan/repairgate.go", "requireLifeless", "return nil"},
		{"plan/machines.go", "marks", "return nil"},
		{"plan/machines.go", "staged", "return false"},
		{"plan/machinebackends.go", "restoreBackends", "return nil"},
		{"plan/rollplane.go", "gateRemoval", "return nil"},
		{"plan/rollworkers.go", "arrivals", "return nil"},
		{"plan/rollworkers.go", "markOnly", "return nil"},
		{"plan/history.go", "Begin", "return"},
		{"apply/apply.go", "hold", "return nil, nil"},
	} {
		t.Run(gate.function, func(t *testing.T) {
			overlay := without(t, gate.file, gate.function, gate.instead)
			out, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay,
				"-run", "Seeds$|EveryStep", ".", "-seeds", "20000").CombinedOutput()
			caught := regexp.MustCompile(`seed \d+: .*`).Find(out)
			if caught == nil {
				t.Fatalf("no seed failed:\n%s", out)
			}
			t.Logf("%s", caught)
		})
	}
}

// without returns an overlay in which the function begins with another statement.
func without(t *testing.T, file, function, instead string) string {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	original, err := filepath.Abs(filepath.Join("..", "..", "internal", file))
	must(err)
	source, err := os.ReadFile(original)
	must(err)
	opening := regexp.MustCompile(`(?m)^func (\(.*?\) )?` + function + `\(.*? \{`)
	if found := len(opening.FindAll(source, -1)); found != 1 {
		t.Fatalf("%s has %d functions named %s", file, found, function)
	}
	changed, overlay := filepath.Join(t.TempDir(), "changed.go"), filepath.Join(t.TempDir(), "overlay.json")
	must(os.WriteFile(changed, opening.ReplaceAll(source, []byte("$0 if true { "+instead+" };")), 0o600))
	text, err := json.Marshal(map[string]any{"Replace": map[string]string{original: changed}})
	must(err)
	must(os.WriteFile(overlay, text, 0o600))
	return overlay
}
