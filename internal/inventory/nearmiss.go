package inventory

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

// closest returns the known name that name looks like a misspelling of, or "".
func closest(name string, known []string) string {
	if !isName(name) {
		return ""
	}
	normalize := strings.NewReplacer("-", "", "_", "", ".", "").Replace
	typed := normalize(strings.ToLower(name))
	for allowed := range 3 {
		for _, candidate := range known {
			meant := normalize(strings.ToLower(candidate))
			// A short name is close to too many others: one edit takes 4 letters, and two take 8.
			if allowed <= len(meant)/4 && levenshtein.ComputeDistance(typed, meant) <= allowed {
				return candidate
			}
		}
	}
	return ""
}

// keySet describes the keys of one mapping, to notice those that were meant for us but are not read.
type keySet struct {
	known []string
	// synonyms maps what other formats call a key to the known one.
	synonyms map[string]string
	// misplaced are known elsewhere, which belongs describes.
	misplaced []string
	belongs   string
}

// advice returns what is wrong with a key, or "" if it is known or unrelated.
func (s keySet) advice(key string) string {
	if slices.Contains(s.known, key) {
		return ""
	}
	if meant, ok := s.synonyms[key]; ok {
		return "it is called " + meant
	}
	meant := closest(key, s.known)
	if meant != "" {
		return "did you mean " + meant + "?"
	}
	meant = closest(key, s.misplaced)
	if meant != "" {
		return meant + " belongs " + s.belongs
	}
	return ""
}

func (p *parser) checkKeys(mapping *yamlfile.Value, keys keySet) {
	for _, e := range mapping.All() {
		p.checkKey(e, keys)
	}
}

func (p *parser) checkKey(e yamlfile.Entry, keys keySet) {
	advice := keys.advice(e.Key)
	if advice != "" {
		p.warnf(e.Line, "the key %s is ignored; %s", e.Key, advice)
	}
}

// checkRoles warns of a group whose name suggests a role that some of its hosts do not have.
func (p *parser) checkRoles() {
	for _, role := range []Role{ControlPlane, Workers, Etcd} {
		lookalikes := slices.Concat(KubeKeyV4.groupNames(role), KubeKeyV3.groupNames(role), Ansible.groupNames(role))
		members := sets.New(*p.inv.members(role)...)
		for _, g := range p.groupOrder {
			if closest(g.name, lookalikes) != "" && !members.HasAll(p.inv.resolve(g.name)...) {
				p.warnf(g.line, "the group %s gives its hosts no role; did you mean %s?",
					g.name, p.inv.Format.groupNames(role)[0])
			}
		}
	}
	if len(p.Problems) == 0 && len(p.inv.ControlPlane)+len(p.inv.Etcd) == 0 {
		name := p.inv.Format.groupNames(ControlPlane)[0]
		p.Problemf(p.inv.groupsLine, "neither the group %s nor etcd has a host", name)
	}
}
