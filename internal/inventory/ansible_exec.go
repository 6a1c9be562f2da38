package inventory

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const ansibleHint = "that takes Ansible on PATH, and for a vault $ANSIBLE_VAULT_PASSWORD_FILE; --ssh needs neither"

// runAnsible never reports Ansible's messages, which quote the lines and values that they are about.
func (p *parser) runAnsible(command string, args ...string) ([]byte, error) {
	if p.dir == "" {
		return nil, exec.ErrNotFound
	}
	// An absolute path cannot be taken for an option.
	path, err := filepath.Abs(p.inv.Path)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command, append([]string{"-i", path}, args...)...)
	cmd.WaitDelay = time.Second
	// Ansible would otherwise skip a source that it cannot read, with only a warning.
	cmd.Env = append(os.Environ(), "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=true", "ANSIBLE_NOCOLOR=true",
		"ANSIBLE_FORCE_COLOR=false", "ANSIBLE_LOAD_CALLBACK_PLUGINS=false", "ANSIBLE_LOG_PATH="+os.DevNull)
	return cmd.Output()
}

// listing is the output of ansible-inventory --list, by group. The entry _meta holds the variables.
type listing map[string]struct {
	Hosts, Children []string
	HostVars        map[string]map[string]any
}

// list runs ansible-inventory, because only it can read what is named. It returns nil after a problem.
func (p *parser) list(what string) listing {
	out, err := p.runAnsible("ansible-inventory", "--list")
	var listed listing
	if err == nil {
		decoder := json.NewDecoder(bytes.NewReader(out))
		decoder.UseNumber()
		err = decoder.Decode(&listed)
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		p.Problemf(0, "cannot read %s; %s", what, ansibleHint)
	case err != nil:
		p.Problemf(0, "ansible-inventory cannot read %s (%v); run it with --list to see why, "+
			"and for a vault set $ANSIBLE_VAULT_PASSWORD_FILE", what, err)
	default:
		return listed
	}
	return nil
}

func (l listing) variables() map[string]variables {
	byHost := map[string]variables{}
	for name, values := range l["_meta"].HostVars {
		byHost[name] = variables{}
		for key, value := range values {
			if text, ok := listedText(value); ok {
				byHost[name][key] = scalar(text, 0)
			}
		}
	}
	return byHost
}

func listedText(value any) (text string, ok bool) {
	switch value := value.(type) {
	case nil:
		return "", false
	case []any:
		var items []string
		for _, item := range value {
			items = append(items, fmt.Sprint(item))
		}
		return strings.Join(items, ","), true
	case map[string]any:
		for _, wrapper := range []string{"__ansible_vault", "__ansible_unsafe"} {
			if text, ok := value[wrapper].(string); ok {
				return text, true
			}
		}
		return "", false
	}
	return fmt.Sprint(value), true
}

func (p *parser) readAnsibleListing(what string) bool {
	a := p.newAnsibleReader()
	listed := p.list(what)
	if listed == nil {
		return false
	}
	a.listedVars = listed.variables()
	delete(listed, "_meta")
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		g := a.group(name, 0)
		for _, hostName := range listed[name].Hosts {
			a.addHosts(g, hostName, 0, nil)
		}
		for _, child := range listed[name].Children {
			// The listing omits empty groups.
			g.children = append(g.children, member{text: a.group(child, 0).name})
		}
	}
	return a.finish()
}

var renderedHost = regexp.MustCompile(`(?m)^(\S+) \| SUCCESS => \{[^}]*"msg": "([\w+/=]+)"`)

// render returns the values of variables by host, as far as Ansible can render them. ansible-inventory leaves
// templates and vault values as they are, so this runs the debug module, which connects to no host.
func (p *parser) render(keysByHost map[string][]string) map[string]map[string]string {
	keys := slices.Concat(slices.Collect(maps.Values(keysByHost))...)
	slices.Sort(keys)
	var fields []string
	for _, key := range slices.Compact(keys) {
		fields = append(fields, fmt.Sprintf("%s=(%[1]s | default('') | string)", key))
	}
	message := "msg={{ dict(" + strings.Join(fields, ", ") + ") | to_json | b64encode }}"
	hosts := strings.Join(slices.Sorted(maps.Keys(keysByHost)), ",")
	// If some hosts fail, the others' values are still printed.
	out, _ := p.runAnsible("ansible", "-m", "debug", "-a", message, hosts)

	rendered := map[string]map[string]string{}
	for _, match := range renderedHost.FindAllStringSubmatch(string(out), -1) {
		var values map[string]string
		data, _ := base64.StdEncoding.DecodeString(match[2])
		if json.Unmarshal(data, &values) == nil {
			rendered[match[1]] = values
		}
	}
	return rendered
}
