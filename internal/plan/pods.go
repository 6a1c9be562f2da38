package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// PodHandover is a pod that has opted in to a handover, and runs on a Machine that is to be deleted.
type PodHandover struct {
	// Node is the pod's Node as it was before the operation cordoned it. It has the UID of its Machine.
	Node   Target `json:"node"`
	PodUID string `json:"podUID"`
	Title  string `json:"title"`
}

// RequireHandover has the pod handed over before the controller is told to delete its Machine.
func (s *Status) RequireHandover(pod PodHandover) {
	for _, known := range s.PodHandovers {
		if known.Node.NodeUID == pod.Node.NodeUID {
			pod.Node = known.Node // By now the cordon may be our own.
		}
	}
	others := Filter(s.PodHandovers, func(known PodHandover) bool { return known.PodUID != pod.PodUID })
	s.PodHandovers = slices.Concat(others, []PodHandover{pod})
	if s.IsDone(HandOver, pod.PodUID) {
		s.Forget(HandOver, pod.PodUID)
	}
}

// HalfHandedOver returns the name of a Node on which a handover was begun and not seen to end, or "".
func (s *Status) HalfHandedOver() string {
	for _, pod := range s.PodHandovers {
		if s.IsInDoubt(HandOver, pod.PodUID) {
			return pod.Node.Name
		}
	}
	return ""
}

// LeavingMachines returns the Machines of the leaving targets that still exist.
func (s Scope) LeavingMachines(snapshot *cluster.Snapshot) []cluster.Machine {
	var machines []cluster.Machine
	group := snapshot.Group(s.GroupUID)
	if group != nil && !group.IsControlPlane() {
		machines = slices.Clone(group.Machines)
	}
	for _, node := range snapshot.Nodes {
		if node.Machine != nil {
			machines = append(machines, *node.Machine)
		}
	}
	return Filter(machines, func(m cluster.Machine) bool { return IncludesMachine(s.Leaving, m.UID) })
}

// HandOverPods comes before the controller is told to delete Machines. Its drain would evict the pods with no handover,
// and a Machine's drain timeout would cut short a handover that the guard runs.
// present reports whether a Machine is still there to drain.
func (s *State) HandOverPods(present func(Target) bool) []Step {
	var steps []Step
	// All are cordoned first, so that no replacement pod starts on another Node that is to leave.
	for _, node := range s.handoverNodes() {
		if present(node) && !node.Cordoned && !s.Done(Cordon, node.Name) {
			steps = append(steps, Do(Cordon, node, "Cordon %s"))
		}
	}
	for _, pod := range s.Op.Status.PodHandovers {
		if present(pod.Node) && !s.Done(HandOver, pod.PodUID) {
			steps = append(steps, Step{Action: HandOver, Subject: pod.PodUID, Title: pod.Title, Target: &pod.Node})
		}
	}
	return steps
}

func (s *State) handoverNodes() []Target {
	var nodes []Target
	for _, pod := range s.Op.Status.PodHandovers {
		if !Includes(nodes, pod.Node.Name) {
			nodes = append(nodes, pod.Node)
		}
	}
	return nodes
}

// Uncordons is the rollback of [State.HandOverPods], for the Machines that the controller will not delete.
func (s *State) Uncordons(stays func(Target) bool) []Step {
	if s.IncompleteHandover() != "" {
		return nil
	}
	var steps []Step
	for _, node := range s.handoverNodes() {
		if stays(node) && s.Begun(node, Cordon, Uncordon) && !s.Done(Uncordon, node.Name) {
			steps = append(steps, Do(Uncordon, node, "Uncordon %s"))
		}
	}
	return steps
}

// IncompleteHandover describes an interrupted handover. The record is then kept, so that the next run finishes it.
func (s *State) IncompleteHandover() string {
	node := s.Op.Status.HalfHandedOver()
	if node == "" || !s.Op.Status.Interrupted {
		return ""
	}
	return node + " stays cordoned, and the handover of one of its pods is half done"
}
