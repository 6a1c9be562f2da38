package inventory

import (
	"net/netip"
)

func (p *parser) readV3(spec *value) {
	p.inv.roles = map[Role][]string{ControlPlane: {"control-plane", "master"}, Workers: {"worker"}, Etcd: {"etcd"}}
	p.inv.groupsLine = spec.entry("roleGroups").line
	for _, e := range spec.all() {
		if e.key != "hosts" && e.key != "roleGroups" && e.key != "vars" {
			p.flatten(e.key, e.value)
		}
	}
	p.readVars(p.mapping(spec.get("vars"), "spec.vars"))

	for _, item := range p.list(spec.get("hosts"), "spec.hosts") {
		if p.mapping(item, "each item of spec.hosts") != nil && p.addHost(p.text(item.get("name"), "name"), item.line) {
			p.readV3Host(&p.inv.Hosts[len(p.inv.Hosts)-1], item)
		}
	}
	for _, e := range p.mapping(spec.get("roleGroups"), "spec.roleGroups").all() {
		p.addGroup(e, e.value, nil)
	}
}

func (p *parser) readV3Host(h *Host, item *value) {
	field := func(key string) setting { return setting{key, item.get(key)} }
	before := len(p.problems)
	h.InternalAddresses = p.internalAddresses(field("internalAddress"))
	h.SSH = p.readSSH(sshSettings{
		address: field("address"), port: field("port"), user: field("user"), password: field("password"),
		key: field("privateKey"), keyPath: field("privateKeyPath"),
	})
	// Each address falls back on the other.
	switch ip, err := netip.ParseAddr(h.SSH.Address); {
	case len(h.InternalAddresses) == 0 && err == nil:
		h.InternalAddresses = []netip.Addr{ip}
	case h.SSH.Address != "":
	case len(h.InternalAddresses) > 0:
		h.SSH.Address = h.InternalAddresses[0].String()
	case len(p.problems) == before:
		p.problem(h.Line, "%s needs an address or an internalAddress", h.Name)
	}
}
