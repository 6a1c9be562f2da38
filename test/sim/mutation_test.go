//go:build soak

package sim

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// Each gate is disabled in a copy of its file, which the compiler reads in place of the real one.
// The product therefore needs no switch for it.
func TestTakingOutAGateIsCaught(t *testing.T) {
	for _, m := range mutations() {
		t.Run(m.function, func(t *testing.T) {
			test := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", m.overlay(t), "-failfast",
				".")
			test.Dir = filepath.Join("..", "..", m.caughtBy)
			failure := regexp.MustCompile(`--- FAIL: .*`)
			if m.caughtBy == "test/sim" {
				test.Args = append(test.Args, "-run", "Seeds$|EveryStep", "-seeds", "20000")
				failure = regexp.MustCompile(`seed \d+: .*`)
			}
			out, _ := test.CombinedOutput()
			caught := failure.Find(out)
			if caught == nil {
				t.Fatalf("no test of %s failed:\n%s", m.caughtBy, out)
			}
			t.Logf("%s", caught)
		})
	}
}

func (m mutation) overlay(t *testing.T) string {
	t.Helper()
	changed, overlay := filepath.Join(t.TempDir(), "changed.go"), filepath.Join(t.TempDir(), "overlay.json")
	original, pathErr := filepath.Abs(filepath.Join(internalDir, m.file))
	text, jsonErr := json.Marshal(map[string]any{"Replace": map[string]string{original: changed}})
	err := errors.Join(pathErr, jsonErr, os.WriteFile(changed, m.apply(t), 0o600), os.WriteFile(overlay, text, 0o600))
	if err != nil {
		t.Fatal(err)
	}
	return overlay
}
