package upgrade

import (
	_ "embed" // For the table.
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

//go:embed removals.txt
var removalsTable string

// The releases of Kubernetes whose changes are in the tables of this package.
const (
	firstKnown = "1.33"
	lastKnown  = "1.37"
)

func tablesCover(kubernetes string) bool { return minorsBehind(kubernetes, lastKnown) >= 0 }

// removal is one name in the table.
type removal struct {
	release, kind, name string
}

// removalsUpTo returns what the releases of one program up to the given one have removed.
func removalsUpTo(target string) []removal {
	var removals []removal
	for line := range strings.Lines(removalsTable) {
		words := strings.Fields(line)
		if len(words) < 3 || words[0] == "#" {
			continue
		}
		if parse(words[0]).Major() != parse(target).Major() || minorsBehind(words[0], target) < 0 {
			continue
		}
		for _, name := range words[2:] {
			removals = append(removals, removal{words[0], words[1], name})
		}
	}
	return removals
}

// objections says what the command uses of the removal. It shows the value of no flag.
func (r removal) objections(c Command) []string {
	var found []string
	switch r.kind {
	case "gate":
		if _, set := c.FeatureGates[r.name]; set {
			found = append(found, fmt.Sprintf("the feature gate %s, which %s removes", r.name, r.release))
		}
	case "locked":
		name, locked, _ := strings.Cut(r.name, "=")
		if value, set := c.FeatureGates[name]; set && strconv.FormatBool(value) != locked {
			found = append(found,
				fmt.Sprintf("the feature gate %s=%t, which %s locks to %s", name, value, r.release, locked))
		}
	case c.Component:
		for _, flag := range slices.Sorted(maps.Keys(c.Flags)) {
			if matches, _ := path.Match(r.name, strings.ReplaceAll(flag, "_", "-")); matches {
				found = append(found, fmt.Sprintf("--%s, which %s removes", flag, r.release))
			}
		}
	}
	return found
}

// ParseFeatureGates reads the value of --feature-gates. A name may have a prefix for its component, such as "kube:".
func ParseFeatureGates(list string) map[string]bool {
	gates := map[string]bool{}
	for item := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(item, "=")
		if value, err := strconv.ParseBool(strings.TrimSpace(text)); err == nil {
			gates[strings.TrimSpace(name[strings.IndexByte(name, ':')+1:])] = value
		}
	}
	return gates
}
