package cluster

import "time"

// DistributionName names a kind of control plane that is not laid out as kubeadm does it.
type DistributionName string

// The distributions. Hosted is any other whose API shows no control plane.
const (
	EKS       DistributionName = "EKS"
	GKE       DistributionName = "GKE"
	AKS       DistributionName = "AKS"
	Hosted    DistributionName = "hosted"
	K3s       DistributionName = "k3s"
	RKE2      DistributionName = "RKE2"
	Talos     DistributionName = "Talos"
	K0s       DistributionName = "k0s"
	OpenShift DistributionName = "OpenShift"
)

// Distribution is what can be seen of a control plane that kubeadm did not make. A Snapshot that has one has no
// Nodes and no Hosts, so nothing that was written for kubeadm's layout can be applied to it by mistake.
type Distribution struct {
	Name DistributionName `json:"name"`
	// Version is the apiserver's.
	Version string `json:"version,omitempty"`
	// Servers are the machines of the control plane, ordered by name. A managed cluster shows none.
	Servers []Server `json:"servers,omitempty"`
	// EtcdOperator is what OpenShift's operator says of the members, if it finds fault with them.
	EtcdOperator *Condition `json:"etcdOperator,omitempty"`
	// DBSize is the size of etcd's file according to the apiserver, and 0 if it does not say. DBSizeRead is when.
	DBSize     int64     `json:"dbSize,omitempty"`
	DBSizeRead time.Time `json:"dbSizeRead,omitzero"`
	// ReadLatency is how much longer the API takes to read one object from etcd than to answer from memory.
	// It is nil if that was not measured.
	ReadLatency *time.Duration `json:"readLatency,omitempty"`
}

// Server is one machine of a [Distribution]'s control plane. Its Node has no UID if Kubernetes has no Node for it.
type Server struct {
	Node
	// RunsAPIServer and RunsEtcd are its roles, which k3s and RKE2 can give to different machines.
	RunsAPIServer bool `json:"runsAPIServer,omitempty"`
	RunsEtcd      bool `json:"runsEtcd,omitempty"`
	// Heartbeat is the Lease of its kubelet, and Controller that of k0s's controller process.
	Heartbeat  *Lease `json:"heartbeat,omitempty"`
	Controller *Lease `json:"controller,omitempty"`
	// Member is what the distribution says of its etcd member.
	Member *Condition `json:"member,omitempty"`
	// Service is the distribution's systemd unit, if the host was read over SSH.
	Service *Service `json:"service,omitempty"`
}

// Condition is a distribution's own report on etcd.
type Condition struct {
	State   MemberState `json:"state"`
	Message string      `json:"message,omitempty"`
}

// MemberState is the gist of a [Condition].
type MemberState string

// The states.
const (
	MemberVoter     MemberState = "voter"
	MemberLearner   MemberState = "learner"
	MemberUnhealthy MemberState = "unhealthy"
	MemberAbsent    MemberState = "absent"
)

// Service is a systemd unit and its ActiveState.
type Service struct {
	Unit  string `json:"unit"`
	State string `json:"state"`
}
