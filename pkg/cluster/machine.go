package cluster

import "time"

// ControlPlane is a Cluster API KubeadmControlPlane.
type ControlPlane struct {
	Name string `json:"name"`
	// Replicas is the desired number of machines, which Field sets.
	Replicas int   `json:"replicas"`
	Field    Field `json:"field"`
	// Paused names the object that is paused, if any.
	Paused string `json:"paused,omitempty"`
	// Busy says which change the controller has not finished, other than scaling.
	Busy string `json:"busy,omitempty"`
	// Progress is the controller's own account of what its scaling waits for.
	Progress string `json:"progress,omitempty"`
}

// Field identifies the field of an object that sets the replicas, or a rollout's time.
type Field struct {
	// Kind is Cluster for a ClusterClass topology, and otherwise KubeadmControlPlane.
	Kind string `json:"kind"`
	Name string `json:"name"`
	UID  string `json:"uid"`
	// Path is dotted, such as spec.replicas.
	Path string `json:"path"`
	// GitOps names the tool that would revert a change to the field: Argo CD, Flux or Helm.
	GitOps string `json:"gitOps,omitempty"`
}

// Machine is a Cluster API Machine. In a [Group] of [KindHosts] it stands for a node.
type Machine struct {
	Name  string `json:"name"`
	UID   string `json:"uid"`
	Phase string `json:"phase,omitempty"`
	// Deleting is true once the Machine has a deletion timestamp.
	Deleting bool `json:"deleting,omitempty"`
	// MarkedForDeletion is true when it carries cluster.x-k8s.io/delete-machine, and MarkedByUs when kubectl-cp
	// put that there.
	MarkedForDeletion bool `json:"marked,omitempty"`
	MarkedByUs        bool `json:"ourMark,omitempty"`
	// HasPreDrainHook is true while a kubectl-cp hook keeps its deletion from starting.
	HasPreDrainHook bool `json:"held,omitempty"`
	// HasPreTerminateHook is true while a kubectl-cp hook keeps its etcd member and its host from being removed.
	HasPreTerminateHook bool `json:"hooked,omitempty"`
	// Infrastructure names the provider's object for its host.
	Infrastructure string `json:"infrastructure,omitempty"`
	// APIServerHealthy is the controller's verdict on its apiserver's pod.
	APIServerHealthy bool `json:"apiServerHealthy,omitempty"`
	// Progress is the controller's account of what its deletion waits for.
	Progress string `json:"progress,omitempty"`

	// Version is that of Kubernetes which it was made with.
	Version string `json:"version,omitempty"`
	// Node is empty until it has one.
	Node    string    `json:"node,omitempty"`
	Created time.Time `json:"created,omitzero"`
	// Available is the controller's verdict on its Node.
	Available bool `json:"available,omitempty"`
	// CertificatesExpire is zero for a worker, and where it is not known.
	CertificatesExpire time.Time `json:"certificatesExpire,omitzero"`
	// Remediating is true once remediation has been asked for, and SkipsDrain when its deletion will wait for no pod.
	Remediating bool `json:"remediating,omitempty"`
	SkipsDrain  bool `json:"skipsDrain,omitempty"`

	// HoldsEndpoint is true when the cluster's API endpoint is one of its own addresses, and no virtual IP that its
	// peers would take over. EndpointReattaches is true when its provider then gives that address to another Machine.
	HoldsEndpoint      bool `json:"holdsEndpoint,omitempty"`
	EndpointReattaches bool `json:"endpointReattaches,omitempty"`

	// The fields below are set only in a [Group].

	// NodeCreated is set when its Node is older than the Machine object, as it is after clusterctl move or a restore.
	NodeCreated time.Time `json:"nodeCreated,omitzero"`

	// MaxAge is the text of the nearest kubectl-cp/max-age annotation, and MaxAgeFrom the object that has it.
	MaxAge     string `json:"maxAge,omitempty"`
	MaxAgeFrom string `json:"maxAgeFrom,omitempty"`
	// Remediable is true when a MachineHealthCheck selects it, and would have it replaced.
	Remediable bool `json:"remediable,omitempty"`
	// Renewing is true for a host on which a renewal of certificates is unfinished.
	Renewing bool `json:"renewing,omitempty"`
}

// RunningSince is when the machine's host came into service, which its age is counted from. It is zero if unknown.
func (m Machine) RunningSince() time.Time {
	if m.NodeCreated.IsZero() {
		return m.Created
	}
	return m.NodeCreated
}

// DeletionLosesEndpoint reports whether deleting the Machine would leave the cluster without its API endpoint for good.
func (m Machine) DeletionLosesEndpoint() bool { return m.HoldsEndpoint && !m.EndpointReattaches }
