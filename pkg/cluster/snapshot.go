// Package cluster describes a Kubernetes control plane as plain data.
//
// A [Snapshot] is everything that was seen at one moment, including what could not be seen and why.
// The package does no I/O and reads no clock. Its structs gain fields between releases, so build
// them with field names.
package cluster

import "time"

// Snapshot is one observation of a control plane.
type Snapshot struct {
	// Time is the API server's clock, or the observer's when no server answered.
	Time   time.Time `json:"time"`
	Target Target    `json:"target"`
	// API is nil when no Kubernetes API was configured.
	API *API `json:"api,omitempty"`
	// Nodes holds every host that a Node, a static pod, a Machine or its own disk places in the
	// control plane, ordered by name.
	Nodes []Node `json:"nodes,omitempty"`
	Etcd  Etcd   `json:"etcd"`
	// Hosts is empty without an inventory, and keeps the file's order.
	Hosts []Host `json:"hosts,omitempty"`
	// Distribution is nil for kubeadm's layout, and where nothing shows another.
	Distribution *Distribution `json:"distribution,omitempty"`
	// Balancer is nil when none is known.
	Balancer *Balancer `json:"balancer,omitempty"`
	// VirtualIP is nil unless keepalived or kube-vip was found on the control-plane nodes.
	VirtualIP *VirtualIP `json:"virtualIP,omitempty"`
	// Leases are the leader-election Leases of the controller manager and the scheduler.
	Leases []Lease `json:"leases,omitempty"`
	// ControlPlane is nil unless a KubeadmControlPlane manages the nodes.
	ControlPlane *ControlPlane `json:"controlPlane,omitempty"`
	// Groups holds every Machine of a Cluster API cluster, workers too. It is read only for a rollout.
	Groups []Group `json:"groups,omitempty"`
	// Serving is nil unless the observation was thorough, and the API answered.
	Serving *Serving `json:"serving,omitempty"`
	// Operation is the change that is running or was interrupted, if any.
	Operation *Operation `json:"operation,omitempty"`
	// Backups is nil if none is recorded, or the record was not read.
	Backups *Backups `json:"backups,omitempty"`
	// Setup and Load are nil unless the observation was thorough.
	Setup *Setup `json:"setup,omitempty"`
	Load  *Load  `json:"load,omitempty"`
	// ReadErrors lists the objects that could not be read.
	ReadErrors []ReadError `json:"gaps,omitempty"`
	// NotChecked lists what a thorough observation was not allowed to look at, or got no answer about.
	NotChecked []NotChecked `json:"notChecked,omitempty"`
}

// NotChecked is a check that was left out.
type NotChecked struct {
	What string `json:"what"`
	Why  string `json:"why"`
}

// Target names the cluster that was observed.
type Target struct {
	// Name and Namespace are those of the Cluster API Cluster, and empty for any other cluster.
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Context is the kubeconfig context that was used.
	Context string `json:"context,omitempty"`
	// Server is the URL of the observed cluster's own API.
	Server string `json:"server,omitempty"`
}

// API is what the cluster's API endpoint gave.
type API struct {
	// Answer says whether the endpoint served reads.
	Answer ProbeResult `json:"answer"`
	// Readyz is the endpoint's own /readyz.
	Readyz ProbeResult `json:"readyz"`
	// Detour names the node whose apiserver was asked directly because the endpoint failed.
	Detour string `json:"detour,omitempty"`
	// CAs are the fingerprints of the authorities that the kubeconfig trusts, or that the cluster publishes.
	CAs []string `json:"cas,omitempty"`
	// Certificates are the client and CA certificates of the kubeconfig in use.
	Certificates []Certificate `json:"certificates,omitempty"`
}

// Lease is a component's leader-election record.
type Lease struct {
	Component string `json:"component"`
	// Holder is the node that holds the Lease.
	Holder   string        `json:"holder,omitempty"`
	Renewed  time.Time     `json:"renewed"`
	Duration time.Duration `json:"duration"`
	// Acquired is when the holder took it.
	Acquired time.Time `json:"acquired,omitzero"`
	// Read is when the Lease was read, if that was before [Snapshot.Time].
	Read time.Time `json:"read,omitzero"`
}

// Operation is a change to the control plane that has begun and not ended.
type Operation struct {
	// Summary says what it does, such as "scale from 3 to 5".
	Summary string `json:"summary"`
	// Command is the command line that finishes it.
	Command string    `json:"command"`
	Actor   string    `json:"actor"`
	Started time.Time `json:"started"`
	// Running is false once the process that ran it has stopped renewing its lock.
	Running bool `json:"running"`
}

// Source is a kind of object that a Snapshot is built from.
type Source string

// The sources that a [ReadError] can name.
const (
	SourceNodes     Source = "Nodes"
	SourcePods      Source = "control-plane Pods"
	SourceLeases    Source = "leader Leases"
	SourceMachines  Source = "Cluster API objects"
	SourceOperation Source = "operation record"
)

// ReadError is a source that could not be read, with the cause.
type ReadError struct {
	Source Source      `json:"source"`
	Answer ProbeResult `json:"answer"`
}

// Observed reports whether source was read, so that an object absent from the Snapshot does not exist.
func (s *Snapshot) Observed(source Source) bool {
	for _, readErr := range s.ReadErrors {
		if readErr.Source == source {
			return false
		}
	}
	return source == SourceMachines || source == SourceOperation || s.API != nil
}

// Node returns the node of that name, or of the Machine of that name, or nil.
func (s *Snapshot) Node(name string) *Node {
	for i := range s.Nodes {
		if s.Nodes[i].Name == name {
			return &s.Nodes[i]
		}
	}
	for i := range s.Nodes {
		machine := s.Nodes[i].Machine
		if machine != nil && machine.Name == name {
			return &s.Nodes[i]
		}
	}
	return nil
}
