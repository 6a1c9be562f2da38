package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Target binds a name to the objects that it meant when the operation was confirmed, since names are reused.
// It is one host or Machine, whereas a [cluster.Target] is a whole cluster.
type Target struct {
	Name       string `json:"name"`
	Machine    string `json:"machine,omitempty"`
	MachineUID string `json:"machineUID,omitempty"`
	NodeUID    string `json:"nodeUID,omitempty"`
	// Unhealthy is true if it was confirmed as unhealthy. Its faults then hold no step up.
	Unhealthy bool `json:"unhealthy,omitempty"`

	// Worker is true if it is a worker before it joins, or after it leaves. Its Node, kubelet and pods then stay.
	// In a [Turn], it is true for a worker, which no Snapshot holds.
	Worker bool `json:"worker,omitempty"`

	// Host is its name in the inventory, and MachineID that host's /etc/machine-id.
	Host      string `json:"host,omitempty"`
	MachineID string `json:"machineID,omitempty"`
	// Address is where its peers reach it.
	Address string `json:"address,omitempty"`
	// MemberID is zero for a host that has yet to join. Its member is then found by Address.
	MemberID cluster.ID `json:"member,omitempty"`
	PeerURLs []string   `json:"peerURLs,omitempty"`

	// Backend is the backend that it has in the load balancer, or would get. Backend.Enabled, InPool, Cordoned and
	// BackendDrained are as they were at confirmation, which is what a rollback restores.
	Backend        *cluster.Backend `json:"backend,omitempty"`
	InPool         bool             `json:"pooled,omitempty"`
	Cordoned       bool             `json:"cordoned,omitempty"`
	BackendDrained bool             `json:"drained,omitempty"`
	// OwnBackend is true when the backend has the host's name, and so was made for it.
	OwnBackend bool `json:"ownBackend,omitempty"`

	// The preflight checks find the following for a node that takes a [Turn].

	// Pinned is true if another node's /etc/hosts names it, and InProxies if each worker's own proxy lists it.
	Pinned    bool `json:"pinned,omitempty"`
	InProxies bool `json:"inProxies,omitempty"`

	// The preflight checks find the following for a host that joins.

	// StaleFiles are from an earlier cluster, and are moved away first.
	StaleFiles []string `json:"leftovers,omitempty"`
	// MissingImages are pulled first.
	MissingImages []string `json:"images,omitempty"`
	// Registration is nil for an etcd host, and in some records of version 1.
	Registration *Registration `json:"registration,omitempty"`
}

// Registration is how a new Node is to look. It is recorded because the Node that it replaces may be gone by then.
type Registration struct {
	// Like is the one peer that it is to resemble, if the user chose one.
	Like string `json:"like,omitempty"`
	// Replaces is the node whose place it takes, if any.
	Replaces string            `json:"replaces,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	Taints   []Taint           `json:"taints,omitempty"`
}

// Taint is one of a Node's taints.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// Bind returns what a host's name means now.
func Bind(s *cluster.Snapshot, name string) Target {
	target := Target{Name: name}
	node := s.Node(name)
	host := s.Host(name)
	if host != nil {
		target.Host = host.InventoryName
		target.MachineID = host.MachineID
	}
	if node == nil {
		node = futureNode(s, name, host)
	}
	target.NodeUID = node.UID
	target.Cordoned = node.Cordoned
	target.BackendDrained = node.BackendDrained
	if node.Machine != nil {
		target.Machine = node.Machine.Name
		target.MachineUID = node.Machine.UID
	}
	member := s.Membership().OnHost(name)
	if member != nil {
		target.MemberID = member.ID
		target.PeerURLs = member.PeerURLs
	}
	if len(node.Addresses) > 0 {
		target.Address = node.Addresses[0]
	}
	if s.Balancer != nil && target.Address != "" {
		b, inPool := lb.BackendOf(s.Balancer, node)
		target.Backend = &cluster.Backend{Name: b.Name, Address: b.Address, Port: b.Port, Enabled: b.Enabled}
		target.InPool = inPool
		fresh, _ := lb.BackendOf(&cluster.Balancer{}, node)
		target.OwnBackend = slices.Contains([]string{fresh.Name, name, target.Machine}, b.Name)
	}
	return target
}

// futureNode describes the node that a spare host, which may be nil, would become.
func futureNode(s *cluster.Snapshot, name string, host *cluster.Host) *cluster.Node {
	node := &cluster.Node{Name: name}
	if host != nil {
		node.Addresses = host.Addresses
	}
	if len(s.Nodes) > 0 {
		node.APIPort = s.Nodes[0].APIPort
	}
	return node
}

// BindMember returns a target that stands for an etcd member alone.
func BindMember(member cluster.MemberStatus) Target {
	return Target{Name: member.DisplayName(), MemberID: member.ID, PeerURLs: member.PeerURLs}
}

// MemberIn returns the target's etcd member, or nil if it has none.
func (t *Target) MemberIn(membership cluster.Membership) *cluster.MemberStatus {
	byAddress := t.MemberID == 0 && t.Address != ""
	for i, member := range membership.Members {
		if member.ID == t.MemberID || byAddress && cluster.PointsAt(member.PeerURLs, []string{t.Address}) {
			return &membership.Members[i]
		}
	}
	return nil
}

// Names returns the targets' names.
func Names(targets []Target) []string {
	var names []string
	for _, target := range targets {
		names = append(names, target.Name)
	}
	return names
}

// Includes reports whether one of the targets has that name.
func Includes(targets []Target, name string) bool {
	return slices.ContainsFunc(targets, func(t Target) bool { return t.Name == name })
}

// IncludesMachine reports whether one of the targets is the Machine with that UID.
func IncludesMachine(targets []Target, uid string) bool {
	return slices.ContainsFunc(targets, func(t Target) bool { return t.MachineUID == uid })
}
