package main

import (
	"os"
	"strings"
	"testing"
)

func read(t *testing.T, file string) string {
	content, err := os.ReadFile("../" + file)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestThePageHasWhatWasMeasured(t *testing.T) {
	page := read(t, pageFile)
	filled, err := fillTables(page, parse(read(t, resultsFile)))
	if err != nil || filled != page {
		t.Errorf("a table was edited, or is out of date; run make bench RUN=None: %v", err)
	}
}

func TestVerdictsFollowTheLatestResult(t *testing.T) {
	const earlier = "BenchmarkUpgrade/all 1 1.3 x-usual 12000 ours-writes 0 ours-failed\n"
	for output, want := range map[string][]string{
		"FAIL\n": {"| 1.30x | at most 1.25x | **no** |", "| 12,000 | 0 | - | - | - | yes |"},
		"BenchmarkUpgrade/all-2   \t       1\t 9 ours-writes\t 1.000 ours-over-1s\t 1.250 x-usual\n": {
			"| 1.25x | at most 1.25x | yes |", "| 9 | - | 1 | - | - | **no** |",
		},
		"BenchmarkUpgrade/all-2 1 3 other\n": {"| - | at most 1.25x | not measured |"},
	} {
		page, err := fillTables(read(t, pageFile), parse(parse(earlier+output).String()))
		for _, cells := range want {
			if err != nil || !strings.Contains(page, cells) {
				t.Errorf("after %q, the page lacks %q: %v", output, cells, err)
			}
		}
	}
}
