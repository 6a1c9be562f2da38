package cluster

import "time"

// Node is a control-plane host, whether or not Kubernetes has a Node object for it.
type Node struct {
	Name string `json:"name"`
	// UID is that of the Node object, and empty when there is none.
	UID string `json:"uid,omitempty"`
	// MachineID is the host's /etc/machine-id, as its kubelet reported it.
	MachineID string `json:"machineID,omitempty"`
	// Created is when the Machine was made or the Node registered, whichever was first.
	Created time.Time `json:"created,omitzero"`
	// Addresses are IP addresses and host names, the preferred one first.
	Addresses      []string `json:"addresses,omitempty"`
	Zone           string   `json:"zone,omitempty"`
	KubeletVersion string   `json:"kubeletVersion,omitempty"`
	// NotReady is the reason why the Node's Ready condition is not True.
	NotReady string `json:"notReady,omitempty"`
	// Pressure lists the pressure conditions that hold, such as DiskPressure.
	Pressure []string `json:"pressure,omitempty"`
	// Cordoned is true when the Node takes no new pods.
	Cordoned bool `json:"cordoned,omitempty"`
	// BackendDrained is true when the node is recorded as being out of the load balancer on purpose.
	BackendDrained bool `json:"drained,omitempty"`
	// WasWorker is true when kubectl-cp made a control-plane node of a worker.
	WasWorker bool `json:"wasWorker,omitempty"`

	// MaxAge is the Node's kubectl-cp/max-age annotation.
	MaxAge string `json:"maxAge,omitempty"`

	Machine *Machine `json:"machine,omitempty"`

	// Kubelet is the kubelet's live answer.
	Kubelet           ProbeResult `json:"kubelet"`
	APIServer         Component   `json:"apiServer"`
	ControllerManager Component   `json:"controllerManager"`
	Scheduler         Component   `json:"scheduler"`
	// EtcdPod is the node's etcd pod. The member's own answers are in [Etcd.Endpoints].
	EtcdPod *Pod `json:"etcdPod,omitempty"`
	// APIPort is the port of its apiserver.
	APIPort int `json:"apiPort,omitempty"`
	// EtcdServers is the apiserver's --etcd-servers.
	EtcdServers []string `json:"etcdServers,omitempty"`
	// EtcdOverrides are the URLs in its --etcd-servers-overrides, which keeps some resources in another etcd.
	EtcdOverrides []string `json:"etcdOverrides,omitempty"`
	// Certificates are those that the node serves or has on disk, as far as they could be read.
	Certificates []Certificate `json:"certificates,omitempty"`
}

// Component is one control-plane process on one node.
type Component struct {
	// Pod is nil when the API has no such pod.
	Pod *Pod `json:"pod,omitempty"`
	// Probe is the component's own response: /readyz for an apiserver, /healthz for the others.
	Probe ProbeResult `json:"live"`
}

// Pod is a static pod's status as the API holds it, which can be a minute old.
type Pod struct {
	Name  string `json:"name"`
	Ready bool   `json:"ready"`
	// Waiting is why the container is not running, such as CrashLoopBackOff.
	Waiting  string `json:"waiting,omitempty"`
	Restarts int    `json:"restarts,omitempty"`
	// LastExit is when the container last ended, and ExitCode how.
	LastExit time.Time `json:"lastExit,omitzero"`
	ExitCode int       `json:"exitCode,omitempty"`
	// Version is the image's tag.
	Version string `json:"version,omitempty"`
}

// Certificate says when one certificate expires.
type Certificate struct {
	// Name is the file's path, or says who served it.
	Name     string    `json:"name"`
	NotAfter time.Time `json:"notAfter"`
	// Served is true when a running process presented it, and false for a file.
	Served bool `json:"served,omitempty"`
	// Unmanaged is true for a file that kubeadm never renews, such as a CA's or an external etcd's.
	Unmanaged bool `json:"-"`
	// ExternalCA is true for a file that kubeadm would renew if the key of its CA were on the host.
	ExternalCA bool `json:"-"`
}
