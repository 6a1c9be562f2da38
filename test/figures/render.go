package main

import (
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

const notMeasured = "not measured"

// table is a header, and rows that are filled from the results.
type table struct {
	header []string
	rows   []row
}

type row func(results) []string

// fillTables replaces what follows each table's marker in the page, up to the next empty line.
func fillTables(page string, all results) (string, error) {
	for name, t := range tables() {
		marker := "<!-- make bench: " + name + " -->\n"
		old := regexp.MustCompile(marker + `(\|.*\n)*`)
		if !old.MatchString(page) {
			return "", fmt.Errorf("the page has no line %q", marker)
		}
		text := marker + line(t.header) + strings.Repeat("|---", len(t.header)) + "|\n"
		for _, cells := range t.rows {
			text += line(cells(all))
		}
		page = old.ReplaceAllLiteralString(page, text)
	}
	return page, nil
}

func line(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// show formats a value, with commas between its thousands.
func (r results) show(benchmark, unit, format string) string {
	value, found := r[benchmark][unit]
	if !found {
		return "-"
	}
	return message.NewPrinter(language.English).Sprintf(format, value)
}

func verdict(met bool) string {
	if met {
		return "yes"
	}
	return "**no**"
}

// writes is the row of a procedure under writers. A judged one must have failed no write, and slowed none.
func writes(job, by, benchmark, side string, judged bool) row {
	return func(all results) []string {
		show := func(unit, format string) string { return all.show(benchmark, side+"-"+unit, format) }
		met, values := "", all[benchmark]
		switch {
		case values[side+"-writes"] == 0:
			met = notMeasured
		case judged:
			met = verdict(values[side+"-failed"]+values[side+"-over-1s"] == 0)
		}
		return []string{
			job, by, show("runs", "%.0f"), show("writes", "%.0f"), show("failed", "%.0f"), show("over-1s", "%.0f"),
			show("slowest-s", "%.2f s"), show("s", "%.0f s"), met,
		}
	}
}

// figure is one value of a benchmark, and how to print it.
type figure struct{ label, benchmark, unit, format string }

func (f figure) plain() row {
	return func(all results) []string {
		return []string{f.label, all.show(f.benchmark, f.unit, f.format), "", ""}
	}
}

func (f figure) atMost(limit float64) row {
	return f.judged("at most ", limit, func(value float64) bool { return value <= limit })
}

func (f figure) atLeast(limit float64) row {
	return f.judged("at least ", limit, func(value float64) bool { return value >= limit })
}

func (f figure) judged(bound string, limit float64, meets func(float64) bool) row {
	return func(all results) []string {
		met := notMeasured
		if value, found := all[f.benchmark][f.unit]; found {
			met = verdict(meets(value))
		}
		return []string{f.label, all.show(f.benchmark, f.unit, f.format), bound + fmt.Sprintf(f.format, limit), met}
	}
}

// timeAndMemory is the row of one command of BenchmarkBackup.
func timeAndMemory(label, command string) row {
	return func(all results) []string {
		cells := []string{label}
		for _, benchmark := range []string{"Backup/200MB", "Backup/2GB"} {
			cells = append(cells,
				all.show(benchmark, command+"-s", "%.1f s"),
				all.show(benchmark, command+"/etcdctl", "%.1fx"),
				all.show(benchmark, command+"-MB", "%.0f MB"))
		}
		return cells
	}
}
