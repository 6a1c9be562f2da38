package yamlfile

import (
	"regexp"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Value is a YAML node with aliases and merge keys expanded. A scalar keeps its text as typed, so that 0755 and 1.10
// are not read as numbers. Null is nil, and the methods accept it.
type Value struct {
	Kind yaml.Kind
	Line int
	Text string
	// Quoted is set for a scalar in single or double quotes.
	Quoted bool
	// Null is set only under [Reader.KeepNulls].
	Null bool
	// Template is the text of an unquoted {{ template }}, which YAML takes for a mapping.
	Template string
	// Shared marks a value that has an anchor, or lies within one.
	Shared bool

	Items   []*Value
	Entries []Entry

	index map[string]int
	// mangled marks a scalar whose start YAML took for a tag or an anchor, or a mapping with a non-scalar key.
	mangled bool
}

// Entry is one key of a mapping. Line is the key's.
type Entry struct {
	Key   string
	Line  int
	Value *Value
}

// Entry returns the zero Entry if there is no such key.
func (v *Value) Entry(key string) Entry {
	if v != nil {
		if i, ok := v.index[key]; ok {
			return v.Entries[i]
		}
	}
	return Entry{}
}

// Get returns a key's value.
func (v *Value) Get(key string) *Value { return v.Entry(key).Value }

// All returns a mapping's entries in the file's order.
func (v *Value) All() []Entry {
	if v == nil {
		return nil
	}
	return v.Entries
}

func (v *Value) add(e Entry) {
	v.index[e.Key] = len(v.Entries)
	v.Entries = append(v.Entries, e)
}

// Expand returns the value of a root that [Reader.Documents] gave.
func (r *Reader) Expand(root *yaml.Node) *Value { return r.expand(root, false, 0) }

func (r *Reader) expand(n *yaml.Node, shared bool, depth int) *Value {
	// Long text counts as several values, so that aliases cannot multiply it.
	r.values += 1 + len(n.Value)/64
	if r.values > MaxValues {
		r.Exceed(n.Line, MaxValues, "values, with aliases expanded")
	} else if depth > MaxDepth {
		r.Exceed(n.Line, MaxDepth, "levels of nesting; does an alias contain itself?")
	}
	if r.OverLimit {
		return nil
	}
	v := &Value{Kind: n.Kind, Line: n.Line, Shared: shared || n.Anchor != ""}
	switch n.Kind {
	case yaml.AliasNode:
		return r.expand(n.Alias, true, depth+1)
	case yaml.MappingNode:
		r.expandMapping(v, n, depth)
	case yaml.SequenceNode:
		for _, item := range n.Content {
			expanded := r.expand(item, v.Shared, depth+1)
			if expanded != nil {
				v.Items = append(v.Items, expanded)
			}
		}
	default:
		tag := n.ShortTag()
		unknownTag := n.Style&yaml.TaggedStyle != 0 && tag != "!!str" && tag != "!!int" && tag != "!!null"
		onlyAnchor := n.Anchor != "" && n.Value == "" && n.Style == 0
		v.Text = n.Value
		v.Quoted = n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
		v.mangled = unknownTag || onlyAnchor || r.bareTags[position{n.Line, n.Column}]
		v.Null = tag == "!!null" && !v.mangled
		if v.Null && !r.KeepNulls {
			return nil
		}
	}
	return v
}

func (r *Reader) expandMapping(v *Value, n *yaml.Node, depth int) {
	v.index = map[string]int{}
	var merged []*Value
	for i := 0; i+1 < len(n.Content); i += 2 {
		keyNode := n.Content[i]
		key := r.expand(keyNode, false, depth+1)
		child := r.expand(n.Content[i+1], v.Shared, depth+1)
		switch {
		case key == nil || key.Kind != yaml.ScalarNode:
			// An unquoted {{ template }} has such a key. It is reported only if used.
			v.mangled = true
			if len(key.All()) == 1 {
				v.Template = "{{" + key.Entries[0].Key + "}}"
			}
		case keyNode.Style == 0 && strings.Contains(key.Text, noBreakSpace):
			// It would pass as an unknown key, and the setting would be lost.
			r.Problemf(keyNode.Line, noBreakSpaceProblem)
		case keyNode.ShortTag() != "!!merge":
			r.addOnce(v, Entry{key.Text, keyNode.Line, child})
		case child != nil && child.Kind == yaml.SequenceNode:
			merged = append(merged, child.Items...)
		case child != nil:
			merged = append(merged, child)
		}
	}
	// A mapping's own keys win, then those of earlier sources.
	for _, source := range merged {
		for _, e := range r.Mapping(source, "what << merges").All() {
			if _, ok := v.index[e.Key]; !ok {
				v.add(e)
			}
		}
	}
}

func (r *Reader) addOnce(v *Value, e Entry) {
	first := v.Entry(e.Key)
	if first.Line != 0 {
		r.Problemf(e.Line, "the key %s is already set at line %d", ShownKey(e.Key), first.Line)
		return
	}
	v.add(e)
}

// plainKey is compiled on demand, since that takes a millisecond and every command would pay for it.
var plainKey = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w.][\w.-]{0,252}$`) })

// ShownKey returns a key for a message, unless it looks like something else.
func ShownKey(key string) string {
	if plainKey().MatchString(key) {
		return key
	}
	return "(not a valid name)"
}

// Mapping returns v, or nil if it is not a mapping. The problem calls it what.
func (r *Reader) Mapping(v *Value, what string) *Value {
	if v != nil && (v.Kind != yaml.MappingNode || v.mangled) {
		r.Problemf(v.Line, "%s must be a mapping of names to values", what)
		return nil
	}
	return v
}

// List returns the items of a list.
func (r *Reader) List(v *Value, what string) []*Value {
	if v == nil {
		return nil
	}
	if v.Kind != yaml.SequenceNode {
		r.Problemf(v.Line, "%s must be a list", what)
	}
	return v.Items
}

// Verbatim returns a scalar as typed.
func (r *Reader) Verbatim(v *Value, what string) string {
	switch {
	case v == nil:
	case v.Kind != yaml.ScalarNode:
		r.Problemf(v.Line, "%s must be a single value; put quotes around one that starts with [ or {", what)
	case v.mangled:
		r.Problemf(v.Line, "%s starts with ! or &, which YAML does not read as text; put quotes around it", what)
	default:
		return v.Text
	}
	return ""
}

// Text returns a scalar without the white space around it.
func (r *Reader) Text(v *Value, what string) string { return strings.TrimSpace(r.Verbatim(v, what)) }
