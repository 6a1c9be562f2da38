package inventory

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

// value is a YAML node with aliases and merge keys expanded. A scalar keeps
// its text as typed, so that the password 012345 is not read as a number.
// Null is nil, and the methods accept it.
type value struct {
	kind yaml.Kind
	line int
	text string
	// mangled marks a scalar whose start YAML took for a tag or an anchor.
	mangled bool
	// shared marks a value that has an anchor, or lies within one.
	shared bool

	items   []*value
	entries []entry
	index   map[string]int
}

type entry struct {
	key   string
	line  int
	value *value
}

func (v *value) entry(key string) entry {
	if v != nil {
		if i, ok := v.index[key]; ok {
			return v.entries[i]
		}
	}
	return entry{}
}

func (v *value) get(key string) *value { return v.entry(key).value }

func (v *value) all() []entry {
	if v == nil {
		return nil
	}
	return v.entries
}

func (v *value) add(e entry) {
	v.index[e.key] = len(v.entries)
	v.entries = append(v.entries, e)
}

func (p *parser) expand(n *yaml.Node, shared bool, depth int) *value {
	// Long text counts as several values, so that aliases cannot multiply it.
	if p.values += 1 + len(n.Value)/64; p.values > MaxValues {
		p.exceed(n.Line, MaxValues, "values, with aliases expanded")
	} else if depth > MaxDepth {
		p.exceed(n.Line, MaxDepth, "levels of nesting; does an alias contain itself?")
	}
	if p.overLimit {
		return nil
	}
	v := &value{kind: n.Kind, line: n.Line, shared: shared || n.Anchor != ""}
	switch n.Kind {
	case yaml.AliasNode:
		return p.expand(n.Alias, true, depth+1)
	case yaml.MappingNode:
		p.expandMapping(v, n, depth)
	case yaml.SequenceNode:
		for _, item := range n.Content {
			if expanded := p.expand(item, v.shared, depth+1); expanded != nil {
				v.items = append(v.items, expanded)
			}
		}
	default:
		tag := n.ShortTag()
		v.text = n.Value
		v.mangled = n.Style&yaml.TaggedStyle != 0 && tag != "!!str" && tag != "!!int" && tag != "!!null" ||
			n.Anchor != "" && n.Value == "" && n.Style == 0
		if tag == "!!null" && !v.mangled {
			return nil
		}
	}
	return v
}

func (p *parser) expandMapping(v *value, n *yaml.Node, depth int) {
	v.index = map[string]int{}
	var merged []*value
	for i := 0; i+1 < len(n.Content); i += 2 {
		keyNode := n.Content[i]
		key, child := p.expand(keyNode, false, depth+1), p.expand(n.Content[i+1], v.shared, depth+1)
		switch {
		case key == nil || key.kind != yaml.ScalarNode:
			// An unquoted {{ template }} has such a key. It is reported only if used.
			v.mangled = true
		case keyNode.Style == 0 && strings.Contains(key.text, noBreakSpace):
			// It would pass as an unknown key, and the setting would be lost.
			p.problem(keyNode.Line, noBreakSpaceProblem)
		case keyNode.ShortTag() != "!!merge":
			if first := v.entry(key.text); first.line != 0 {
				p.problem(keyNode.Line, "the key %s is already set at line %d", shown(key.text), first.line)
			} else {
				v.add(entry{key.text, keyNode.Line, child})
			}
		case child != nil && child.kind == yaml.SequenceNode:
			merged = append(merged, child.items...)
		case child != nil:
			merged = append(merged, child)
		}
	}
	// A mapping's own keys win, then those of earlier sources.
	for _, source := range merged {
		for _, e := range p.mapping(source, "what << merges").all() {
			if _, set := v.index[e.key]; !set {
				v.add(e)
			}
		}
	}
}

func (p *parser) mapping(v *value, what string) *value {
	if v != nil && (v.kind != yaml.MappingNode || v.mangled) {
		p.problem(v.line, "%s must be a mapping of names to values", what)
		return nil
	}
	return v
}

func (p *parser) list(v *value, what string) []*value {
	if v == nil {
		return nil
	}
	if v.kind != yaml.SequenceNode {
		p.problem(v.line, "%s must be a list", what)
	}
	return v.items
}

// verbatim returns a scalar as typed.
func (p *parser) verbatim(v *value, what string) string {
	switch {
	case v == nil:
	case v.kind != yaml.ScalarNode:
		p.problem(v.line, "%s must be a single value; put quotes around one that starts with [ or {", what)
	case v.mangled:
		p.problem(v.line, "%s starts with ! or &, which YAML does not read as text; put quotes around it", what)
	default:
		return v.text
	}
	return ""
}

func (p *parser) text(v *value, what string) string { return strings.TrimSpace(p.verbatim(v, what)) }

// flatten adds v to the inventory's Vars.
func (p *parser) flatten(key string, v *value) {
	const maxKeyBytes = 512
	if v == nil || p.overLimit {
		return
	}
	if len(key) > maxKeyBytes {
		p.exceed(v.line, maxKeyBytes, "bytes in a variable's dotted name")
		return
	}
	for _, e := range v.entries {
		p.flatten(key+"."+e.key, e.value)
	}
	var texts []string
	for i, item := range v.items {
		if item.kind == yaml.ScalarNode {
			texts = append(texts, item.text)
		} else {
			p.flatten(key+"."+strconv.Itoa(i), item)
		}
	}
	if v.kind == yaml.ScalarNode {
		p.inv.Vars[key] = ssh.NewSecret(v.text)
	} else if len(texts) > 0 {
		p.inv.Vars[key] = ssh.NewSecret(strings.Join(texts, ","))
	}
}

func (p *parser) readVars(vars *value) {
	for _, e := range vars.all() {
		if e.key != "connector" {
			p.flatten(e.key, e.value)
		}
	}
}
