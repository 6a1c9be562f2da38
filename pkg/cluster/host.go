package cluster

import (
	"slices"
	"time"
)

// Host is a machine that the inventory lists for the control plane or for etcd. It may be a spare.
type Host struct {
	// Name is its Node's name if it has one, so that a host goes by one name in a Snapshot.
	Name          string `json:"name"`
	InventoryName string `json:"inventoryName"`
	// Addresses are IP addresses and host names, the one that peers use first.
	Addresses []string `json:"addresses,omitempty"`
	// The inventory's groups say what the host is meant to be, not what it is.
	ControlPlaneGroup bool `json:"controlPlaneGroup,omitempty"`
	WorkerGroup       bool `json:"workerGroup,omitempty"`
	EtcdGroup         bool `json:"etcdGroup,omitempty"`

	// SSH says whether the host could be read. The fields below are set when it is OK.
	SSH       ProbeResult `json:"ssh"`
	MachineID string      `json:"machineID,omitempty"`
	// CA is the fingerprint of the Kubernetes CA on its disk, comparable with [API.CAs].
	CA string `json:"ca,omitempty"`
	// Joined is true when its kubelet has credentials for a cluster.
	Joined bool `json:"joined,omitempty"`
	// StaticPods names the files in its manifests directory.
	StaticPods []string `json:"staticPods,omitempty"`
	// EtcdService is nil unless etcd is set up as a systemd service.
	EtcdService *EtcdService `json:"etcdService,omitempty"`
	// OperationUnfinished is true while the host keeps the record of an operation, which only a renewal does.
	OperationUnfinished bool `json:"operationUnfinished,omitempty"`
	// UnfinishedRestore is the restore or recovery of which the host keeps a record, if any.
	UnfinishedRestore *Operation `json:"unfinishedRestore,omitempty"`
	// LostMembers are the peer URLs of the members that a restore or a recovery on this host has gone on without.
	LostMembers []string `json:"lostMembers,omitempty"`
	// Disk is nil unless the observation is for a restore or a recovery.
	Disk *Disk `json:"disk,omitempty"`
	// APIServerStopped is true if kubectl-cp has stopped its apiserver, and not started it again.
	APIServerStopped bool `json:"apiServerStopped,omitempty"`
}

// Unreachable reports whether nothing on a host answers, not even with a refusal.
func (s *Snapshot) Unreachable(name string) bool {
	var results []ProbeResult
	host := s.Host(name)
	if host != nil {
		results = append(results, host.SSH)
	}
	node := s.Node(name)
	if node != nil {
		results = append(results, node.Kubelet, node.APIServer.Probe)
	}
	for _, e := range s.Etcd.Endpoints {
		if e.Host == name {
			results = append(results, e.Answer)
		}
	}
	timedOut := slices.ContainsFunc(results, func(r ProbeResult) bool { return r.State == NoResponse })
	return timedOut && !slices.ContainsFunc(results, ProbeResult.Responded)
}

// EtcdService is an etcd that systemd runs.
type EtcdService struct {
	Active bool `json:"active"`
	// CreatedAt is when its data directory was created, if the file system records that.
	CreatedAt time.Time `json:"born,omitzero"`
}

// Host returns the inventory host that goes by that name, as a Node or in the inventory, or nil.
func (s *Snapshot) Host(name string) *Host {
	for i := range s.Hosts {
		if s.Hosts[i].Name == name {
			return &s.Hosts[i]
		}
	}
	for i := range s.Hosts {
		if s.Hosts[i].InventoryName == name {
			return &s.Hosts[i]
		}
	}
	return nil
}
