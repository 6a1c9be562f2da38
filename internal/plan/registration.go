package plan

import "time"

// What the record holds for the hosts that join and leave a kubeadm control plane.

// VerifyKubelets waits until every other node has renewed its Lease while the target's apiserver is stopped.
const VerifyKubelets Action = "verify-kubelets"

// kubeletLimit allows for a balancer that needs half a minute to notice, and ends before Kubernetes
// would evict anything from a node that is cut off.
const kubeletLimit = 45 * time.Second

// Registration is how a new Node is to look. It is recorded because the Node that it replaces may be gone by then.
type Registration struct {
	// Like is the one peer that it is to resemble, if the operator chose one.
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

// Removal is how nodes leave.
type Removal struct {
	// DeleteData deletes the data of a stacked member once it has been removed.
	DeleteData     bool `json:"deleteData,omitempty"`
	VerifyKubelets bool `json:"verifyKubelets,omitempty"`
	// NotReady names the nodes that were down at confirmation, and are not waited for.
	NotReady []string `json:"notReady,omitempty"`
}
