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
	// vars are those of KubeKey v4.
	vars *yamlfile.Value
	// shared marks lists that a YAML anchor may also put in another group.
	shared bool
}

// member is one item of a group's list. A range has several names.
type member struct {
	text  string
	line  int
	names []string
}

// group returns the group of that name, which it creates if need be.
func (p *parser) group(name string, line int) *group {
	if p.inv.groups[name] == nil {
		p.inv.groups[name] = &group{name: name, line: line}
		p.groupOrder = append(p.groupOrder, p.inv.groups[name])
	}
	return p.inv.groups[name]
}

func isShared(list *yamlfile.Value) bool { return list != nil && list.Shared }

func (p *parser) addKubeKeyGroup(e yamlfile.Entry, hosts, children *yamlfile.Value) *group {
	g := p.group(e.Key, e.Line)
	g.shared = isShared(hosts) || isShared(children)
	for _, item := range p.List(hosts, "the hosts of group "+shown(g.name)) {
		text := p.Text(item, "a host in group "+shown(g.name))
		if text != "" {
			g.members = append(g.members, member{text, item.Line, p.expandKubeKeyRange(text, item.Line)})
		}
	}
	for _, item := range p.List(children, "the groups of group "+shown(g.name)) {
		text := p.Text(item, "a group in group "+shown(g.name))
		if text != "" {
			g.children = append(g.children, member{text: text, line: item.Line})
		}
	}
	return g
}

const rangeSyntax = "a range is written like node[1:3], with the lower number first"

// expandKubeKeyRange reads node[1:3] as node1, node2 and node3.
func (p *parser) expandKubeKeyRange(text string, line int) []string {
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
		p.Problemf(line, rangeSyntax)
		return nil
	}
	if !p.countMembers(int(last-first)+1, line) {
		return nil
	}
	var names []string
	for n := first; n <= last; n++ {
		// KubeKey reads node[01:03] as node1 to node3. People also mean node01 to node03.
		name := fmt.Sprintf("%s%d%s", prefix, n, suffix)
		if !p.hasHost(name) {
			name = fmt.Sprintf("%s%0*d%s", prefix, len(from), n, suffix)
		}
		names = append(names, name)
	}
	return names
}

// countMembers reports whether the file is still within its limits.
func (p *parser) countMembers(n, line int) bool {
	p.memberCount += n
	if p.memberCount > maxMembers {
		p.Exceed(line, maxMembers, "names in groups, with ranges expanded")
	}
	return !p.OverLimit
}

// resolveRoles checks the groups, and lists the hosts of each role. It is stricter than KubeKey v4,
// which drops an unknown name. Here a typing mistake would ask for a member to be removed.
func (p *parser) resolveRoles() {
	checked := map[*group]bool{}
	for _, g := range p.groupOrder {
		for _, m := range g.members {
			i := slices.IndexFunc(m.names, func(name string) bool { return !p.hasHost(name) })
			if i >= 0 {
				p.Problemf(m.line, "the group %s lists the host %s, which is not in spec.hosts",
					shown(g.name), shown(m.names[i]))
			}
		}
		p.checkChildren(g, nil, checked)
	}
	for _, role := range []Role{ControlPlane, Workers, Etcd} {
		*p.inv.members(role) = p.inv.resolve(p.inv.Format.groupNames(role)...)
	}
}

func (p *parser) checkChildren(g *group, path []string, checked map[*group]bool) {
	if len(path) > yamlfile.MaxDepth {
		p.Exceed(g.line, yamlfile.MaxDepth, "levels of nested groups")
	}
	if checked[g] || p.OverLimit {
		return
	}
	checked[g] = true
	path = append(path, shown(g.name))
	for _, m := range g.children {
		child := p.inv.groups[m.text]
		cycleStart := slices.Index(path, m.text)
		switch {
		case child == nil:
			p.Problemf(m.line, "the group %s lists the group %s, which is not defined", shown(g.name), shown(m.text))
		case cycleStart >= 0:
			p.Problemf(m.line, "groups contain each other: %s -> %s", strings.Join(path[cycleStart:], " -> "), m.text)
		default:
			p.checkChildren(child, path, checked)
		}
	}
}

// resolve lists the hosts of groups in KubeKey's order: nested groups first.
func (inv *Inventory) resolve(groups ...string) []string {
	var hosts []string
	listed := map[string]bool{}
	visited := map[string]bool{}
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
		for _, host := range g.directHosts() {
			if !listed[host] {
				listed[host] = true
				hosts = append(hosts, host)
			}
		}
	}
	for _, name := range groups {
		visit(name)
	}
	return hosts
}

func (g *group) directHosts() []string {
	var names []string
	for _, m := range g.members {
		names = append(names, m.names...)
	}
	return names
}
