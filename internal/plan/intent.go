package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// Kind is a kind of operation.
type Kind string

// Intent is what the operator confirmed. It is stored in the cluster, so its JSON form may only
// grow, and a change of meaning needs a new journal version.
type Intent struct {
	Kind    Kind   `json:"kind"`
	Summary string `json:"summary"`
	// Request is the arguments that ask for this operation. The same ones resume it.
	Request []string `json:"request"`
	From    int      `json:"from"`
	To      int      `json:"to"`
	// Leaving is in the order of departure.
	Leaving []Target `json:"leaving,omitempty"`
	Staying []Target `json:"staying,omitempty"`
	Joining []Target `json:"joining,omitempty"`
	// Tolerance is the failures that the cluster can take afterwards.
	Tolerance int `json:"tolerance"`
	// Notes are shown with the plan, and Afterwards with the result.
	Notes      []string `json:"notes,omitempty"`
	Afterwards []string `json:"afterwards,omitempty"`
	// Field is where Cluster API keeps the count, and Count the value that it held.
	Field *cluster.Field `json:"field,omitempty"`
	Count int            `json:"count,omitempty"`
	// MarkOnly leaves the count to someone else.
	MarkOnly bool `json:"markOnly,omitempty"`
	// ID tells this operation's traces on hosts from those of another.
	ID string `json:"id,omitempty"`
	// EtcdCluster is the etcd that was confirmed. A restore makes another.
	EtcdCluster cluster.ID `json:"etcdCluster,omitempty"`
	// Through is the kind of load balancer that the operation keeps in step, if any.
	Through string `json:"through,omitempty"`
	// SaveFirst asks for a snapshot before the first change of membership.
	SaveFirst bool `json:"saveFirst,omitempty"`
	// DrainLimit bounds the drain of each node.
	DrainLimit time.Duration `json:"drainLimit,omitempty"`
	// EtcdServers is the list that the apiservers, and kubeadm, are to have in the end. Repointed are the nodes that restart.
	EtcdServers []string `json:"etcdServers,omitempty"`
	Repointed   []Target `json:"repointed,omitempty"`
	// Group is the UID of the object whose Machines are replaced, and Method how.
	Group  string         `json:"group,omitempty"`
	Method rollout.Method `json:"method,omitempty"`
	// After parts the old from the new: Machines by when they were made, and certificates by when they end.
	After time.Time `json:"after,omitzero"`
	// Short is how many of the workers that stay were missing or sick at confirmation.
	Short int `json:"short,omitempty"`
	// Interrupted is true when the run stops for a signal or its timeout, and not for a failure or for good.
	Interrupted bool `json:"-"`
	// Errands are the fixed steps of a short operation, which keeps no record.
	Errands []Step `json:"-"`
	// Monitor is the health check that an errand sets.
	Monitor *cluster.Monitor `json:"-"`
	// Traces tell the operator what the steps so far have left, and where.
	Traces []string `json:"traces,omitempty"`
	// Done holds the keys of the steps that were seen to succeed. It matters only for steps whose
	// effect cannot be read from the cluster.
	Done []string `json:"done,omitempty"`
	// Begun holds the keys of the steps that were started and not seen to succeed. They may have had any part of their effect.
	Begun []string `json:"begun,omitempty"`
}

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
}

// Seat returns the target's etcd member, or nil if it has none.
func (t *Target) Seat(members cluster.Membership) *cluster.Seat {
	for i, seat := range members.Seats {
		if seat.ID == t.Member || t.Member == 0 && t.Address != "" && cluster.PointsAt(seat.PeerURLs, []string{t.Address}) {
			return &members.Seats[i]
		}
	}
	return nil
}

// Touched names the inventory hosts that the operation touches.
func (i *Intent) Touched() []string {
	var hosts []string
	for _, t := range slices.Concat(i.Leaving, i.Joining, i.Repointed) {
		if t.Host != "" {
			hosts = append(hosts, t.Host)
		}
	}
	return hosts
}

// Trace adds to [Intent.Traces].
func (i *Intent) Trace(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(i.Traces, text) {
		i.Traces = append(i.Traces, text)
	}
}

// Target returns the confirmed target of that name, or nil.
func (i *Intent) Target(name string) *Target {
	for _, targets := range [][]Target{i.Leaving, i.Staying, i.Joining} {
		if at := slices.IndexFunc(targets, func(t Target) bool { return t.Name == name }); at >= 0 {
			return &targets[at]
		}
	}
	return nil
}

// Clone returns a copy that later progress does not touch.
func (i *Intent) Clone() Intent {
	clone := *i
	clone.Done, clone.Begun, clone.Traces = slices.Clone(i.Done), slices.Clone(i.Begun), slices.Clone(i.Traces)
	return clone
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
		place, target.NodeUID, target.Cordoned, target.Drained = node, node.UID, node.Cordoned, node.Drained
		if node.Machine != nil {
			target.Machine, target.MachineUID = node.Machine.Name, node.Machine.UID
		}
	} else if len(s.Nodes) > 0 {
		place.APIPort = s.Nodes[0].APIPort
	}
	if seat := s.Membership().On(name); seat != nil {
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
