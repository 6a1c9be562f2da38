package health

import (
	"fmt"
	"slices"
	"strings"
)

// plural writes "1 voter" or "3 voters".
func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func list(names []string) string { return strings.Join(names, ", ") }

// grouped collects names under keys, and remembers the order in which the keys came.
type grouped struct {
	keys  []string
	names map[string][]string
}

func (g *grouped) add(key, name string) {
	if g.names == nil {
		g.names = map[string][]string{}
	}
	if g.names[key] == nil {
		g.keys = append(g.keys, key)
	}
	if !slices.Contains(g.names[key], name) {
		g.names[key] = append(g.names[key], name)
	}
}

// String writes "a (cp1, cp2); b (cp3)".
func (g *grouped) String() string {
	var parts []string
	for _, key := range g.keys {
		parts = append(parts, fmt.Sprintf("%s (%s)", key, list(g.names[key])))
	}
	return strings.Join(parts, "; ")
}
