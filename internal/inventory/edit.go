package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Edit is one change for a person to make. Line counts in the unchanged file.
type Edit struct {
	Path        string
	Line        int
	Instruction string
}

func (e Edit) String() string { return position(e.Path, e.Line) + ": " + e.Instruction }

// Edits describes what makes role hold exactly hosts, and is empty if it does.
// It leaves nested groups as they are, since other roles may use them.
func (inv *Inventory) Edits(role Role, hosts []string) []Edit {
	names := inv.roles[role]
	wanted := setOf(hosts)
	var edits []Edit
	edit := func(line int, format string, args ...any) {
		edits = append(edits, Edit{inv.Path, line, fmt.Sprintf(format, args...)})
	}

	// covered holds the hosts that the edits so far leave in the role.
	covered := map[string]bool{}
	keep := func(from []string) (kept []string) {
		for _, name := range from {
			if wanted[name] {
				covered[name] = true
				kept = append(kept, name)
			}
		}
		return kept
	}
	unwanted := func(name string) bool { return !wanted[name] }

	var first *group
	for _, name := range names {
		g := inv.groups[name]
		if g == nil {
			continue
		}
		first = cmp.Or(first, g)
		if all := inv.resolve(name); g.shared && slices.ContainsFunc(all, unwanted) {
			edit(g.line, "give the group %s a list of its own, apart from any YAML anchor or alias: [%s]", name, strings.Join(keep(all), ", "))
			continue
		}
		for _, child := range g.children {
			if nested := inv.resolve(child.text); slices.ContainsFunc(nested, unwanted) {
				edit(child.line, "delete the nested group %s from the group %s", child.text, name)
			} else {
				keep(nested)
			}
		}
		for _, m := range g.members {
			if kept := keep(m.names); len(kept) == 0 {
				edit(m.line, "delete %s from the group %s", m.text, name)
			} else if len(kept) < len(m.names) {
				edit(m.line, "replace %s with %s in the group %s", m.text, strings.Join(kept, ", "), name)
			}
		}
	}

	var missing []string
	for _, name := range hosts {
		if !covered[name] {
			missing = append(missing, keep([]string{name})...)
			if _, defined := inv.Host(name); !defined {
				edit(0, "define the host %s in spec.hosts", name)
			}
		}
	}
	switch list := strings.Join(missing, ", "); {
	case len(missing) == 0:
	case first == nil:
		edit(inv.groupsLine, "add the group %s with the hosts %s", names[0], list)
	case first.shared:
		edit(first.line, "add %s to the hosts of the group %s, in a list of its own apart from any YAML anchor or alias", list, first.name)
	default:
		edit(first.line, "add %s to the hosts of the group %s", list, first.name)
	}
	slices.SortStableFunc(edits, func(a, b Edit) int { return cmp.Compare(a.Line, b.Line) })
	return edits
}
