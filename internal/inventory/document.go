package inventory

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Text copied from a web page brings these along.
const (
	noBreakSpace        = "\u00a0"
	noBreakSpaceProblem = "a no-break space (U+00A0) stands where YAML needs a plain one"
)

// findDocument returns the file's one inventory, or nil after a problem.
// The decoder handles UTF-8 and UTF-16 byte order marks, and CRLF.
func (p *parser) findDocument(data []byte) (kind string, found *yaml.Node) {
	if len(data) > MaxFileBytes {
		p.exceed(0, MaxFileBytes, "bytes")
		return "", nil
	}
	missing := Problem{0, "the file is empty"}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			p.syntaxProblem(data, err)
			return "", nil
		}
		for _, root := range document.Content {
			switch k := kindOf(root); {
			case k == "":
				if missing.Line == 0 && root.ShortTag() != "!!null" {
					missing = notAnInventory(root)
				}
			case found != nil:
				p.problem(root.Line, "a second inventory, after the one at line %d; keep one in each file", found.Line)
				return "", nil
			default:
				kind, found = k, root
			}
		}
	}
	if found == nil {
		p.problem(missing.Line, "%s", missing.Message)
	}
	return kind, found
}

// kindOf returns "Inventory", "Cluster", or "" for a document that is not ours.
func kindOf(root *yaml.Node) string {
	if kind := topLevel(root, "kind").Value; isKubeKey(root) && (kind == "Inventory" || kind == "Cluster") {
		return kind
	}
	return ""
}

func isKubeKey(root *yaml.Node) bool {
	return strings.HasPrefix(topLevel(root, "apiVersion").Value, "kubekey.kubesphere.io/")
}

func notAnInventory(root *yaml.Node) Problem {
	if isKubeKey(root) {
		return Problem{topLevel(root, "kind").Line, "no inventory found: kind must be exactly Inventory (KubeKey v4) or Cluster (v3)"}
	}
	return Problem{topLevel(root, "apiVersion").Line, "no inventory found: apiVersion must start with kubekey.kubesphere.io/"}
}

// topLevel returns a key's value, or an empty one at the document's first line.
func topLevel(root *yaml.Node, key string) *yaml.Node {
	for i := 0; root.Kind == yaml.MappingNode && i+1 < len(root.Content); i += 2 {
		if value := root.Content[i+1]; root.Content[i].Value == key {
			return cmp.Or(value.Alias, value)
		}
	}
	return &yaml.Node{Line: root.Line}
}

func (p *parser) syntaxProblem(data []byte, err error) {
	line, message := 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if m := regexp.MustCompile(`^line (\d+): (.*)`).FindStringSubmatch(message); m != nil {
		line, _ = strconv.Atoi(m[1])
		message = m[2]
	}
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:max(offset, 0)], []byte("\n")) }

	// The decoder can notice a stray character a line or two after it.
	near := func(pattern string) bool {
		for _, match := range regexp.MustCompile(pattern).FindAllIndex(data, maxProblems) {
			if at := lineAt(match[0]); at >= line-2 && at <= line+1 {
				line = at
				return true
			}
		}
		return false
	}

	switch anchor := regexp.MustCompile(`unknown anchor '(.*)'`).FindStringSubmatch(message); {
	case anchor != nil:
		// The decoder quotes the name, which may be a password that starts with *.
		line = lineAt(bytes.Index(data, []byte("*"+anchor[1])))
		message = "an alias has no anchor; put quotes around a value that starts with *"
	case strings.Contains(message, "UTF-8") || strings.Contains(message, "control characters"):
		line = lineAt(bytes.IndexFunc(data, func(r rune) bool {
			return r == utf8.RuneError || r < ' ' && !strings.ContainsRune("\t\r\n", r)
		}))
		message += "; save the file as UTF-8"
	case near("(?m)^```"):
		message = "remove the Markdown code fence"
	case near(`(?m)^ *\t`):
		message = "indent with spaces, not tabs"
	case near(noBreakSpace):
		message = noBreakSpaceProblem
	case strings.Contains(message, "cannot start any token"):
		message += "; put quotes around a value that starts with @, % or `"
	}
	p.problem(line, "invalid YAML: %s", message)
}
