package inventory

import (
	"cmp"
	"slices"
	"strings"
)

func (p *parser) readV4(spec *value) {
	p.inv.roles = map[Role][]string{ControlPlane: {"kube_control_plane"}, Workers: {"kube_worker"}, Etcd: {"etcd"}}
	p.inv.groupsLine = spec.entry("groups").line
	vars := p.mapping(spec.get("vars"), "spec.vars")
	p.readVars(vars)

	hosts := p.mapping(spec.get("hosts"), "spec.hosts")
	for _, e := range hosts.all() {
		p.addHost(e.key, e.line)
	}
	groupsOf := p.readV4Groups(spec.get("groups"))
	for i := range p.inv.Hosts {
		h := &p.inv.Hosts[i]
		own := p.mapping(hosts.get(h.Name), "the host "+h.Name)
		p.readV4Host(h, scope{h.Name, own, groupsOf[h.Name], vars})
	}
}

// readV4Groups returns the groups whose vars reach each host. As in KubeKey,
// those are the groups that list it directly.
func (p *parser) readV4Groups(groups *value) map[string][]*group {
	groupsOf := map[string][]*group{}
	for _, e := range p.mapping(groups, "spec.groups").all() {
		body := p.mapping(e.value, "the group "+shown(e.key))
		for _, key := range body.all() {
			// Skipping a misspelt list would quietly shrink the group.
			if slices.Contains([]string{"host", "group", "children", "Hosts", "Groups"}, key.key) {
				p.problem(key.line, "the group %s has the key %s; its lists are called hosts and groups", shown(e.key), key.key)
			}
		}
		g := p.addGroup(e, body.get("hosts"), body.get("groups"))
		g.vars = p.mapping(body.get("vars"), "the vars of group "+shown(e.key))
		for _, m := range g.members {
			for _, name := range m.names {
				if _, known := p.hostIndex[name]; !known && name == "localhost" {
					p.addHost(name, m.line) // KubeKey's default inventory relies on this.
				}
				if g.vars != nil {
					groupsOf[name] = append(groupsOf[name], g)
				}
			}
		}
	}
	if p.inv.groups["all"] == nil {
		var everyone member
		for _, h := range p.inv.Hosts {
			everyone.names = append(everyone.names, h.Name)
		}
		p.inv.groups["all"] = &group{name: "all", members: []member{everyone}}
	}
	return groupsOf
}

func (p *parser) readV4Host(h *Host, s scope) {
	connector := func(key string) setting { return p.lookUp(s, "connector", key) }
	h.InternalAddresses = slices.Concat(
		p.internalAddresses(p.lookUp(s, "", "internal_ipv4")),
		p.internalAddresses(p.lookUp(s, "", "internal_ipv6")))

	kind := connector("type")
	kindName := strings.ToLower(p.text(kind.value, kind.name))
	if kindName != "" && kindName != "ssh" && kindName != "local" {
		p.notSSH[h.Name] = kind.value.line
		return
	}
	h.SSH = p.readSSH(sshSettings{
		address: connector("host"), port: connector("port"), user: connector("user"), password: connector("password"),
		key: connector("private_key_content"), keyPath: connector("private_key"),
	})
	h.SSH.Address = cmp.Or(h.SSH.Address, h.Name)
	// KubeKey also guesses "local" from this machine's name and addresses. We
	// may run elsewhere than it did, and SSH proves which machine answers.
	h.SSH.Local = kindName == "local" || kindName == "" && h.Name == "localhost" && h.SSH.Address == "localhost"
}

// scope holds the variables that reach one host, the strongest first.
type scope struct {
	host   string
	own    *value
	groups []*group
	file   *value
}

func (p *parser) lookUp(s scope, section, key string) setting {
	name := strings.TrimPrefix(section+"."+key, ".")
	in := func(vars *value) *value {
		if section != "" {
			vars = p.mapping(vars.get(section), section)
		}
		return vars.get(key)
	}
	if v := in(s.own); v != nil {
		return setting{name, v}
	}
	var found *value
	var source *group
	for _, g := range s.groups {
		switch v := in(g.vars); {
		case v == nil:
		case found == nil:
			found, source = v, g
		case v.text != found.text:
			// KubeKey gives groups no order, so either could be meant.
			p.problem(v.line, "the groups %s and %s give %s different values of %s; set it on the host", shown(source.name), shown(g.name), s.host, name)
		}
	}
	return setting{name, cmp.Or(found, in(s.file))}
}
