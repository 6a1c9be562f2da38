package scenario

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const day = 24 * time.Hour

// Now is the time of every Snapshot.
func Now() time.Time { return time.Date(2030, time.June, 1, 12, 0, 0, 0, time.UTC) }

// Cluster is the truth about a control plane. Tests may change its fields between Snapshots.
type Cluster struct {
	Hosts []*Host
	// ControlPlane is nil unless Cluster API manages the nodes.
	ControlPlane               *cluster.ControlPlane
	External, Inventory, NoAPI bool
	// Endpoint is the state of the API endpoint.
	Endpoint cluster.State
	// Leader leads for as long as it can.
	Leader string
	// Pool is nil unless a load balancer is known.
	Pool *cluster.Balancer
	// VIP is nil unless the nodes have a virtual IP.
	VIP *VIP

	unstarted []cluster.Member
	details   []func(*cluster.Snapshot)
	created   int
}

// Host is one machine.
type Host struct {
	Name, Address, Zone, MemberName string
	ID                              cluster.ID
	Created                         time.Time
	Machine                         *cluster.Machine
	// ControlPlane hosts run an apiserver, Registered ones have a Node, and Member ones run etcd.
	ControlPlane, Registered, Member, Learner bool
	Off, Partitioned, Vanished                bool
	// Reset hosts have nothing of Kubernetes on their disks, though their Nodes may be left.
	Reset, Cordoned, Drained bool
	// Alone is the cluster ID under which its member leads only itself.
	Alone cluster.ID
	// Faults holds stop, remove-pod, crash or unseen, by process.
	Faults map[string]string
	VIP    VIPHost
}

// Stacked returns a healthy kubeadm cluster with etcd on its nodes.
func Stacked(nodes int) *Cluster { return External(nodes, 0) }

// External returns a healthy kubeadm cluster with that many etcd hosts.
func External(nodes, members int) *Cluster {
	return (&Cluster{External: members > 0, Endpoint: cluster.OK}).populate(nodes, members)
}

// CAPI returns a healthy Cluster API cluster. With no members of its own, etcd is stacked.
func CAPI(nodes, members int) *Cluster {
	field := cluster.Field{Kind: "KubeadmControlPlane", Name: "wl-cp", UID: "uid-wl-cp", Path: "spec.replicas"}
	plane := &cluster.ControlPlane{Name: "wl-cp", Replicas: nodes, Field: field}
	return (&Cluster{External: members > 0, Endpoint: cluster.OK, ControlPlane: plane}).populate(nodes, members)
}

func (c *Cluster) populate(nodes, members int) *Cluster {
	for i := range nodes {
		c.Join(fmt.Sprint("cp", i+1))
	}
	for i := range members {
		c.Join(fmt.Sprint("e", i+1))
	}
	return c
}

// Spare adds a host that runs nothing, and is newer than all others.
func (c *Cluster) Spare(name string) *Host {
	c.created++
	h := &Host{
		Name:       name,
		MemberName: name,
		ID:         cluster.ID(0xa0 + c.created),
		Created:    Now().Add(time.Duration(c.created-100) * day),
		Faults:     map[string]string{},
	}
	number := 50 + c.created
	_, _ = fmt.Sscan(strings.TrimLeft(name, "cpe"), &number) // Any other name keeps the default.
	if h.forEtcd() {
		number += 90
	}
	h.Address = fmt.Sprint("10.0.0.", 10+number)
	c.Hosts = append(c.Hosts, h)
	return h
}

// Join makes a spare, or a new host, a healthy part of the control plane.
func (c *Cluster) Join(name string) *Host {
	h := c.Host(name)
	if h == nil {
		h = c.Spare(name)
	}
	h.ControlPlane = !h.forEtcd()
	h.Registered = !h.forEtcd()
	h.Member = h.forEtcd() == c.External
	if c.ControlPlane != nil && h.ControlPlane {
		h.Machine = &cluster.Machine{Name: "m-" + name, UID: "machine-" + h.ID.String(), Phase: "Running"}
	}
	return h
}

// Leave removes a host and every trace of it.
func (c *Cluster) Leave(name string) {
	c.Hosts = slices.DeleteFunc(c.Hosts, func(h *Host) bool { return h.Name == name })
}

// Host returns the host of that name, or nil.
func (c *Cluster) Host(name string) *Host {
	i := slices.IndexFunc(c.Hosts, func(h *Host) bool { return h.Name == name })
	if i >= 0 {
		return c.Hosts[i]
	}
	return nil
}

// Quorum reports whether a majority of the voters is in touch.
func (c *Cluster) Quorum() bool {
	voters, live := 0, 0
	for _, member := range c.members() {
		if !member.Learner {
			voters++
		}
	}
	for _, h := range c.Hosts {
		if h.votes() {
			live++
		}
	}
	return live >= cluster.Majority(voters)
}

func (h *Host) forEtcd() bool { return strings.HasPrefix(h.Name, "e") }

func (h *Host) runs(process string) bool {
	return !h.Off && (h.Faults[process] == "" || h.Faults[process] == "unseen")
}

func (h *Host) votes() bool {
	return h.Member && !h.Learner && h.runs("etcd") && !h.Partitioned && h.Alone == 0
}

func (h *Host) url(port int) string { return fmt.Sprintf("https://%s:%d", h.Address, port) }

func (h *Host) member() cluster.Member {
	return cluster.Member{
		ID:         h.ID,
		Name:       h.MemberName,
		PeerURLs:   []string{h.url(2380)},
		ClientURLs: []string{h.url(2379)},
		Learner:    h.Learner,
	}
}

func (c *Cluster) members() []cluster.Member {
	var members []cluster.Member
	for _, h := range c.Hosts {
		if h.Member {
			members = append(members, h.member())
		}
	}
	return append(members, c.unstarted...)
}

func (c *Cluster) leader() cluster.ID {
	h := c.Host(c.Leader)
	if h != nil && h.votes() {
		return h.ID
	}
	return c.Hosts[slices.IndexFunc(c.Hosts, (*Host).votes)].ID
}
