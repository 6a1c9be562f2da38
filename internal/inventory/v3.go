package inventory

import (
	"net/netip"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

func (p *parser) readV3(spec *yamlfile.Value) {
	p.inv.roles = map[Role][]string{ControlPlane: {"control-plane", "master"}, Workers: {"worker"}, Etcd: {"etcd"}}
	p.inv.groupsLine = spec.Entry("roleGroups").Line
	for _, e := range spec.All() {
		if e.Key != "hosts" && e.Key != "roleGroups" && e.Key != "vars" {
			p.flatten(e.Key, e.Value)
		}
	}
	p.readVars(p.Mapping(spec.Get("vars"), "spec.vars"))

	for _, item := range p.List(spec.Get("hosts"), "spec.hosts") {
		if p.Mapping(item, "each item of spec.hosts") != nil && p.addHost(p.Text(item.Get("name"), "name"), item.Line) {
			p.readV3Host(&p.inv.Hosts[len(p.inv.Hosts)-1], item)
		}
	}
	for _, e := range p.Mapping(spec.Get("roleGroups"), "spec.roleGroups").All() {
		p.addGroup(e, e.Value, nil)
	}
}

func (p *parser) readV3Host(h *Host, item *yamlfile.Value) {
	field := func(key string) setting { return setting{key, item.Get(key)} }
	before := len(p.Problems)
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
	case len(p.Problems) == before:
		p.Problemf(h.Line, "%s needs an address or an internalAddress", h.Name)
	}
}
