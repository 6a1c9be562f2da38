package inventory

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

// ansibleReader reads an Ansible inventory, whichever syntax it is in.
type ansibleReader struct {
	*parser
	// groupVars and hostVars are those of the inventory file. A later definition overrides an earlier one.
	groupVars, hostVars map[string][]variables
	// listedVars, if set, are each host's variables as ansible-inventory gave them, and replace all others.
	listedVars map[string]variables
	// needsListing names a file that only Ansible can read.
	needsListing string
}

func (p *parser) newAnsibleReader() *ansibleReader {
	p.inv.Format = Ansible
	p.group("all", 0)
	return &ansibleReader{parser: p, groupVars: map[string][]variables{}, hostVars: map[string][]variables{}}
}

// hostAndPort matches a host pattern that ends in a port, which a range's colon is not.
var hostAndPort = regexp.MustCompile(`^(.+):(\d+)$`)

// addHosts adds the hosts that a pattern such as cp[1:3]:2222 stands for.
func (a *ansibleReader) addHosts(g *group, pattern string, line int, vars variables) {
	layers := []variables{vars}
	match := hostAndPort.FindStringSubmatch(pattern)
	if match != nil {
		pattern = match[1]
		layers = []variables{{"ansible_port": scalar(match[2], line)}, vars}
	}
	m := member{text: pattern, line: line}
	for _, name := range a.expandRanges(pattern, line) {
		if a.hasHost(name) || a.addHost(name, line) {
			m.names = append(m.names, name)
			a.hostVars[name] = append(a.hostVars[name], layers...)
		}
	}
	g.members = append(g.members, m)
}

var ansibleRange = regexp.MustCompile(`^([^\[]*)\[(\d{0,9}|[a-zA-Z]):(\d{1,9}|[a-zA-Z])(?::([1-9]\d{0,8}))?\](.*)$`)

// expandRanges reads [1:3], [01:03], [a:c] and [1:9:2], of which a name may hold several.
func (a *ansibleReader) expandRanges(pattern string, line int) []string {
	if !strings.Contains(pattern, "[") {
		a.countMembers(1, line)
		return []string{pattern}
	}
	match := ansibleRange.FindStringSubmatch(pattern)
	if match == nil || len(pattern) > 253 {
		a.Problemf(line, rangeSyntax)
		return nil
	}
	prefix, from, to, suffix := match[1], cmp.Or(match[2], "0"), match[3], match[5]
	step, _ := strconv.Atoi(cmp.Or(match[4], "1"))
	first, firstErr := strconv.Atoi(from)
	last, lastErr := strconv.Atoi(to)
	format := fmt.Sprintf("%%0%dd", len(from))
	if firstErr != nil {
		first, last, format = int(from[0]), int(to[0]), "%c"
	}
	if first > last || (firstErr == nil) != (lastErr == nil) {
		a.Problemf(line, rangeSyntax)
		return nil
	}
	var names []string
	for n := first; n <= last && !a.OverLimit && !a.More; n += step {
		expanded := a.expandRanges(prefix+fmt.Sprintf(format, n)+suffix, line)
		if expanded == nil {
			return nil
		}
		names = append(names, expanded...)
	}
	return names
}

func (p *parser) readAnsibleYAML(document *yaml.Node) bool {
	a := p.newAnsibleReader()
	adaptToAnsible(document, func(key *yaml.Node) {
		p.warnf(key.Line, "the key %s is ignored, because it is set again further down", shown(key.Value))
	})
	for _, e := range p.Expand(document).All() {
		a.readYAMLGroup(e)
	}
	return a.finish()
}

func (a *ansibleReader) readYAMLGroup(e yamlfile.Entry) {
	g := a.group(e.Key, e.Line)
	what := " of group " + shown(e.Key)
	body := a.Mapping(e.Value, "the content"+what)
	keys := keySet{known: []string{"hosts", "children", "vars"}, synonyms: map[string]string{"groups": "children"}}
	for _, key := range body.All() {
		advice := keys.advice(key.Key)
		if advice != "" {
			// To skip a misspelled list would silently shrink the group.
			a.Problemf(key.Line, "the group %s has the key %s; %s", shown(e.Key), key.Key, advice)
		} else if !slices.Contains(keys.known, key.Key) {
			a.warnf(key.Line, "the key %s%s is ignored; it is not hosts, children or vars", shown(key.Key), what)
		}
	}
	if body.Get("hosts") != nil {
		g.line = e.Line
	}
	g.shared = g.shared || isShared(body.Get("hosts")) || isShared(body.Get("children"))
	a.groupVars[g.name] = append(a.groupVars[g.name], a.variablesOf(a.Mapping(body.Get("vars"), "the vars"+what), ""))
	for _, h := range a.names(body.Get("hosts"), "the hosts"+what) {
		a.addHosts(g, h.Key, h.Line, a.variablesOf(a.Mapping(h.Value, "the host "+shown(h.Key)), ""))
	}
	for _, child := range a.names(body.Get("children"), "the children"+what) {
		g.children = append(g.children, member{text: child.Key, line: child.Line})
		a.readYAMLGroup(child)
	}
}

// names reads a mapping of hosts or groups. Ansible also accepts a single name.
func (a *ansibleReader) names(v *yamlfile.Value, what string) []yamlfile.Entry {
	if v != nil && v.Kind == yaml.ScalarNode {
		return []yamlfile.Entry{{Key: v.Text, Line: v.Line}}
	}
	return a.Mapping(v, what).All()
}

// adaptToAnsible makes a document read as Ansible reads it: of repeated keys the last one counts,
// and the tags !vault and !unsafe mark text.
func adaptToAnsible(n *yaml.Node, dropped func(key *yaml.Node)) {
	if n.Tag == "!vault" || n.Tag == "!unsafe" {
		n.Tag = "!!str"
	}
	for _, child := range n.Content {
		adaptToAnsible(child, dropped)
	}
	if n.Kind != yaml.MappingNode {
		return
	}
	last := map[string]*yaml.Node{}
	for pair := range slices.Chunk(n.Content, 2) {
		last[pair[0].Value] = pair[0]
	}
	var kept []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		if last[pair[0].Value] == pair[0] || pair[0].Value == "<<" {
			kept = append(kept, pair...)
		} else {
			dropped(pair[0])
		}
	}
	n.Content = kept
}

// finish works out the roles, and then how to log in to each host.
func (a *ansibleReader) finish() bool {
	a.resolveRoles()
	if len(a.Problems) > 0 {
		return false
	}
	scopes := a.scopes()
	if a.needsListing != "" {
		listing := a.list(a.needsListing)
		if listing == nil {
			return false
		}
		a.listedVars = listing.variables()
		scopes = a.scopes()
	}
	if len(a.Problems) > 0 {
		return false
	}
	a.renderTemplates(scopes)
	a.readHosts(scopes)
	return true
}
