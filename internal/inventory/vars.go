package inventory

import (
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

// addVars adds v, and everything nested in it, to the inventory's Vars.
func (p *parser) addVars(key string, v *yamlfile.Value) {
	const maxKeyBytes = 512
	if v == nil || p.OverLimit {
		return
	}
	if len(key) > maxKeyBytes {
		p.Exceed(v.Line, maxKeyBytes, "bytes in a variable's dotted name")
		return
	}
	for _, e := range v.Entries {
		p.addVars(key+"."+e.Key, e.Value)
	}
	var texts []string
	for i, item := range v.Items {
		if item.Kind == yaml.ScalarNode {
			texts = append(texts, item.Text)
		} else {
			p.addVars(key+"."+strconv.Itoa(i), item)
		}
	}
	if v.Kind == yaml.ScalarNode {
		p.inv.Vars[key] = host.NewSecret(v.Text)
	} else if len(texts) > 0 {
		p.inv.Vars[key] = host.NewSecret(strings.Join(texts, ","))
	}
}

func (p *parser) readVars(vars *yamlfile.Value) {
	for _, e := range vars.All() {
		if e.Key != "connector" {
			p.addVars(e.Key, e.Value)
		}
	}
}
