package health

import (
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// checkDependents finds the clients that would lose the API with one node, and outdated lists of apiservers.
func (c *setupChecker) checkDependents() {
	if !c.Observed(cluster.SourceNodes) {
		return
	}
	dependents := map[string]*grouped{}
	var stale grouped
	for _, client := range c.Setup.Clients {
		nodes, strangers := c.sortAddresses(client.Addresses)
		// Among apiservers, any other address is that of a node which has left. Alone, it is a load balancer's.
		listsNodes := client.Proxied || len(nodes) > 0
		single := len(nodes) == 1 && nodes[0] != client.Host && len(c.Nodes) > 1
		if single && (client.Proxied || len(strangers) == 0) {
			if dependents[nodes[0]] == nil {
				dependents[nodes[0]] = &grouped{}
			}
			dependents[nodes[0]].add(client.Name, client.Host)
		} else if fact := c.staleness(client, nodes, strangers); listsNodes && fact != "" {
			stale.add(fact, client.Host)
		}
	}
	for _, node := range c.Nodes {
		if dependents[node.Name] != nil {
			c.reportDependents(node.Name, dependents[node.Name])
		}
	}
	c.reportStaleLists(&stale)
}

// checkConfigMapServers finds a ConfigMap that was forgotten when the endpoint changed, or a node left.
func (c *setupChecker) checkConfigMapServers() {
	all := c.servedNames()
	unseen := slices.ContainsFunc(all, func(s served) bool {
		return s.host.Handshake.Untrusted || s.host.Component(nameAPIServer).Flag("tls-sni-cert-key") != nil
	})
	if unseen || len(all) < len(c.Nodes) || c.Setup.Kubeadm == nil {
		return
	}
	var facts []string
	for _, client := range c.Setup.Clients {
		server := client.Addresses[0]
		// The check of the certificates' names reports the endpoint itself.
		if client.Host == "" && server != c.Setup.Kubeadm.EndpointHost && holders(all, server) == 0 {
			facts = append(facts, client.Name+" names "+server+", which is in no apiserver's certificate")
		}
	}
	if len(facts) == 0 {
		return
	}
	c.raise(Finding{
		Check:    CheckStaleList,
		Severity: SeverityWarning,
		Subject:  subjectAPI,
		Message:  strings.Join(facts, "; "),
		Effect:   "A node that joins, or a kube-proxy that starts, cannot reach the API.",
		Hint:     "Put the endpoint there. kube-proxy is in the namespace kube-system, cluster-info in kube-public.",
	})
}

func (c *setupChecker) sortAddresses(addresses []string) (nodes, strangers []string) {
	for _, address := range addresses {
		if node := c.nodeAt(address); node != nil {
			nodes = appendNew(nodes, node.Name)
		} else {
			strangers = append(strangers, address)
		}
	}
	return nodes, strangers
}

func (c *setupChecker) staleness(client cluster.APIClient, listed, strangers []string) string {
	var facts, omitted []string
	if len(strangers) > 0 {
		facts = append(facts, "lists "+list(strangers)+", where there is no control-plane node")
	}
	for _, node := range c.Nodes {
		if client.Proxied && !slices.Contains(listed, node.Name) {
			omitted = append(omitted, node.Name)
		}
	}
	if len(omitted) > 0 {
		facts = append(facts, "leaves out "+list(omitted))
	}
	if len(facts) == 0 {
		return ""
	}
	return client.Source + " " + strings.Join(facts, ", and ")
}

func (c *setupChecker) reportDependents(node string, clients *grouped) {
	var names []string
	for _, name := range clients.keys {
		hosts := clients.names[name]
		if hosts[0] != "" {
			name += " on " + firstFew(hosts, ", ")
		}
		names = append(names, name)
	}
	fact := "no other apiserver is known to " + strings.Join(names, "; ")
	if cause := c.causes[node]; cause != nil && c.apiServerFails(node) {
		cause.Symptoms = append(cause.Symptoms, fact)
		return
	}
	c.raise(Finding{
		Check:    CheckSingleNode,
		Severity: SeverityWarning,
		Subject:  node,
		Message:  fact,
		Effect:   "If " + node + " fails, they lose the API, although the control plane goes on.",
		Hint: "Point them at a load balancer, a virtual IP or every node: the server in each kubeconfig, " +
			"or its name in /etc/hosts. docs/endpoints.md lists the places.",
	})
}

func (c *setupChecker) reportStaleLists(stale *grouped) {
	if len(stale.keys) == 0 {
		return
	}
	var facts []string
	for _, fact := range stale.keys {
		facts = append(facts, "on "+firstFew(stale.names[fact], ", ")+", "+fact)
	}
	c.raise(Finding{
		Check:    CheckStaleList,
		Severity: SeverityWarning,
		Subject:  subjectControlPlane,
		Message:  firstFew(facts, "; "),
		Effect:   "Those hosts wait for dead addresses, and lose the API once the nodes that they list are gone.",
		Hint:     "List the nodes in that file, or have the installer write it again, and reload its proxy.",
	})
}
