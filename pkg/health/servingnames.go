package health

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// served is the names in one apiserver's certificate.
type served struct {
	host  *cluster.HostSetup
	names []string
}

func (c *setupChecker) servedNames() []served {
	var all []served
	for _, host := range c.hosts {
		if host.Handshake != nil {
			all = append(all, served{host, host.Handshake.Names})
		}
	}
	return all
}

// covers reports whether a certificate with these names is valid for a name or an address.
func covers(names []string, wanted string) bool {
	wanted = strings.ToLower(strings.TrimSuffix(wanted, "."))
	address, notAnAddress := netip.ParseAddr(wanted)
	_, parent, _ := strings.Cut(wanted, ".")
	return slices.ContainsFunc(names, func(name string) bool {
		if notAnAddress == nil {
			listed, err := netip.ParseAddr(name)
			return err == nil && listed.Unmap() == address.Unmap()
		}
		return strings.EqualFold(name, wanted) || strings.EqualFold(name, "*."+parent)
	})
}

func holders(all []served, name string) int {
	count := 0
	for _, one := range all {
		if covers(one.names, name) {
			count++
		}
	}
	return count
}

// serviceAddress returns the address of the Service "kubernetes", or nothing if the apiserver's flags do not tell.
func serviceAddress(host *cluster.HostSetup) string {
	prefix, err := netip.ParsePrefix(primaryRange(host.Component(nameAPIServer).Flag("service-cluster-ip-range")))
	if err != nil {
		return ""
	}
	return prefix.Masked().Addr().Next().String()
}

// nodeAt returns the node that has a name or an address for its own, or nil. A virtual IP is nobody's own.
func (e *evaluator) nodeAt(address string) *cluster.Node {
	if e.VirtualIP != nil && e.VirtualIP.Address == address {
		return nil
	}
	for i := range e.Nodes {
		if covers(append([]string{e.Nodes[i].Name}, e.Nodes[i].Addresses...), address) {
			return &e.Nodes[i]
		}
	}
	return nil
}

// wantedName is a name that a certificate should have. It is inUse if clients are known to demand it.
type wantedName struct {
	name, role string
	inUse      bool
}

func (c *setupChecker) wantedNames(host *cluster.HostSetup, all []served) []wantedName {
	apiServer := host.Component(nameAPIServer)
	// An apiserver whose range is the odd one out still serves the address that the others gave the Service.
	service := serviceAddress(host)
	for _, d := range c.differences {
		if d.host == host.Name && d.component == nameAPIServer && d.own.Name == "service-cluster-ip-range" {
			service = serviceAddress(c.Setup.Host(d.usual.hosts[0]))
		}
	}
	wanted := []wantedName{{service, "the address of the Service kubernetes", true}}
	for _, credential := range host.Credentials {
		if c.pointsAtItself(host.Name, credential.Server) {
			inUse := !roleOf(credential.Use).minor
			wanted = append(wanted, wantedName{credential.Server, "the server in " + credential.File, inUse})
		}
	}
	// With this flag, other certificates may be served for other names.
	if apiServer.Flag("tls-sni-cert-key") == nil {
		wanted = append(wanted, c.endpointNames(all)...)
	}
	// A wrong --advertise-address has a finding of its own, so any of the node's addresses will do.
	isCovered := func(address string) bool { return covers(host.Handshake.Names, address) }
	if node := c.Node(host.Name); node != nil && !slices.ContainsFunc(node.Addresses, isCovered) {
		advertised := lastOr(apiServer.Flag("advertise-address"), "")
		wanted = append(wanted, wantedName{name: advertised, role: "its own address"})
	}
	return slices.DeleteFunc(wanted, func(w wantedName) bool { return w.name == "" || w.name == "0.0.0.0" })
}

// endpointNames returns the names by which clients reach any apiserver. One that no certificate has is not demanded,
// since a proxy that ends TLS may stand in between.
func (c *setupChecker) endpointNames(all []served) []wantedName {
	var wanted []wantedName
	isShared := func(name string) bool { return name != "" && c.nodeAt(name) == nil }
	most := func(name string) bool { return 2*holders(all, name) > len(all) }
	kubeadm := c.Setup.Kubeadm
	if kubeadm != nil && isShared(kubeadm.EndpointHost) {
		inUse := holders(all, kubeadm.EndpointHost) > 0
		wanted = append(wanted, wantedName{kubeadm.EndpointHost, "the control plane's endpoint", inUse})
	}
	// A name that few certificates have may lead to only those, as a tunnel or a public address does.
	name := c.Setup.ServerName
	if isShared(name) && most(name) {
		wanted = append(wanted, wantedName{name, "the kubeconfig's server", true})
	}
	if v := c.VirtualIP; v != nil && most(v.Address) {
		wanted = append(wanted, wantedName{v.Address, "the virtual IP", true})
	}
	const service = "kubernetes.default.svc"
	wanted = append(wanted, wantedName{service, "the name of the Service kubernetes", most(service)})
	if kubeadm != nil {
		for _, name := range kubeadm.ServingNames {
			// Installers list every node there, and a node that has since joined is of no use to the others.
			if isShared(name) {
				wanted = append(wanted, wantedName{name: name})
			}
		}
	}
	for _, one := range all {
		for _, name := range one.names {
			if isShared(name) && most(name) {
				wanted = append(wanted, wantedName{name: name})
			}
		}
	}
	return wanted
}

func (e *evaluator) pointsAtItself(host, server string) bool {
	node := e.nodeAt(server)
	return covers([]string{"localhost", "127.0.0.1", "::1"}, server) || node != nil && node.Name == host
}

// checkHandshakes judges the certificates that the apiservers serve, which a kubeconfig alone can see.
func (c *setupChecker) checkHandshakes() {
	all := c.servedNames()
	var lacking grouped
	breaks := map[string]bool{}
	for _, one := range all {
		host := one.host.Name
		if slices.Contains(c.foreign, host) || c.causeOf(topicServing, host) != nil || c.checkTrust(one.host, all) {
			continue
		}
		fact, inUse := missingNames(one.names, c.wantedNames(one.host, all))
		if fact != "" {
			lacking.add(fact, host)
			breaks[fact] = breaks[fact] || inUse
		}
	}
	for _, fact := range lacking.keys {
		hosts := lacking.names[fact]
		finding := blame(CheckServingNames, hosts)
		finding.Message = "the certificate that kube-apiserver serves" + onHosts(hosts) + " lacks " + fact
		finding.Effect = "A client that uses such a name fails whenever it reaches " + strings.Join(hosts, " or ") + "."
		finding.Hint = c.reissueHint(roleOf(cluster.UseServing), "apiserver.crt", hosts)
		if breaks[fact] {
			finding.Severity, finding.Blocks = SeverityError, []Change{RemovingNode}
			finding.Effect = "Connections to the API fail whenever they reach " + strings.Join(hosts, " or ") + "."
		}
		c.explains(c.raise(finding), topicServing, hosts...)
	}
}

// onHosts names the hosts unless the finding's subject does.
func onHosts(hosts []string) string {
	if len(hosts) == 1 {
		return ""
	}
	return " on " + list(hosts)
}

func missingNames(names []string, wanted []wantedName) (fact string, inUse bool) {
	var seen, facts []string
	for _, w := range wanted {
		if covers(names, w.name) || slices.Contains(seen, w.name) {
			continue
		}
		seen = append(seen, w.name)
		inUse = inUse || w.inUse
		if w.role != "" {
			w.name += " (" + w.role + ")"
		}
		facts = append(facts, w.name)
	}
	return firstFew(facts, ", "), inUse
}

// checkTrust reports an apiserver with which the kubeconfig cannot talk, although it can with another.
func (c *setupChecker) checkTrust(host *cluster.HostSetup, all []served) (reported bool) {
	works := func(s served) bool { return !s.host.Handshake.Untrusted && !s.host.Handshake.RejectsClient }
	if works(served{host: host}) || !slices.ContainsFunc(all, works) {
		return false
	}
	hosts := []string{host.Name}
	finding := Finding{
		Check:    CheckAuthority,
		Severity: SeverityError,
		Subject:  host.Name,
		Message:  "kube-apiserver rejects the kubeconfig's client certificate, which its peers accept",
		Effect:   "Clients with a certificate from that CA get 401 whenever they reach " + host.Name + ".",
		Hint:     c.repairHint("Copy a peer's --client-ca-file to "+host.Name+".", hosts),
		Blocks:   []Change{AddingNode, RemovingNode},
	}
	if host.Handshake.Untrusted {
		finding.Message = "the certificate that kube-apiserver serves is not signed by the kubeconfig's CA"
		finding.Effect = "Connections to the API fail whenever they reach " + host.Name + "."
		finding.Hint = c.reissueHint(roleOf(cluster.UseServing), "apiserver.crt", hosts)
	}
	raised := c.raise(finding)
	c.explains(raised, topicServing, host.Name)
	c.makeCause(raised, host.Name) // Its own kubelet, scheduler and controller manager are such clients.
	return true
}
