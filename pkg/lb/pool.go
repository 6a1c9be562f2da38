package lb

import (
	"cmp"
	"net"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Policy tunes [Compare]. The zero value is the cautious one.
type Policy struct {
	// JoinEnabled adds a node that is not ready as Up, and leaves it to the balancer's monitor.
	JoinEnabled bool
	// Prune removes the backends that belong to no node.
	Prune bool
}

// Entry is a backend beside its node. Either may be missing.
type Entry struct {
	// Node is empty for a stray backend.
	Node string `json:"node,omitempty"`
	// Backend is the pool's if InPool, and otherwise the one that the node would get.
	Backend cluster.Backend `json:"backend"`
	InPool  bool            `json:"pooled"`
	// Ready is true when the node's apiserver is.
	Ready bool `json:"ready"`
	// Drained is true when the node is out on purpose, or its Machine is being deleted.
	Drained bool `json:"drained,omitempty"`
	// Want is the state to give the backend, and empty if it is to be left alone.
	Want State `json:"want,omitempty"`
}

// Serving reports whether the balancer sends requests to a ready apiserver here.
func (e Entry) Serving() bool {
	return e.InPool && e.Ready && e.Backend.Enabled && !e.Backend.Partial && e.Backend.Health != cluster.Failed
}

// ServesAny reports whether the balancer sends requests to a ready apiserver on one of the nodes.
func ServesAny(s *cluster.Snapshot, nodes []string) bool {
	serves := func(e Entry) bool { return e.Serving() && slices.Contains(nodes, e.Node) }
	return slices.ContainsFunc(Compare(s, Policy{}), serves)
}

// Ready uses the apiserver's own /readyz, and Cluster API's verdict where that cannot be asked.
func Ready(node *cluster.Node) bool {
	if node.APIServer.Probe.State == cluster.Unknown && node.Machine != nil {
		return node.Machine.APIServerHealthy
	}
	return node.APIServer.Probe.OK()
}

// BackendOf returns the node's backend and true, or the one to add for it and false.
func BackendOf(pool *cluster.Balancer, node *cluster.Node) (backend cluster.Backend, pooled bool) {
	backend = cluster.Backend{Name: node.Name, Address: cmp.Or(node.Addresses...), Port: node.APIPort}
	if node.Machine != nil {
		backend.Name = cmp.Or(node.Machine.Infrastructure, node.Machine.Name)
	}
	i := slices.IndexFunc(pool.Backends, func(b cluster.Backend) bool { return pointsAt(b, node) })
	if i >= 0 {
		return pool.Backends[i], true
	}
	return backend, false
}

// FillAddresses gives each Machine that shows no address yet that of the Octavia member with its name. Cluster API
// Provider OpenStack adds a member, enabled, before it publishes the address. Until then the member would pass for a
// stray, and nothing would disable it.
func FillAddresses(s *cluster.Snapshot) {
	if s.Balancer == nil || s.Balancer.Kind != "octavia" {
		return
	}
	for i := range s.Nodes {
		node := &s.Nodes[i]
		if len(node.Addresses) > 0 || node.Machine == nil || node.Machine.Infrastructure == "" {
			continue
		}
		for _, backend := range s.Balancer.Backends {
			if backend.Name == node.Machine.Infrastructure {
				node.Addresses = []string{backend.Address}
			}
		}
	}
}

func pointsAt(b cluster.Backend, node *cluster.Node) bool {
	url := "https://" + net.JoinHostPort(b.Address, "1")
	return b.Port == node.APIPort && cluster.PointsAt([]string{url}, append([]string{node.Name}, node.Addresses...))
}

// Compare compares the pool with the control plane, and says which state each backend should have.
// The nodes come first, in their order. It returns nothing if the pool was not read.
func Compare(s *cluster.Snapshot, policy Policy) []Entry {
	if s.Balancer == nil || !s.Balancer.Answer.OK() {
		return nil
	}
	var entries []Entry
	for i := range s.Nodes {
		node := &s.Nodes[i]
		deleting := node.Machine != nil && node.Machine.Deleting
		e := Entry{Node: node.Name, Ready: Ready(node), Drained: node.BackendDrained || deleting}
		e.Backend, e.InPool = BackendOf(s.Balancer, node)
		if e.Backend.Address != "" {
			e.Want = want(s, node, e, policy)
			entries = append(entries, e)
		}
	}
	if len(s.Balancer.Backends) == 0 && !slices.ContainsFunc(entries, func(e Entry) bool { return e.Want == Up }) {
		// kubeadm talks to its first apiserver through the balancer, so that one cannot wait to be ready.
		i := slices.IndexFunc(entries, func(e Entry) bool { return !e.Drained })
		if i >= 0 {
			entries[i].Want = Up
		}
	}
	entries = append(entries, strays(s, policy)...)
	keepOneEnabled(entries)
	return entries
}

// strays returns the backends that belong to no node.
func strays(s *cluster.Snapshot, policy Policy) []Entry {
	var entries []Entry
	allObserved := len(s.Nodes) > 0 && s.Observed(cluster.SourceNodes) && s.Observed(cluster.SourceMachines)
	for _, backend := range s.Balancer.Backends {
		if !slices.ContainsFunc(s.Nodes, func(node cluster.Node) bool { return pointsAt(backend, &node) }) {
			stray := Entry{Backend: backend, InPool: true}
			if policy.Prune && allObserved {
				stray.Want = Absent
			}
			entries = append(entries, stray)
		}
	}
	return entries
}

func want(s *cluster.Snapshot, node *cluster.Node, e Entry, policy Policy) State {
	enabled := e.InPool && e.Backend.Enabled
	// If the Nodes could not be read, a disabled backend may have been drained on purpose.
	drainUnknown := node.Machine == nil && !s.Observed(cluster.SourceNodes)
	switch {
	case e.Drained && enabled:
		return Down
	case e.Drained, e.InPool && drainUnknown:
	case e.Ready && (!enabled || e.Backend.Partial), !e.InPool && policy.JoinEnabled:
		return Up
	case !e.InPool, enabled && !e.Ready && !policy.JoinEnabled && neverStarted(s, node):
		return Down
	}
	return ""
}

// neverStarted is true for a Machine whose apiserver has never run. A provider may have enabled its
// backend already. One that has run is left to the monitor.
func neverStarted(s *cluster.Snapshot, node *cluster.Node) bool {
	if node.Machine == nil {
		return false
	}
	provisioning := node.Machine.Phase == "Pending" || node.Machine.Phase == "Provisioning"
	hasNoNode := node.UID == "" && s.Observed(cluster.SourceNodes)
	return provisioning || hasNoNode
}

// keepOneEnabled disables nothing unless a ready node serves, or is about to.
func keepOneEnabled(entries []Entry) {
	willServe := func(e Entry) bool { return e.Serving() && e.Want == "" || e.Ready && e.Want == Up }
	if slices.ContainsFunc(entries, willServe) {
		return
	}
	for i, e := range entries {
		if e.InPool && e.Backend.Enabled && e.Want != Up {
			entries[i].Want = ""
		}
	}
}
