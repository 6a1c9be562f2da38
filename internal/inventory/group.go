package inventory

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

type group struct {
	name     string
	line     int
	members  []member
	children []member
	vars     *yamlfile.Value
	// shared marks lists that a YAML anchor may also put in another group.
	shared bool
}

// member is one item of a group's list, which a range makes several names.
type member struct {
	text  string
	line  int
	names []string
}

func (p *parser) addGroup(e yamlfile.Entry, hosts, children *yamlfile.Value) *group {
	g := &group{name: e.Key, line: e.Line, shared: hosts != nil && hosts.Shared || children != nil && children.Shared}
	for _, item := range p.List(hosts, "the hosts of group "+shown(g.name)) {
		if text := p.Text(item, "a host in group "+shown(g.name)); text != "" {
			g.members = append(g.members, member{text, item.Line, p.expandRange(text, item.Line)})
		}
	}
	for _, item := range p.List(children, "the groups of group "+shown(g.name)) {
		if text := p.Text(item, "a group in group "+shown(g.name)); text != "" {
			g.children = append(g.children, member{text: text, line: item.Line})
		}
	}
	p.inv.groups[g.name] = g
	p.groupOrder = append(p.groupOrder, g)
	return g
}

// expandRange reads node[1:3] as node1, node2 and node3.
func (p *parser) expandRange(text string, line int) []string {
	prefix, rest, isRange := strings.Cut(text, "[")
	if !isRange {
		p.countMembers(1, line)
		return []string{text}
	}
	bounds, suffix, closed := strings.Cut(rest, "]")
	from, to, _ := strings.Cut(bounds, ":")
	first, firstErr := strconv.ParseUint(from, 10, 30)
	last, lastErr := strconv.ParseUint(to, 10, 30)
	if !closed || firstErr != nil || lastErr != nil || first > last || !isName(prefix+from+suffix) {
		p.Problemf(line, "a range is written like node[1:3], with the lower number first")
		return nil
	}
	if p.countMembers(int(last-first)+1, line); p.OverLimit {
		return nil
	}
	var names []string
	for n := first; n <= last; n++ {
		// KubeKey reads node[01:03] as node1 to node3. People mean node01 too.
		name := fmt.Sprintf("%s%d%s", prefix, n, suffix)
		if _, known := p.hostIndex[name]; !known {
			name = fmt.Sprintf("%s%0*d%s", prefix, len(from), n, suffix)
		}
		names = append(names, name)
	}
	return names
}

func (p *parser) countMembers(n, line int) {
	if p.members += n; p.members > MaxMembers {
		p.Exceed(line, MaxMembers, "names in groups, with ranges expanded")
	}
}

// checkGroups is stricter than KubeKey v4, which drops an unknown name. Here a
// typing mistake would ask for a member to be removed.
func (p *parser) checkGroups() {
	checked := map[*group]bool{}
	for _, g := range p.groupOrder {
		for _, m := range g.members {
			for _, name := range m.names {
				if _, known := p.hostIndex[name]; !known {
					p.Problemf(m.line, "the group %s lists the host %s, which is not in spec.hosts", shown(g.name), shown(name))
					break
				}
			}
		}
		p.checkChildren(g, nil, checked)
	}
}

func (p *parser) checkChildren(g *group, path []string, checked map[*group]bool) {
	if len(path) > MaxDepth {
		p.Exceed(g.line, MaxDepth, "levels of nested groups")
	}
	if checked[g] || p.OverLimit {
		return
	}
	checked[g] = true
	path = append(path, shown(g.name))
	for _, m := range g.children {
		child := p.inv.groups[m.text]
		if child == nil {
			p.Problemf(m.line, "the group %s lists the group %s, which is not in spec.groups", shown(g.name), shown(m.text))
		} else if start := slices.Index(path, m.text); start >= 0 {
			p.Problemf(m.line, "groups contain each other: %s -> %s", strings.Join(path[start:], " -> "), m.text)
		} else {
			p.checkChildren(child, path, checked)
		}
	}
}

// resolve lists the hosts of groups in KubeKey's order: nested groups first.
func (inv *Inventory) resolve(groups ...string) []string {
	var hosts []string
	listed, visited := map[string]bool{}, map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		g := inv.groups[name]
		if g == nil || visited[name] {
			return
		}
		visited[name] = true
		for _, child := range g.children {
			visit(child.text)
		}
		for _, m := range g.members {
			for _, host := range m.names {
				if !listed[host] {
					listed[host] = true
					hosts = append(hosts, host)
				}
			}
		}
	}
	for _, name := range groups {
		visit(name)
	}
	return hosts
}
