package plan

import "slices"

// PodHandover is a pod that has opted in to a handover, and runs on a Machine that is to be deleted.
type PodHandover struct {
	// Node is the pod's Node as it was before the operation cordoned it. It has the UID of its Machine.
	Node   Target `json:"node"`
	PodUID string `json:"podUID"`
	Title  string `json:"title"`
}

func (h PodHandover) step() Step {
	return Step{Action: HandOver, Subject: h.PodUID, Title: h.Title, On: &h.Node}
}

// RequireHandover has the pod handed over before the controller is told to delete its Machine.
func (i *Intent) RequireHandover(pod PodHandover) {
	// The record is stored beside the caller, so the list is replaced and never changed in place.
	var all []PodHandover
	for _, known := range i.PodHandovers {
		if known.Node.NodeUID == pod.Node.NodeUID {
			pod.Node = known.Node // By now the cordon may be our own.
		}
		if known.PodUID != pod.PodUID {
			all = append(all, known)
		}
	}
	all = append(all, pod)
	i.PodHandovers = all
	i.Done = without(i.Done, pod.step())
}

// HalfHandedOver returns the name of a Node on which a handover was begun and not seen to end, or "".
func (i *Intent) HalfHandedOver() string {
	for _, pod := range i.PodHandovers {
		if slices.Contains(i.Begun, pod.step().Key()) {
			return pod.Node.Name
		}
	}
	return ""
}

// handOverPods comes before the controller is told. Its drain would evict the pods with no handover, and a Machine's
// drain timeout would cut short one that the guard runs. present says whether a Machine is still there to drain.
func (b base) handOverPods(present func(Target) bool) []Step {
	var cordons, handovers []Step
	for _, node := range b.handoverNodes() {
		// All are cordoned first, so that no replacement starts on another Node that is to leave.
		if present(node) && !node.Cordoned && !b.done(Cordon, node.Name) {
			cordons = append(cordons, do(Cordon, node, "Cordon %s"))
		}
	}
	for _, pod := range b.PodHandovers {
		if present(pod.Node) && !b.done(HandOver, pod.PodUID) {
			handovers = append(handovers, pod.step())
		}
	}
	return append(cordons, handovers...)
}

func (i *Intent) handoverNodes() []Target {
	var nodes []Target
	for _, pod := range i.PodHandovers {
		if !slices.Contains(Names(nodes), pod.Node.Name) {
			nodes = append(nodes, pod.Node)
		}
	}
	return nodes
}

// uncordons undoes our cordons on the Machines that the controller will not take.
func (b base) uncordons(stays func(Target) bool) []Step {
	if b.handoverInFlight() != "" {
		return nil
	}
	var steps []Step
	for _, node := range b.handoverNodes() {
		if stays(node) && b.begun(node, Cordon, Uncordon) && !b.done(Uncordon, node.Name) {
			steps = append(steps, do(Uncordon, node, "Uncordon %s"))
		}
	}
	return steps
}

// handoverInFlight keeps the record of an interrupted handover, so that the next run finishes it.
func (b base) handoverInFlight() string {
	node := b.HalfHandedOver()
	if node == "" || !b.Interrupted {
		return ""
	}
	return node + " stays cordoned, and the handover of one of its pods is half done"
}
