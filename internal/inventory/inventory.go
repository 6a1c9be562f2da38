// Package inventory says which hosts a cluster has and how to log in to them. It reads KubeKey's and Ansible's files,
// which it never writes, or takes the hosts from the cluster itself.
package inventory

import (
	"net/netip"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

// Inventory is a set of hosts that passed every check.
type Inventory struct {
	// Path is empty if the hosts do not come from a file.
	Path   string
	Format Format
	// Hosts are in file order.
	Hosts []Host
	// These name each host once, those of nested groups first.
	ControlPlane, Workers, Etcd []string
	Vars                        Vars
	// Warnings name what was ignored although it looks as if it was meant for us.
	Warnings []string

	groups map[string]*group
	// groupsLine is where a missing group would be added.
	groupsLine int
}

// Format is where an inventory comes from.
type Format int

// The formats.
const (
	KubeKeyV4 Format = iota
	KubeKeyV3
	Ansible
	// Discovered hosts come from the command line and from the cluster.
	Discovered
)

// Role is one of the groups that mean something to us.
type Role int

// The roles.
const (
	ControlPlane Role = iota
	Workers
	Etcd
)

// groupNames returns what the format calls a role, the current name first.
func (f Format) groupNames(role Role) []string {
	switch {
	case role == Etcd:
		return []string{"etcd"}
	case f == KubeKeyV3 && role == ControlPlane:
		return []string{"control-plane", "master"}
	case f == KubeKeyV3:
		return []string{"worker"}
	case f == Ansible && role == ControlPlane:
		return []string{"kube_control_plane", "kube-master", "kube_master"}
	case f == Ansible:
		return []string{"kube_node", "kube-node"}
	case role == ControlPlane:
		return []string{"kube_control_plane"}
	}
	return []string{"kube_worker"}
}

// members returns the field that lists the hosts of a role.
func (inv *Inventory) members(role Role) *[]string {
	return [...]*[]string{ControlPlane: &inv.ControlPlane, Workers: &inv.Workers, Etcd: &inv.Etcd}[role]
}

// Host is one machine.
type Host struct {
	Name              string
	SSH               host.Target
	InternalAddresses []netip.Addr
	Line              int
	// Unlisted is true if no file describes the host, so that its Name may be an address or an alias.
	Unlisted bool

	// otherAddresses are those that the host itself reported.
	otherAddresses []string
}

// Host finds a host by its name in the inventory.
func (inv *Inventory) Host(name string) (Host, bool) {
	i := slices.IndexFunc(inv.Hosts, func(h Host) bool { return h.Name == name })
	if i < 0 {
		return Host{}, false
	}
	return inv.Hosts[i], true
}

// addresses returns everything that a URL or a Node may call the host.
func (h Host) addresses() []string {
	addresses := append([]string{h.Name, h.SSH.Address}, h.otherAddresses...)
	for _, address := range h.InternalAddresses {
		addresses = append(addresses, address.String())
	}
	return addresses
}

// Vars holds spec.vars, less the connector, by dotted key. A list of plain values is joined with commas.
// For KubeKey v3 it also holds the rest of spec, such as etcd.type. For Ansible it holds only our own settings.
// Any value may be a password, so each is kept as a Secret.
type Vars map[string]host.Secret

// Get returns a value as it was typed, or "" if it is not set.
func (v Vars) Get(key string) string { return v[key].Reveal() }
