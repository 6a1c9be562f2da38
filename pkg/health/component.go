package health

import "strings"

// Component is the part of a control plane that a check examines.
type Component string

// The components.
const (
	// ComponentEtcd is the etcd cluster or one of its members.
	ComponentEtcd Component = "etcd"
	// ComponentAPIServer is an apiserver's readiness and flags, or the API endpoint.
	ComponentAPIServer Component = "apiserver"
	// ComponentStaticPod is a control-plane process that is down, missing or crashing, or its leader Lease.
	ComponentStaticPod Component = "static-pod"
	// ComponentNode is a host, its Node or its kubelet.
	ComponentNode     Component = "node"
	ComponentBalancer Component = "balancer"
	ComponentMachine  Component = "machine"
	// ComponentOther covers access, certificates, versions, the inventory and operations.
	ComponentOther Component = "other"
)

// Component returns the part of the control plane that the finding's check examines.
// It follows from Check, so it also holds for a Finding that was decoded from JSON.
func (f Finding) Component() Component {
	group, _, _ := strings.Cut(f.Check, ".")
	switch group {
	case "etcd":
		return ComponentEtcd
	case "api", "apiserver":
		return ComponentAPIServer
	case "component":
		return ComponentStaticPod
	case "node", "kubelet", "host":
		return ComponentNode
	case "lb", "vip":
		return ComponentBalancer
	case "machine":
		return ComponentMachine
	}
	return ComponentOther
}
