package inventory

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// findDocument returns the file's one inventory, or nil after a problem.
// The decoder handles UTF-8 and UTF-16 byte order marks, and CRLF.
func (p *parser) findDocument(data []byte) (kind string, found *yaml.Node) {
	if len(data) > MaxFileBytes {
		p.exceed(0, MaxFileBytes, "bytes")
		return "", nil
	}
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
			case found != nil:
				p.problem(root.Line, "a second inventory, after the one at line %d; keep one in each file", found.Line)
				return "", nil
			default:
				kind, found = k, root
			}
		}
	}
	if found == nil {
		p.problem(1, "no document has apiVersion kubekey.kubesphere.io/... and kind Inventory (KubeKey v4) or Cluster (v3)")
	}
	return kind, found
}

// kindOf returns "Inventory", "Cluster", or "" for a document that is not ours.
func kindOf(root *yaml.Node) string {
	var kind, apiVersion string
	for i := 0; root.Kind == yaml.MappingNode && i+1 < len(root.Content); i += 2 {
		value := root.Content[i+1]
		if value.Alias != nil {
			value = value.Alias
		}
		switch root.Content[i].Value {
		case "kind":
			kind = value.Value
		case "apiVersion":
			apiVersion = value.Value
		}
	}
	if strings.HasPrefix(apiVersion, "kubekey.kubesphere.io/") && (kind == "Inventory" || kind == "Cluster") {
		return kind
	}
	return ""
}

func (p *parser) syntaxProblem(data []byte, err error) {
	line, message := 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if m := regexp.MustCompile(`^line (\d+): (.*)`).FindStringSubmatch(message); m != nil {
		line, _ = strconv.Atoi(m[1])
		message = m[2]
	}
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:max(offset, 0)], []byte("\n")) }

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
	case strings.Contains(message, "cannot start any token"):
		message += "; indent with spaces, and put quotes around a value that starts with @, % or `"
	}
	p.problem(line, "invalid YAML: %s", message)
}
