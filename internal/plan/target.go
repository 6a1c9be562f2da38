package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Target binds a name to the things that it meant at confirmation, since names recur.
type Target struct {
	Name       string `json:"name"`
	Machine    string `json:"machine,omitempty"`
	MachineUID string `json:"machineUID,omitempty"`
	NodeUID    string `json:"nodeUID,omitempty"`
	// Unhealthy is true if it was confirmed as sick, which exempts it from the gates.
	Unhealthy bool `json:"unhealthy,omitempty"`

	// Host is its name in the inventory, and MachineID that host's /etc/machine-id.
	Host      string `json:"host,omitempty"`
	MachineID string `json:"machineID,omitempty"`
	// Address is where its peers reach it.
	Address string `json:"address,omitempty"`
	// Member is zero for a host that has yet to join, and is then known by its Address.
	Member   cluster.ID `json:"member,omitempty"`
	PeerURLs []string   `json:"peerURLs,omitempty"`

	// Backend is its place in the load balancer. Pooled says whether the pool had it, and
	// Backend.Enabled how. Like Cordoned and Drained, they are what an undoing goes back to.
	Backend  *cluster.Backend `json:"backend,omitempty"`
	Pooled   bool             `json:"pooled,omitempty"`
	Cordoned bool             `json:"cordoned,omitempty"`
	Drained  bool             `json:"drained,omitempty"`

	// OwnBackend is true when the backend bears the host's name, so was made for it.
	OwnBackend bool `json:"ownBackend,omitempty"`

	// Leftovers are to be set aside, and Images pulled, before it joins.
	Leftovers []string `json:"leftovers,omitempty"`
	Images    []string `json:"images,omitempty"`
	// Registration is set for a host that joins a kubeadm control plane.
	Registration *Registration `json:"registration,omitempty"`
}

// Seat returns the target's etcd member, or nil if it has none.
func (t *Target) Seat(members cluster.Membership) *cluster.MemberStatus {
	for i, seat := range members.Members {
		if seat.ID == t.Member || t.Member == 0 && t.Address != "" && cluster.PointsAt(seat.PeerURLs, []string{t.Address}) {
			return &members.Members[i]
		}
	}
	return nil
}

func bind(s *cluster.Snapshot, names, unhealthy []string) []Target {
	var targets []Target
	for _, name := range names {
		target := Bind(s, name)
		target.Unhealthy = slices.Contains(unhealthy, name)
		targets = append(targets, target)
	}
	return targets
}

// Bind returns what a host's name means now.
func Bind(s *cluster.Snapshot, name string) Target {
	target := Target{Name: name}
	place := &cluster.Node{Name: name}
	if host := s.Host(name); host != nil {
		target.Host, target.MachineID, place.Addresses = host.InventoryName, host.MachineID, host.Addresses
	}
	if node := s.Node(name); node != nil {
		place, target.NodeUID, target.Cordoned, target.Drained = node, node.UID, node.Cordoned, node.BackendDrained
		if node.Machine != nil {
			target.Machine, target.MachineUID = node.Machine.Name, node.Machine.UID
		}
	} else if len(s.Nodes) > 0 {
		place.APIPort = s.Nodes[0].APIPort
	}
	if seat := s.Membership().OnHost(name); seat != nil {
		target.Member, target.PeerURLs = seat.ID, seat.PeerURLs
	}
	if len(place.Addresses) > 0 {
		target.Address = place.Addresses[0]
	}
	if s.Balancer != nil && target.Address != "" {
		backend, pooled := lb.BackendOf(s.Balancer, place)
		target.Backend = &cluster.Backend{Name: backend.Name, Address: backend.Address, Port: backend.Port, Enabled: backend.Enabled}
		own, _ := lb.BackendOf(&cluster.Balancer{}, place)
		target.Pooled, target.OwnBackend = pooled, slices.Contains([]string{own.Name, name, target.Machine}, backend.Name)
	}
	return target
}

// Names returns the targets' names.
func Names(targets []Target) []string {
	var all []string
	for _, target := range targets {
		all = append(all, target.Name)
	}
	return all
}
