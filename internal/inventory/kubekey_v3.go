package inventory

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

func (p *parser) readV3(spec *yamlfile.Value) {
	p.inv.Format = KubeKeyV3
	structural := []string{"hosts", "roleGroups", "vars"}
	fields := p.v3Fields(spec, keySet{known: structural, synonyms: map[string]string{"groups": "roleGroups"}})
	p.inv.groupsLine = max(fields["roleGroups"].Line, spec.Line)
	for _, e := range spec.All() {
		if !slices.ContainsFunc(structural, func(key string) bool { return strings.EqualFold(key, e.Key) }) {
			p.addVars(e.Key, e.Value)
		}
	}
	p.readVars(p.Mapping(fields["vars"].Value, "spec.vars"))

	for _, item := range p.List(fields["hosts"].Value, "spec.hosts") {
		if p.Mapping(item, "each item of spec.hosts") != nil {
			p.readV3Host(item)
		}
	}
	for _, e := range p.Mapping(fields["roleGroups"].Value, "spec.roleGroups").All() {
		p.addKubeKeyGroup(e, e.Value, nil)
	}
}

// v3Fields returns the known keys of a mapping. KubeKey v3 decodes with encoding/json, which ignores their case.
func (p *parser) v3Fields(mapping *yamlfile.Value, keys keySet) map[string]yamlfile.Entry {
	fields := map[string]yamlfile.Entry{}
	for _, e := range mapping.All() {
		i := slices.IndexFunc(keys.known, func(key string) bool { return strings.EqualFold(key, e.Key) })
		if i < 0 {
			p.checkKey(e, keys)
			continue
		}
		if first, ok := fields[keys.known[i]]; ok {
			p.Problemf(e.Line, "the key %s is already set at line %d", keys.known[i], first.Line)
		}
		fields[keys.known[i]] = e
	}
	return fields
}

func (p *parser) readV3Host(item *yamlfile.Value) {
	fields := p.v3Fields(item, keySet{
		known: []string{
			"name", "address", "internalAddress", "port", "user", "password", "privateKey", "privateKeyPath",
		},
		synonyms: map[string]string{
			"host": "address", "ip": "internalAddress", "internal_ipv4": "internalAddress", "username": "user",
		},
	})
	field := func(key string) setting { return setting{key, fields[key].Value} }
	if !p.addHost(p.text(field("name")), item.Line) {
		return
	}
	h := &p.inv.Hosts[len(p.inv.Hosts)-1]
	problemsBefore := len(p.Problems)
	h.InternalAddresses = p.internalAddresses(field("internalAddress"))
	h.SSH = p.readSSH(sshSettings{
		address:  field("address"),
		port:     field("port"),
		user:     field("user"),
		password: field("password"),
		key:      field("privateKey"),
		keyPath:  field("privateKeyPath"),
	})
	// Each address defaults to the other.
	ip, err := netip.ParseAddr(h.SSH.Address)
	switch {
	case len(h.InternalAddresses) == 0 && err == nil:
		h.InternalAddresses = []netip.Addr{ip}
	case h.SSH.Address != "":
	case len(h.InternalAddresses) > 0:
		h.SSH.Address = h.InternalAddresses[0].String()
	case len(p.Problems) == problemsBefore:
		p.Problemf(h.Line, "%s needs an address or an internalAddress", h.Name)
	}
}
