package inventory

import (
	"bytes"
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

const vaultHeader = "$ANSIBLE_VAULT;"

// variable is one definition of an Ansible variable.
type variable struct {
	// value is nil for null.
	value *yamlfile.Value
	// file is empty for the inventory file itself.
	file string
	// rendered is set if the value is final, even if it looks like a template.
	rendered bool
}

type variables map[string]variable

func scalar(text string, line int) variable {
	return variable{value: &yamlfile.Value{Kind: yaml.ScalarNode, Text: text, Line: line}}
}

func (v variable) text() string {
	if v.value == nil {
		return ""
	}
	return v.value.Text
}

func (v variable) needsRendering() bool {
	text := v.text()
	isTemplate := strings.Contains(text, "{{") || strings.Contains(text, "{%")
	return !v.rendered && (isTemplate || strings.HasPrefix(text, vaultHeader))
}

func (a *ansibleReader) define(vars variables, key string, v variable) {
	vars[key] = v
	if v.value == nil || !strings.HasPrefix(strings.ToLower(key), "an") {
		return
	}
	keys := keySet{known: connectionVariables(), synonyms: map[string]string{
		"ansible_ssh_key":      "ansible_ssh_private_key_file",
		"ansible_ssh_key_file": "ansible_ssh_private_key_file",
		"ansible_username":     "ansible_user",
		"ansible_pass":         "ansible_password",
	}}
	advice := keys.advice(key)
	if advice != "" {
		a.warnAt(position(cmp.Or(v.file, a.inv.Path), v.value.Line), "the variable %s is ignored; %s", key, advice)
	}
}

func (a *ansibleReader) variablesOf(mapping *yamlfile.Value, file string) variables {
	vars := variables{}
	for _, e := range mapping.All() {
		a.define(vars, e.Key, variable{value: e.Value, file: file})
	}
	return vars
}

// scope holds the variables that apply to one host. A later set overrides an earlier one.
type scope []variables

func (s scope) lookUp(key string) variable {
	for _, vars := range slices.Backward(s) {
		if v, ok := vars[key]; ok {
			return v
		}
	}
	return variable{}
}

// scopes applies Ansible's precedence: groups in the inventory, group_vars, hosts in the inventory, host_vars.
func (a *ansibleReader) scopes() map[string]scope {
	inGroupVars := map[string]scope{}
	scopes := map[string]scope{}
	groupsOf := a.groupsOfHosts()
	for _, h := range a.inv.Hosts {
		if a.listedVars != nil {
			scopes[h.Name] = scope{a.listedVars[h.Name]}
			continue
		}
		var inInventory, inFiles scope
		for _, name := range groupsOf[h.Name] {
			_, read := inGroupVars[name]
			if !read {
				inGroupVars[name] = a.readVarsOf("group_vars", name)
			}
			inInventory = append(inInventory, a.groupVars[name]...)
			inFiles = append(inFiles, inGroupVars[name]...)
		}
		scopes[h.Name] = slices.Concat(inInventory, inFiles, a.hostVars[h.Name], a.readVarsOf("host_vars", h.Name))
	}
	return scopes
}

// groupsOfHosts returns each host's groups in order of precedence: by depth, priority and name.
func (a *ansibleReader) groupsOfHosts() map[string][]string {
	members := map[string][]string{}
	for _, g := range a.groupOrder {
		members[g.name] = a.inv.resolve(g.name)
		// Many groups that nest one large group would otherwise cost their product.
		a.memberCount += len(members[g.name]) + len(g.children)
		if a.memberCount > 10*maxMembers {
			a.Exceed(g.line, 10*maxMembers, "names in groups, with nested groups expanded")
			return nil
		}
	}
	// Kubespray's playbooks add these groups, so their group_vars apply even if the inventory lacks them.
	members["kube_control_plane"] = a.inv.ControlPlane
	members["kube_node"] = a.inv.Workers
	nodes := slices.Concat(members["k8s_cluster"], a.inv.ControlPlane, a.inv.Workers)
	members["k8s_cluster"] = sets.List(sets.New(nodes...))
	members["all"] = slices.Collect(maps.Keys(a.hostIndex))

	depths := a.groupDepths()
	priority := func(name string) int {
		n, _ := strconv.Atoi(cmp.Or(scope(a.groupVars[name]).lookUp("ansible_group_priority").text(), "1"))
		return n
	}
	groupsOf := map[string][]string{}
	for _, name := range slices.SortedFunc(maps.Keys(members), func(x, y string) int {
		return cmp.Or(cmp.Compare(depths[x], depths[y]), cmp.Compare(priority(x), priority(y)), cmp.Compare(x, y))
	}) {
		for _, hostName := range members[name] {
			groupsOf[hostName] = append(groupsOf[hostName], name)
		}
	}
	return groupsOf
}

// groupDepths returns the length of the longest chain of parents of each group. A child of all has depth 0.
func (a *ansibleReader) groupDepths() map[string]int {
	depths := map[string]int{"all": -1}
	for range yamlfile.MaxDepth {
		for _, g := range a.groupOrder {
			for _, child := range g.children {
				depths[child.text] = max(depths[child.text], depths[g.name]+1)
			}
		}
	}
	return depths
}

// readVarsOf reads the file or directory of a group or host in group_vars or host_vars.
func (a *ansibleReader) readVarsOf(kind, name string) scope {
	if a.dir == "" || !isName(name) || name[0] == '.' {
		return nil
	}
	for _, extension := range varsExtensions() {
		path := filepath.Join(a.dir, kind, name+extension)
		if _, err := os.Stat(path); err == nil {
			return a.readVarsPath(path)
		}
	}
	return nil
}

func varsExtensions() []string { return []string{"", ".yml", ".yaml", ".json"} }

func (a *ansibleReader) readVarsPath(path string) scope {
	entries, err := os.ReadDir(path)
	if err != nil {
		return scope{a.readVarsFile(path)}
	}
	var found scope
	for _, entry := range entries {
		name := entry.Name()
		isHiddenOrBackup := strings.HasPrefix(name, ".") || strings.HasSuffix(name, "~")
		if !isHiddenOrBackup && slices.Contains(varsExtensions(), filepath.Ext(name)) {
			found = append(found, a.readVarsPath(filepath.Join(path, name))...)
		}
	}
	return found
}

func (a *ansibleReader) readVarsFile(path string) variables {
	data, err := readLimited(path)
	var reader yamlfile.Reader
	var mapping *yamlfile.Value
	switch {
	case err != nil:
		a.Problemf(0, "%v", err)
	case len(data) > maxFileBytes:
		reader.Exceed(0, maxFileBytes, "bytes")
	case bytes.HasPrefix(data, []byte(vaultHeader)):
		a.needsListing = "the encrypted file " + path
	default:
		roots, _ := reader.Documents(data)
		if len(roots) > 1 {
			reader.Problemf(roots[1].Line, "a second YAML document; keep one in each file")
		} else if len(roots) == 1 {
			adaptToAnsible(roots[0], func(*yaml.Node) {})
			mapping = reader.Mapping(reader.Expand(roots[0]), "the file")
		}
	}
	for _, problem := range reader.SortedProblems() {
		a.Problemf(0, "%s: %s", position(path, problem.Line), problem.Message)
	}
	return a.variablesOf(mapping, path)
}

var variableReference = regexp.MustCompile(`\{\{\s*(\w+)\s*\}\}`)

// substitute renders a template that only names other variables, as most in an inventory do.
func (s scope) substitute(v variable, depth int) (text string, ok bool) {
	const maxDepth, maxReferences = 4, 8
	if !v.needsRendering() {
		return v.text(), v.value != nil && v.value.Kind == yaml.ScalarNode
	}
	rest := scalar(variableReference.ReplaceAllString(v.text(), ""), 0)
	if rest.needsRendering() || depth == maxDepth || strings.Count(v.text(), "{{") > maxReferences {
		return "", false
	}
	ok = true
	text = variableReference.ReplaceAllStringFunc(v.text(), func(reference string) string {
		value, known := s.substitute(s.lookUp(strings.Trim(reference, "{} \t")), depth+1)
		ok = ok && known && len(value) < 16<<10
		if !ok {
			return ""
		}
		return value
	})
	return text, ok
}

// renderTemplates gives each scope a last set, with the final values of the connection variables that are templates.
// It asks Ansible for those that it cannot render, unless only hosts without a role have them.
func (a *ansibleReader) renderTemplates(scopes map[string]scope) {
	dir, _ := filepath.Abs(a.dir)
	pending := map[string][]string{}
	for name, s := range scopes {
		rendered := variables{"inventory_hostname": scalar(name, 0), "inventory_dir": scalar(dir, 0)}
		s = append(s, rendered)
		scopes[name] = s
		for _, key := range connectionVariables() {
			v := s.lookUp(key)
			if !v.needsRendering() {
				continue
			}
			if text, ok := s.substitute(v, 0); ok {
				rendered[key] = v.renderedAs(text)
			} else {
				pending[name] = append(pending[name], key)
			}
		}
	}
	if !a.inv.hostsWithRole().Insert(a.bastion()).HasAny(slices.Collect(maps.Keys(pending))...) {
		return
	}
	for name, values := range a.render(pending) {
		s := scopes[name]
		for _, key := range pending[name] {
			// An undefined variable renders as nothing, which must not pass for an unset one.
			if values[key] != "" {
				s[len(s)-1][key] = s.lookUp(key).renderedAs(values[key])
			}
		}
	}
}

func (v variable) renderedAs(text string) variable {
	return variable{value: scalar(text, v.value.Line).value, file: v.file, rendered: true}
}

// readSettings reads our own settings. A variable's name cannot be kubectl-cp/lb-host, so it is kubectl_cp_lb_host.
func (a *ansibleReader) readSettings(s scope) {
	for _, vars := range s {
		for key, v := range vars {
			if name, ok := strings.CutPrefix(key, "kubectl_cp_"); ok {
				a.addVars("kubectl-cp/"+strings.ReplaceAll(name, "_", "-"), v.value)
			}
		}
	}
}
