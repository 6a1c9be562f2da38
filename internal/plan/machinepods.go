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
