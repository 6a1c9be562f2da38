package restore

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Roster is who belongs to a control plane, as one of etcd's databases has it.
type Roster struct {
	Members []cluster.Member
	// Nodes are the control-plane Nodes, with their names and addresses.
	Nodes []cluster.Node
}

// Request is what the operator has asked for, and what was read for the decision besides the Snapshot.
type Request struct {
	// Fenced names the hosts that take no part. The operator vouches for those that cannot be reached.
	Fenced []string
	// Onto and EtcdOnto are the fresh hosts for an apiserver and for an external member, by their inventory names.
	Onto, EtcdOnto string
	// Present is from a survivor's disk. It is read only if [NeedsRoster] says so.
	Present *Roster
	// PausedByUs is true if an unfinished operation, which this one replaces, has paused the Cluster.
	PausedByUs bool
	Hints      health.Options
}

// machine is one host that the control plane has, or had, by the evidence of any source.
type machine struct {
	name      string
	aliases   []string
	addresses []string
	peerURLs  []string
	isNode    bool
	// current is false if only a backup knows it, and the cluster is known to have gone on without it.
	current bool
}

func (m *machine) is(name string, addresses []string) bool {
	isOwn := func(address string) bool { return slices.Contains(m.addresses, address) }
	return slices.ContainsFunc(addresses, isOwn) || name != "" && name == m.name
}

func (m *machine) goesBy(name string) bool {
	return name == m.name || slices.Contains(m.aliases, name) || slices.Contains(m.addresses, name)
}

// survey sorts the hosts into those that take part, those that retire, and those that are lost.
type survey struct {
	*cluster.Snapshot
	Request
	ca       string
	external bool
	// reached are this cluster's hosts that were read, the fenced ones among them.
	reached  []*cluster.Host
	machines []*machine
}

func newSurvey(s *cluster.Snapshot, request Request) (*survey, error) {
	v := &survey{Snapshot: s, Request: request}
	err := v.findCA()
	if err != nil {
		return nil, err
	}
	v.findHosts()
	for _, view := range s.Membership().Views {
		v.addMembers(view.Members, true)
	}
	v.addNodes(s.Nodes, true)
	if request.Present != nil {
		v.addMembers(request.Present.Members, true)
		v.addNodes(request.Present.Nodes, true)
	}
	return v, nil
}

// findCA proves that the hosts and the kubeconfig mean one cluster. A spare may still belong to another.
func (v *survey) findCA() error {
	var ours, others []*cluster.Host
	for i := range v.Hosts {
		h := &v.Hosts[i]
		switch {
		case h.Disk == nil || !h.Disk.APIServer:
		case v.API == nil || len(v.API.CAs) == 0 || slices.Contains(v.API.CAs, h.CA):
			ours = append(ours, h)
		default:
			others = append(others, h)
		}
	}
	if len(ours) == 0 && len(others) > 0 {
		return plan.Refuse("Check the hosts and --context.",
			"the hosts and the kubeconfig mean different clusters: the CA on %s is not the kubeconfig's",
			others[0].Name)
	}
	for _, h := range ours {
		if h.CA != ours[0].CA {
			return plan.Refuse("Name only one cluster's hosts.", "%s and %s have different CAs", ours[0].Name, h.Name)
		}
		v.ca = h.CA
	}
	return nil
}

func (v *survey) isNode(h *cluster.Host) bool {
	return h.Disk != nil && h.Disk.APIServer && h.CA == v.ca
}

// findHosts takes a member for this cluster's if it is stacked on a node, if an apiserver names it, or if it is in
// one cluster with such a member. With no apiserver left, the operator's choice of hosts is all there is to go by.
func (v *survey) findHosts() {
	var servers []string
	nodes := 0
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if v.isNode(h) {
			nodes++
			servers = append(servers, h.Disk.EtcdServers...)
		}
	}
	isNamed := func(h *cluster.Host) bool {
		stacked := v.isNode(h) && !h.Disk.Member.Service
		unclaimed := nodes == 0 && !h.Disk.APIServer
		addresses := slices.Concat(h.Addresses, hostsOf(h.Disk.Member.ClientURLs))
		return stacked || unclaimed || cluster.PointsAt(servers, addresses)
	}
	var clusters []cluster.ID
	for i := range v.Hosts {
		h := &v.Hosts[i]
		if hasMember(h) && isNamed(h) && v.clusterOf(h) != 0 {
			clusters = append(clusters, v.clusterOf(h))
		}
	}
	for i := range v.Hosts {
		h := &v.Hosts[i]
		isMember := hasMember(h) && (isNamed(h) || slices.Contains(clusters, v.clusterOf(h)))
		if isMember || v.isNode(h) {
			v.reached = append(v.reached, h)
			v.external = v.external || !hasMember(h) || h.Disk.Member.Service || !h.Disk.APIServer
		}
	}
}

func hasMember(h *cluster.Host) bool { return h.Disk != nil && h.Disk.Member != nil }

func (v *survey) endpointOf(h *cluster.Host) *cluster.Endpoint {
	for i, e := range v.Etcd.Endpoints {
		if e.Host == h.Name && e.Answer.OK() {
			return &v.Etcd.Endpoints[i]
		}
	}
	return nil
}

// clusterOf is zero if the host's member neither answers nor has a log that was read.
func (v *survey) clusterOf(h *cluster.Host) cluster.ID {
	e := v.endpointOf(h)
	switch {
	case e != nil:
		return e.ClusterID
	case h.Disk.Member.Log != nil:
		return h.Disk.Member.Log.ClusterID
	}
	return 0
}

func hostsOf(urls []string) []string {
	var hosts []string
	for _, raw := range urls {
		u, err := url.Parse(raw)
		if err == nil && u.Hostname() != "" {
			hosts = append(hosts, u.Hostname())
		}
	}
	return hosts
}

// ensure returns the machine that has one of the addresses or that name, and adds it if there is none.
func (v *survey) ensure(name string, addresses []string) *machine {
	aliases := []string{name}
	for _, h := range v.Hosts {
		listed := machine{addresses: append([]string{h.Name, h.InventoryName}, h.Addresses...)}
		if listed.is("", addresses) {
			aliases = append(aliases, h.InventoryName, h.Name)
			addresses = slices.Concat(addresses, h.Addresses)
			name = cmp.Or(name, h.Name)
		}
	}
	i := slices.IndexFunc(v.machines, func(m *machine) bool { return m.is(name, addresses) })
	if i < 0 {
		i = len(v.machines)
		v.machines = append(v.machines, &machine{name: name})
	}
	m := v.machines[i]
	m.name = cmp.Or(m.name, name)
	m.aliases = append(m.aliases, aliases...)
	m.addresses = append(m.addresses, addresses...)
	return m
}

func (v *survey) addMembers(members []cluster.Member, current bool) {
	for _, member := range members {
		if !member.Started() && member.Learner { // It has neither data nor a vote.
			continue
		}
		m := v.ensure("", hostsOf(member.PeerURLs))
		m.name = cmp.Or(m.name, member.Name, cmp.Or(m.addresses...))
		m.aliases = append(m.aliases, member.Name)
		m.peerURLs = member.PeerURLs
		m.current = m.current || current
	}
}

func (v *survey) addNodes(nodes []cluster.Node, current bool) {
	for _, node := range nodes {
		m := v.ensure(node.Name, node.Addresses)
		m.name, m.isNode = node.Name, true
		m.current = m.current || current
		if node.Machine != nil {
			m.aliases = append(m.aliases, node.Machine.Name)
		}
	}
}

// knowsMembers reports whether the cluster itself has said which members it has now.
func (v *survey) knowsMembers() bool {
	return len(v.Membership().Views) > 0 || v.Present != nil
}

func (v *survey) knowsNodes() bool {
	listed := v.Observed(cluster.SourceNodes) || v.ControlPlane != nil || v.Present != nil
	return listed || !v.external && v.knowsMembers()
}

// NeedsRoster reports whether only a survivor's database can say which hosts the control plane has.
func NeedsRoster(s *cluster.Snapshot, request Request) bool {
	v, err := newSurvey(s, request)
	return err == nil && (!v.knowsMembers() || !v.knowsNodes())
}

// Unlisted returns the hosts of the control plane that were not looked for, and that are not fenced.
func Unlisted(s *cluster.Snapshot, request Request) []plan.Target {
	v, err := newSurvey(s, request)
	if err != nil {
		return nil
	}
	var targets []plan.Target
	for _, m := range v.machines {
		if v.hostOf(m) == nil && !slices.ContainsFunc(v.Fenced, m.goesBy) {
			targets = append(targets, plan.Target{Name: m.name, Address: cmp.Or(m.addresses...)})
		}
	}
	return targets
}

// hostOf goes by the name only for a host that cannot be read. One that can, at another address, is another machine.
func (v *survey) hostOf(m *machine) *cluster.Host {
	for i, h := range v.Hosts {
		if m.is("", h.Addresses) || h.Disk == nil && m.goesBy(h.Name) {
			return &v.Hosts[i]
		}
	}
	return nil
}

func (v *survey) isFenced(h *cluster.Host) bool {
	return slices.ContainsFunc(v.Fenced, func(name string) bool {
		viaMachine := func(m *machine) bool { return m.goesBy(name) && v.hostOf(m) == h }
		return name == h.Name || name == h.InventoryName || slices.Contains(h.Addresses, name) ||
			slices.ContainsFunc(v.machines, viaMachine)
	})
}

// members returns the hosts that were read, have a member, and are not fenced.
func (v *survey) members() []*cluster.Host {
	return plan.Filter(v.reached, func(h *cluster.Host) bool { return hasMember(h) && !v.isFenced(h) })
}

// checkFenced demands that every host that could hold an old member or apiserver is ours to stop, or is vouched for.
func (v *survey) checkFenced(verb string, args ...string) error {
	var missing, causes []string
	for _, m := range v.machines {
		h := v.hostOf(m)
		if !m.current || h != nil && h.Disk != nil {
			continue
		}
		fenced := slices.ContainsFunc(v.Fenced, m.goesBy)
		if fenced && v.answers(m) {
			return plan.Refuse("Power it off, or make it reachable over SSH so that it can be stopped.",
				"%s is named in --fenced, but its etcd or its apiserver answers", m.name)
		}
		if !fenced {
			cause := "it is not among the hosts that were given"
			if h != nil {
				cause = h.SSH.Cause
			}
			missing = append(missing, m.name)
			causes = append(causes, m.name+" ("+cause+")")
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(causes)
	fenced := strings.Join(slices.Sorted(slices.Values(slices.Concat(v.Fenced, missing))), ",")
	command := v.Hints.CommandLine(verb, append(slices.Clip(args), "--fenced", fenced)...)
	return plan.Refuse("A host that comes back with its disk loses nothing, so try that first. Otherwise make sure "+
		"that each stays off, since old members could form a second cluster, and say so: "+command,
		"cannot reach and stop %s", strings.Join(causes, ", "))
}

func (v *survey) checkFencedNames() error {
	for _, name := range v.Fenced {
		known := slices.ContainsFunc(v.machines, func(m *machine) bool { return m.goesBy(name) })
		if !known && v.Host(name) == nil {
			return plan.Refuse("Check --fenced.", "%q is no host, node or member of this control plane", name)
		}
	}
	return nil
}

func (v *survey) answers(m *machine) bool {
	for _, e := range v.Etcd.Endpoints {
		if e.Answer.OK() && (m.goesBy(e.Host) && e.Host != "" || cluster.PointsAt([]string{e.URL}, m.addresses)) {
			return true
		}
	}
	node := v.Node(m.name)
	return node != nil && node.APIServer.Probe.OK()
}

// bind gives every host that was read a role. keep says whether a member that is not fenced gets the new data.
func (v *survey) bind(keep func(*cluster.Host) bool) *Spec {
	spec := &Spec{
		ID:         v.Time.UTC().Format(idFormat),
		CA:         v.ca,
		External:   v.external,
		ClusterAPI: v.Target.Name != "",
	}
	paused := v.ControlPlane != nil && v.ControlPlane.Paused == "Cluster "+v.Target.Name
	spec.Pause = spec.ClusterAPI && (v.PausedByUs || !paused)
	for _, h := range v.reached {
		spec.Hosts = append(spec.Hosts, v.bindHost(h, keep))
	}
	for _, m := range v.machines {
		if !slices.Contains(v.reached, v.hostOf(m)) {
			target := v.bindAddress(m.name, m.addresses)
			target.PeerURLs = m.peerURLs
			spec.Lost = append(spec.Lost, Lost{Target: target, Node: m.isNode || !v.external})
		}
	}
	slices.SortFunc(spec.Hosts, func(a, b Host) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(spec.Lost, func(a, b Lost) int { return cmp.Compare(a.Name, b.Name) })
	return spec
}

func (v *survey) bindHost(h *cluster.Host, keep func(*cluster.Host) bool) Host {
	bound := Host{Target: v.bindAddress(h.Name, h.Addresses), WasStopped: h.Disk.Stopped}
	bound.Host, bound.MachineID = h.InventoryName, h.MachineID
	role := Stays
	if v.isFenced(h) {
		role = Retires
	}
	if h.Disk.APIServer {
		bound.APIServer = role
	}
	if !hasMember(h) {
		return bound
	}
	bound.PeerURLs = h.Disk.Member.PeerURLs
	bound.Member = role
	if !keep(h) {
		bound.Member = Retires
	}
	if h.Disk.APIServer && !h.Disk.Member.Service { // A stacked apiserver has no other member.
		bound.APIServer = bound.Member
	}
	return bound
}

// bindAddress is [plan.Bind] for a host that may be neither a node nor in the inventory.
func (v *survey) bindAddress(name string, addresses []string) plan.Target {
	target := plan.Target{Name: name, Address: cmp.Or(addresses...)}
	known := v.Node(name)
	if known != nil && known.Machine != nil {
		target.Machine, target.MachineUID = known.Machine.Name, known.Machine.UID
	}
	return target
}
