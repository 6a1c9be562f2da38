package inventory

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// read tells the format from the content, and reads the hosts and groups. It reports whether there was an inventory.
func (p *parser) read(data []byte) bool {
	if len(data) > maxFileBytes {
		p.Exceed(0, maxFileBytes, "bytes")
		return false
	}
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded))
	switch {
	case strings.HasPrefix(text, vaultHeader):
		return p.readAnsibleListing("an encrypted inventory")
	case bytes.HasPrefix(data, []byte("#!")):
		return p.readAnsibleListing("an inventory script")
	case isINI(text):
		return p.readAnsibleINI(text)
	case sshConfigBlock.MatchString(firstStatement(text)):
		p.Problemf(0, "this is an SSH configuration file; pass it to --ssh-config, with --ssh")
		return false
	}
	root := p.findDocument(data)
	switch {
	case root == nil:
		return false
	case topLevel(root, "plugin").Value != "":
		return p.readAnsibleListing("an inventory plugin")
	case isKubeKeyInventory(root):
		return p.readKubeKey(root)
	}
	return p.readAnsibleYAML(root)
}

var (
	iniSectionLine = regexp.MustCompile(`(?m)^\s*\[[^\]\n]+\]`)
	yamlStatement  = regexp.MustCompile(`^(---|%YAML|\{|["']?[\w.-]+["']?\s*:(\s|$))`)
	sshConfigBlock = regexp.MustCompile(`^(Host|Match|Include) [^:=]+$`)
)

func isINI(text string) bool {
	return !yamlStatement.MatchString(firstStatement(text)) && iniSectionLine.MatchString(text)
}

// firstStatement returns the first line that is neither blank nor a comment.
func firstStatement(text string) string {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if !isBlankOrComment(line) {
			return line
		}
	}
	return ""
}

func isBlankOrComment(line string) bool { return line == "" || line[0] == '#' || line[0] == ';' }

// findDocument returns the file's one inventory, or nil after a problem.
func (p *parser) findDocument(data []byte) *yaml.Node {
	roots, valid := p.Documents(data)
	if !valid {
		return nil
	}
	var found *yaml.Node
	for _, root := range roots {
		if !isKubeKeyInventory(root) && !isAnsibleInventory(root) {
			continue
		}
		if found != nil {
			p.Problemf(root.Line, "a second inventory, after the one at line %d; keep one in each file", found.Line)
			return nil
		}
		found = root
	}
	switch {
	case len(roots) == 0:
		p.Problemf(0, "the file is empty")
	case found == nil:
		p.reportOtherDocument(roots[0])
	}
	return found
}

const kubeKeyAPIGroup = "kubekey.kubesphere.io"

func apiGroup(root *yaml.Node) string {
	group, _, _ := strings.Cut(topLevel(root, "apiVersion").Value, "/")
	return group
}

func isKubeKeyInventory(root *yaml.Node) bool {
	kind := topLevel(root, "kind").Value
	return apiGroup(root) == kubeKeyAPIGroup && (kind == "Inventory" || kind == "Cluster")
}

func isAnsibleInventory(root *yaml.Node) bool {
	if root.Kind != yaml.MappingNode || apiGroup(root) != "" || topLevel(root, "kind").Value != "" {
		return false
	}
	isGroup := func(n *yaml.Node) bool { return topLevel(n, "hosts").Kind != 0 || topLevel(n, "children").Kind != 0 }
	return topLevel(root, "plugin").Value != "" || slices.ContainsFunc(root.Content, isGroup)
}

func (p *parser) reportOtherDocument(root *yaml.Node) {
	line := topLevel(root, "apiVersion").Line
	tool := otherTool(root)
	switch {
	case apiGroup(root) == kubeKeyAPIGroup:
		p.Problemf(topLevel(root, "kind").Line,
			"no inventory found: kind must be exactly Inventory (KubeKey v4) or Cluster (v3)")
	case tool != "":
		p.Problemf(line, "this is %s, not a KubeKey or Ansible inventory; --ssh needs no inventory", tool)
	default:
		p.Problemf(line, "no inventory found: KubeKey's has an apiVersion that starts with %s/, "+
			"and Ansible's has groups with hosts or children", kubeKeyAPIGroup)
	}
}

// otherTool names a document that is easily mistaken for an inventory.
func otherTool(root *yaml.Node) string {
	switch {
	case apiGroup(root) == "v1" && topLevel(root, "kind").Value == "Config":
		return "a kubeconfig"
	case apiGroup(root) == "" && topLevel(root, "nodes").Kind == yaml.SequenceNode:
		return "an RKE cluster file"
	case topLevel(root, "machine").Kind == yaml.MappingNode:
		return "a Talos machine configuration"
	case root.Kind == yaml.SequenceNode && len(root.Content) > 0 && topLevel(root.Content[0], "hosts").Kind != 0:
		return "an Ansible playbook"
	}
	return map[string]string{
		"k0sctl.k0sproject.io": "a k0sctl file",
		"kubeone.k8c.io":       "a KubeOne file",
		"kubeone.io":           "a KubeOne file",
		"kubeadm.k8s.io":       "a kubeadm configuration",
		"kops.k8s.io":          "a kOps file",
		"kind.x-k8s.io":        "a kind configuration",
		"cluster.x-k8s.io":     "a Cluster API manifest",
	}[apiGroup(root)]
}

// topLevel returns a key's value, or an empty one at the document's first line.
func topLevel(root *yaml.Node, key string) *yaml.Node {
	for i := 0; root.Kind == yaml.MappingNode && i+1 < len(root.Content); i += 2 {
		if root.Content[i].Value == key {
			return cmp.Or(root.Content[i+1].Alias, root.Content[i+1])
		}
	}
	return &yaml.Node{Line: root.Line}
}

func (p *parser) readKubeKey(document *yaml.Node) bool {
	root := p.Expand(document)
	if p.OverLimit {
		return false
	}
	spec := p.Mapping(root.Get("spec"), "spec")
	nested := root.Get("metadata").Entry("spec")
	switch {
	case spec == nil && nested.Line != 0:
		p.Problemf(nested.Line, "spec is indented under metadata; it belongs at the top level")
		return false
	case spec == nil:
		p.Problemf(root.Line, "there is no spec, or it is empty")
		return false
	case topLevel(document, "kind").Value == "Inventory":
		p.readV4(spec)
	default:
		p.readV3(spec)
	}
	p.resolveRoles()
	return true
}
