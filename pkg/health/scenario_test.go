package health_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kubectlcp/kubectl-cp/internal/testutil/scenario"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// The question is "> health", followed by any of messages, effects, hints, symptoms, blocks and skipped.
func TestScenarios(t *testing.T) {
	scenario.Run(t, "testdata/*.txt", func(t *testing.T, c *scenario.Cluster, words []string) string {
		report := health.Evaluate(c.Snapshot(), health.Options{})
		text := fmt.Sprintf("%s, tolerates %d\n", report.Status, report.FaultTolerance)
		for _, f := range report.Findings {
			if f.Message == "" || f.Hint == "" {
				t.Errorf("%s lacks a message or a next step: %+v", f.Check, f)
			}
			text += fmt.Sprintf("%s %s %s\n", f.Severity, f.Check, f.Subject)
			details := map[string][]string{
				"messages": {f.Message},
				"effects":  {f.Effect},
				"hints":    {f.Hint},
				"symptoms": f.Symptoms,
				"blocks":   {fmt.Sprint("blocks ", f.Blocks)},
			}
			for _, word := range words {
				for _, line := range details[word] {
					text += "  " + line + "\n"
				}
			}
		}
		if slices.Contains(words, "skipped") {
			for _, gap := range report.NotChecked {
				text += fmt.Sprintf("not checked: %s (%s)\n", gap.What, gap.Why)
			}
		}
		return text
	})
}

func read(t *testing.T, pattern string) string {
	t.Helper()
	var all []byte
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, text...)
	}
	return string(all)
}

func matches(t *testing.T, expression, path string) []string {
	t.Helper()
	var found []string
	for _, match := range regexp.MustCompile(expression).FindAllStringSubmatch(read(t, path), -1) {
		found = append(found, match[1])
	}
	if len(found) == 0 {
		t.Fatalf("%s names no checks", path)
	}
	return found
}

func checks(t *testing.T) []string { return matches(t, `Check\w+\s+= "(.+)"`, "checks*.go") }

func TestEveryCheckHasAScenario(t *testing.T) {
	scenarios := read(t, "testdata/*.txt")
	for _, check := range checks(t) {
		if !strings.Contains(scenarios, " "+check+" ") {
			t.Errorf("no scenario gives %s", check)
		}
	}
}

func TestEveryCheckIsInTheManual(t *testing.T) {
	entries, checks := matches(t, `(?m)^### (\S+)$`, "../../docs/checks*.md"), checks(t)
	for _, check := range checks {
		if !slices.Contains(entries, check) {
			t.Errorf("docs/checks.md has no entry for %s", check)
		}
	}
	for _, entry := range entries {
		if !slices.Contains(checks, entry) {
			t.Errorf("docs/checks.md describes %s, which is no check", entry)
		}
	}
}
