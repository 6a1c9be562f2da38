package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// results holds each benchmark's values by their units.
type results map[string]map[string]float64

// resultLine has a benchmark's name, perhaps the number of processors, its one iteration, and then its values.
var resultLine = regexp.MustCompile(`(?m)^Benchmark(\S+?)(?:-\d+)?[ \t]+1((?:[ \t]+-?[\d.]+ \S+)+)[ \t]*$`)

// parse lets a later result replace an earlier one whole.
func parse(output string) results {
	all := results{}
	for _, match := range resultLine.FindAllStringSubmatch(output, -1) {
		values := map[string]float64{}
		for pair := range slices.Chunk(strings.Fields(match[2]), 2) {
			values[pair[1]], _ = strconv.ParseFloat(pair[0], 64) // The pattern admits only numbers.
		}
		all[match[1]] = values
	}
	return all
}

// String is in the format of go test, which benchstat reads too.
func (r results) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(r)) {
		fmt.Fprintf(&text, "Benchmark%s 1", name)
		for _, unit := range slices.Sorted(maps.Keys(r[name])) {
			fmt.Fprintf(&text, " %s %s", strconv.FormatFloat(r[name][unit], 'f', -1, 64), unit)
		}
		text.WriteString("\n")
	}
	return text.String()
}
