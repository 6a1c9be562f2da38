package inventory

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

func (p *parser) readV4(spec *yamlfile.Value) {
	p.inv.roles = map[Role][]string{ControlPlane: {"kube_control_plane"}, Workers: {"kube_worker"}, Etcd: {"etcd"}}
	p.inv.groupsLine = spec.Entry("groups").Line
	vars := p.Mapping(spec.Get("vars"), "spec.vars")
	p.readVars(vars)

	hosts := p.Mapping(spec.Get("hosts"), "spec.hosts")
	for _, e := range hosts.All() {
		p.addHost(e.Key, e.Line)
	}
	groupsOf := p.readV4Groups(spec.Get("groups"))
	for i := range p.inv.Hosts {
		h := &p.inv.Hosts[i]
		own := p.Mapping(hosts.Get(h.Name), "the host "+h.Name)
		p.readV4Host(h, scope{h.Name, own, groupsOf[h.Name], vars})
	}
}

// readV4Groups returns the groups whose vars reach each host. As in KubeKey,
// those are the groups that list it directly.
func (p *parser) readV4Groups(groups *yamlfile.Value) map[string][]*group {
	groupsOf := map[string][]*group{}
	for _, e := range p.Mapping(groups, "spec.groups").All() {
		body := p.Mapping(e.Value, "the group "+shown(e.Key))
		for _, key := range body.All() {
			// Skipping a misspelt list would quietly shrink the group.
			if slices.Contains([]string{"host", "group", "children", "Hosts", "Groups"}, key.Key) {
				p.Problemf(key.Line, "the group %s has the key %s; its lists are called hosts and groups", shown(e.Key), key.Key)
			}
		}
		g := p.addGroup(e, body.Get("hosts"), body.Get("groups"))
		g.vars = p.Mapping(body.Get("vars"), "the vars of group "+shown(e.Key))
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
	kindName := strings.ToLower(p.Text(kind.value, kind.name))
	if kindName != "" && kindName != "ssh" && kindName != "local" {
		p.notSSH[h.Name] = kind.value.Line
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
	own    *yamlfile.Value
	groups []*group
	file   *yamlfile.Value
}

func (p *parser) lookUp(s scope, section, key string) setting {
	name := strings.TrimPrefix(section+"."+key, ".")
	in := func(vars *yamlfile.Value) *yamlfile.Value {
		if section != "" {
			vars = p.Mapping(vars.Get(section), section)
		}
		return vars.Get(key)
	}
	if v := in(s.own); v != nil {
		return setting{name, v}
	}
	var found *yamlfile.Value
	var source *group
	for _, g := range s.groups {
		switch v := in(g.vars); {
		case v == nil:
		case found == nil:
			found, source = v, g
		case v.Text != found.Text:
			// KubeKey gives groups no order, so either could be meant.
			p.Problemf(v.Line, "the groups %s and %s give %s different values of %s; set it on the host", shown(source.name), shown(g.name), s.host, name)
		}
	}
	return setting{name, cmp.Or(found, in(s.file))}
}
