package inventory

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/yamlfile"
)

func (p *parser) readV4(spec *yamlfile.Value) {
	p.inv.Format = KubeKeyV4
	p.inv.groupsLine = max(spec.Entry("groups").Line, spec.Line)
	p.checkKeys(spec, keySet{
		known:    []string{"hosts", "groups", "vars"},
		synonyms: map[string]string{"roleGroups": "groups"},
	})
	vars := p.v4Vars(spec.Get("vars"), "spec.vars")
	p.readVars(vars)

	hosts := p.Mapping(spec.Get("hosts"), "spec.hosts")
	for _, e := range hosts.All() {
		p.addHost(e.Key, e.Line)
	}
	groupsOf := p.readV4Groups(spec.Get("groups"))
	for i := range p.inv.Hosts {
		h := &p.inv.Hosts[i]
		own := p.v4Vars(hosts.Get(h.Name), "the host "+h.Name)
		p.readV4Host(h, v4Scope{host: h.Name, own: own, groups: groupsOf[h.Name], file: vars})
	}
}

// v4Vars returns a mapping of variables, and warns of those that look like settings but are not read.
func (p *parser) v4Vars(v *yamlfile.Value, what string) *yamlfile.Value {
	vars := p.Mapping(v, what)
	outer := []string{"connector", "internal_ipv4", "internal_ipv6"}
	inner := []string{"host", "port", "user", "password", "private_key", "private_key_content"}
	p.checkKeys(vars, keySet{
		known:     outer,
		synonyms:  map[string]string{"internalAddress": "internal_ipv4", "ip": "internal_ipv4"},
		misplaced: inner,
		belongs:   "in connector",
	})
	connector := vars.Get("connector")
	if !isSSHOrLocal(connector.Get("type")) {
		return vars
	}
	p.checkKeys(connector, keySet{
		known: append(inner, "type"),
		synonyms: map[string]string{
			"private_key_path": "private_key", "private_key_file": "private_key", "privateKeyPath": "private_key",
			"address": "host", "username": "user",
		},
		misplaced: outer,
		belongs:   "beside connector",
	})
	return vars
}

func isSSHOrLocal(connectorType *yamlfile.Value) bool {
	if connectorType == nil {
		return true
	}
	return slices.Contains([]string{"", "ssh", "local"}, strings.ToLower(strings.TrimSpace(connectorType.Text)))
}

// readV4Groups returns the groups whose vars apply to each host.
// As in KubeKey, those are the groups that list it directly.
func (p *parser) readV4Groups(groups *yamlfile.Value) map[string][]*group {
	groupsOf := map[string][]*group{}
	for _, e := range p.Mapping(groups, "spec.groups").All() {
		g := p.readV4Group(e)
		for _, name := range g.directHosts() {
			// KubeKey's default inventory relies on this.
			if name == "localhost" && !p.hasHost(name) {
				p.addHost(name, g.lineOf(name))
			}
			if g.vars != nil {
				groupsOf[name] = append(groupsOf[name], g)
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

func (g *group) lineOf(host string) int {
	i := slices.IndexFunc(g.members, func(m member) bool { return slices.Contains(m.names, host) })
	return g.members[i].line
}

func (p *parser) readV4Group(e yamlfile.Entry) *group {
	body := p.Mapping(e.Value, "the group "+shown(e.Key))
	for _, key := range body.All() {
		// To skip a misspelled list would silently shrink the group.
		if slices.Contains([]string{"host", "group", "children", "Hosts", "Groups"}, key.Key) {
			p.Problemf(key.Line, "the group %s has the key %s; its lists are called hosts and groups",
				shown(e.Key), key.Key)
			continue
		}
		p.checkKey(key, keySet{
			known:     []string{"hosts", "groups", "vars"},
			misplaced: []string{"connector"},
			belongs:   "in vars",
		})
	}
	g := p.addKubeKeyGroup(e, body.Get("hosts"), body.Get("groups"))
	g.vars = p.v4Vars(body.Get("vars"), "the vars of group "+shown(e.Key))
	return g
}

func (p *parser) readV4Host(h *Host, scope v4Scope) {
	connector := func(key string) setting { return p.lookUpV4(scope, "connector", key) }
	h.InternalAddresses = slices.Concat(
		p.internalAddresses(p.lookUpV4(scope, "", "internal_ipv4")),
		p.internalAddresses(p.lookUpV4(scope, "", "internal_ipv6")))

	connectorType := connector("type")
	typeName := strings.ToLower(p.text(connectorType))
	if !isSSHOrLocal(connectorType.value) {
		p.notSSH[h.Name] = connectorType.value.Line
		return
	}
	h.SSH = p.readSSH(sshSettings{
		address:  connector("host"),
		port:     connector("port"),
		user:     connector("user"),
		password: connector("password"),
		key:      connector("private_key_content"),
		keyPath:  connector("private_key"),
	})
	h.SSH.Address = cmp.Or(h.SSH.Address, h.Name)
	// KubeKey also infers "local" from this machine's name and addresses.
	// We may run elsewhere than it did, and SSH proves which machine responds.
	isLocalhost := h.Name == "localhost" && h.SSH.Address == "localhost"
	h.SSH.Local = typeName == "local" || typeName == "" && isLocalhost
}

// v4Scope holds the variables that apply to one host, in order of precedence.
type v4Scope struct {
	host   string
	own    *yamlfile.Value
	groups []*group
	file   *yamlfile.Value
}

func (p *parser) lookUpV4(scope v4Scope, section, key string) setting {
	name := strings.TrimPrefix(section+"."+key, ".")
	in := func(vars *yamlfile.Value) *yamlfile.Value {
		if section != "" {
			vars = p.Mapping(vars.Get(section), section)
		}
		return vars.Get(key)
	}
	v := in(scope.own)
	if v != nil {
		return setting{name, v}
	}
	var found *yamlfile.Value
	var source *group
	for _, g := range scope.groups {
		v := in(g.vars)
		switch {
		case v == nil:
		case found == nil:
			found = v
			source = g
		case v.Text != found.Text:
			// KubeKey gives groups no order, so either could be meant.
			p.Problemf(v.Line, "the groups %s and %s give %s different values of %s; set it on the host",
				shown(source.name), shown(g.name), scope.host, name)
		}
	}
	return setting{name, cmp.Or(found, in(scope.file))}
}
