package handover

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

// section is one mapping of a policy. Its methods read a key, and return the zero value if it is absent or wrong.
type section struct {
	reader *yamlfile.Reader
	// path is the mapping's dotted name, and empty at the top.
	path  string
	line  int
	value *yamlfile.Value
	// known are the keys that have been asked for.
	known []string
}

func newSection(reader *yamlfile.Reader, path string, line int, value *yamlfile.Value) *section {
	return &section{reader: reader, path: path, line: line, value: reader.Mapping(value, cmp.Or(path, "a policy"))}
}

func (s *section) name(key string) string { return strings.TrimPrefix(s.path+"."+key, ".") }

func (s *section) has(key string) bool { return s.value.Get(key) != nil }

func (s *section) lineOf(key string) int { return cmp.Or(s.value.Entry(key).Line, s.line) }

// problem completes a sentence that begins with the key's name.
func (s *section) problem(key, format string, args ...any) {
	s.reader.Problemf(s.lineOf(key), "%s %s", s.name(key), fmt.Sprintf(format, args...))
}

// get refuses a key with no value. Its body is often commented out, and to skip it would remove a check unnoticed.
func (s *section) get(key string) *yamlfile.Value {
	s.known = append(s.known, key)
	value := s.value.Get(key)
	if value != nil && value.Null && value.Text == "" {
		s.problem(key, "is empty; fill it in, or remove the key")
		return nil
	}
	return value
}

func (s *section) require(keys ...string) {
	for _, key := range keys {
		value := s.value.Get(key)
		blank := value != nil && value.Kind == yaml.ScalarNode && !value.Null && strings.TrimSpace(value.Text) == ""
		if value == nil || blank {
			s.problem(key, "is needed")
		}
	}
}

// refuseOtherKeys is called once every key has been read.
func (s *section) refuseOtherKeys() {
	for _, entry := range s.value.All() {
		if !slices.Contains(s.known, entry.Key) {
			name := s.name(yamlfile.ShownKey(entry.Key))
			s.reader.Problemf(entry.Line, "unknown field %q (the fields here are %s)",
				name, strings.Join(s.known, ", "))
		}
	}
}

func (s *section) section(key string) *section {
	value := s.get(key)
	if value == nil {
		return nil
	}
	inner := newSection(s.reader, s.name(key), s.lineOf(key), value)
	if inner.value == nil {
		return nil
	}
	return inner
}

func (s *section) list(key, ofWhat string) []*yamlfile.Value {
	value := s.get(key)
	if value == nil {
		return nil
	}
	if len(value.Items) == 0 {
		s.problem(key, "must be a list of %s", ofWhat)
	}
	return value.Items
}

// scalar returns a value as typed. The problem calls it what.
func (s *section) scalar(value *yamlfile.Value, what string) string {
	switch {
	case value == nil:
	case placeholderLike.MatchString(value.Template):
		s.reader.Problemf(value.Line, "put quotes around %s", placeholderLike.FindString(value.Template))
	case len(value.Entries) > 0:
		s.reader.Problemf(value.Line, "%s must be text; put quotes around it if it starts with { or has a colon", what)
	case value.Null && value.Text == "":
		s.reader.Problemf(value.Line, `%s is empty; write "" if that is meant`, what)
	case strings.Contains(value.Text, "\u00a0"): // Text copied from a web page has them, and they look like spaces.
		s.reader.Problemf(value.Line, "%s holds a no-break space (U+00A0); type a plain one", what)
	default:
		return s.reader.Verbatim(value, what)
	}
	return ""
}

func (s *section) verbatim(key string) string {
	value := s.get(key)
	if value != nil && value.Null {
		s.problem(key, "is null; remove the key, or put quotes around the word")
		return ""
	}
	return s.scalar(value, s.name(key))
}

func (s *section) text(key string) string { return strings.TrimSpace(s.verbatim(key)) }

func (s *section) oneOf(key string, choices ...string) string {
	text := s.text(key)
	if text != "" && !slices.Contains(choices, text) {
		s.problem(key, "must be one of %s", strings.Join(choices, ", "))
	}
	return text
}

func (s *section) boolean(key string) bool {
	switch strings.ToLower(s.text(key)) {
	case "true", "yes", "y", "on":
		return true
	case "false", "no", "n", "off", "":
	default:
		s.problem(key, "must be true or false")
	}
	return false
}

func (s *section) port(key string) int {
	text := s.text(key)
	if text == "" {
		return 0
	}
	port, err := strconv.ParseUint(text, 10, 16)
	switch {
	case err != nil, text[0] == '0':
		s.problem(key, "must be a number from 1 to 65535, with no leading zero")
	case s.value.Get(key).Quoted: // As in Kubernetes, where a port in quotes is a name.
		s.problem(key, "must be a number; remove the quotes")
	}
	return int(port)
}

func (s *section) duration(key string) time.Duration {
	text := s.text(key)
	if text == "" {
		return 0
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 {
		s.problem(key, "must be a time above zero with a unit of s, m or h, such as 90s or 2h")
	}
	return duration
}
