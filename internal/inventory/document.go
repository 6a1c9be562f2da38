package inventory

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// findDocument returns the file's one inventory, or nil after a problem.
func (p *parser) findDocument(data []byte) (kind string, found *yaml.Node) {
	if len(data) > MaxFileBytes {
		p.Exceed(0, MaxFileBytes, "bytes")
		return "", nil
	}
	roots, valid := p.Documents(data)
	if !valid {
		return "", nil
	}
	missing := Problem{Message: "the file is empty"}
	for _, root := range roots {
		rootKind := kindOf(root)
		switch {
		case rootKind == "":
			if missing.Line == 0 {
				missing = notAnInventory(root)
			}
		case found != nil:
			p.Problemf(root.Line, "a second inventory, after the one at line %d; keep one in each file", found.Line)
			return "", nil
		default:
			kind, found = rootKind, root
		}
	}
	if found == nil {
		p.Problemf(missing.Line, "%s", missing.Message)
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
		return Problem{
			Line:    topLevel(root, "kind").Line,
			Message: "no inventory found: kind must be exactly Inventory (KubeKey v4) or Cluster (v3)",
		}
	}
	return Problem{
		Line:    topLevel(root, "apiVersion").Line,
		Message: "no inventory found: apiVersion must start with kubekey.kubesphere.io/",
	}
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
