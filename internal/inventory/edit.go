package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Edit is one change for a person to make. Line counts in the unchanged file.
type Edit struct {
	Path        string
	Line        int
	Instruction string
}

func (e Edit) String() string { return position(e.Path, e.Line) + ": " + e.Instruction }

// Edits describes what makes role hold exactly hosts, and is empty if it does or if there is no file.
// It leaves nested groups as they are, since other roles may use them.
// The roles in alsoEdited are being given the same hosts, so they may stay nested in this one.
func (inv *Inventory) Edits(role Role, hosts []string, alsoEdited ...Role) []Edit {
	if inv.Format == Discovered {
		return nil
	}
	e := editor{inv: inv, names: inv.Format.groupNames(role), wanted: sets.New(hosts...), covered: sets.New[string]()}
	for _, other := range alsoEdited {
		e.alsoEdited = append(e.alsoEdited, inv.Format.groupNames(other)...)
	}
	var first *group
	for _, name := range e.names {
		g := inv.groups[name]
		if g != nil {
			first = cmp.Or(first, g)
			e.removeUnwanted(g)
		}
	}
	e.addMissing(first, hosts)
	slices.SortStableFunc(e.edits, func(a, b Edit) int { return cmp.Compare(a.Line, b.Line) })
	return e.edits
}

// editor collects the edits for one role.
type editor struct {
	inv *Inventory
	// names and alsoEdited are names of groups.
	names, alsoEdited []string
	wanted            sets.Set[string]
	// covered holds the hosts that the edits so far leave in the role.
	covered sets.Set[string]
	edits   []Edit
}

func (e *editor) add(line int, format string, args ...any) {
	e.edits = append(e.edits, Edit{e.inv.Path, line, fmt.Sprintf(format, args...)})
}

// keep returns the wanted ones among hosts, and counts them as covered.
func (e *editor) keep(hosts []string) (kept []string) {
	for _, name := range hosts {
		if e.wanted.Has(name) {
			e.covered.Insert(name)
			kept = append(kept, name)
		}
	}
	return kept
}

func (e *editor) removeUnwanted(g *group) {
	all := e.inv.resolve(g.name)
	if g.shared && !e.wanted.HasAll(all...) {
		e.add(g.line, "give the group %s a list of its own, apart from any YAML anchor or alias: [%s]",
			g.name, strings.Join(e.keep(all), ", "))
		return
	}
	for _, child := range g.children {
		nested := e.inv.resolve(child.text)
		switch {
		case slices.Contains(e.names, child.text):
			// It is an older name of this role, and gets its own edits.
		case slices.Contains(e.alsoEdited, child.text):
			e.keep(e.wanted.UnsortedList())
		case e.wanted.HasAll(nested...):
			e.keep(nested)
		default:
			e.add(child.line, "delete the nested group %s from the group %s", shown(child.text), g.name)
		}
	}
	for _, m := range g.members {
		kept := e.keep(m.names)
		if len(kept) == 0 {
			e.add(m.line, "delete %s from the group %s", m.text, g.name)
		} else if len(kept) < len(m.names) {
			e.add(m.line, "replace %s with %s in the group %s", m.text, strings.Join(kept, ", "), g.name)
		}
	}
}

// addMissing adds hosts to g, which is nil if the file has no group for the role.
func (e *editor) addMissing(g *group, hosts []string) {
	var missing []string
	for _, name := range hosts {
		if e.covered.Has(name) {
			continue
		}
		e.covered.Insert(name)
		missing = append(missing, name)
		// Ansible defines a host wherever a group lists it.
		h, known := e.inv.Host(name)
		if (!known || h.Unlisted) && e.inv.Format != Ansible {
			e.add(0, "define the host %s in spec.hosts", name)
		}
	}
	list := strings.Join(missing, ", ")
	switch {
	case len(missing) == 0:
	case g == nil:
		e.add(e.inv.groupsLine, "add the group %s with the hosts %s", e.names[0], list)
	case g.shared:
		e.add(g.line, "add %s to the hosts of the group %s, in a list of its own apart from any YAML anchor or alias",
			list, g.name)
	default:
		e.add(g.line, "add %s to the hosts of the group %s", list, g.name)
	}
}
