package handover

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The annotations and labels.
const (
	// OptInAnnotation names the policy's ConfigMap, on a pod or on one of its owners. On a Secret, it allows that
	// policy to use the Secret.
	OptInAnnotation = "kubectl-cp/handover"
	// RequestedAnnotation is when a drainer first asked to evict the pod.
	RequestedAnnotation = "kubectl-cp/eviction-requested"
	// RetriedAnnotation is when a drainer last asked to evict the pod.
	RetriedAnnotation = "kubectl-cp/eviction-retried"
	// ReleasedAnnotation makes the guard allow the pod's eviction.
	ReleasedAnnotation = "kubectl-cp/handover-released"
	// FailedAnnotation is the time of the pod's last failed handover, a space, and the reason.
	FailedAnnotation = "kubectl-cp/handover-failed"
	// SuccessorAnnotation is on a pod that has the name of one that was handed over. Its value is that pod's UID.
	SuccessorAnnotation = "kubectl-cp/handover-successor"
	// HeldLabel takes a pod out of the guard's standing disruption budget. With the workload's UID as its value,
	// it puts the pod under the handover's own budget instead.
	HeldLabel = "kubectl-cp/handover-held"
	// LeaseLabel is on every Lease that holds a [State].
	LeaseLabel = "kubectl-cp/handover"

	stateAnnotation = "kubectl-cp/handover-state"
	// lowestCost is the pod deletion cost that we give a spare pod.
	lowestCost = "-2147483647"
)

// RequestTTL is how long after a drainer's last retry we assume that it still wants the eviction.
const RequestTTL = 2 * time.Minute

// StateVersion is the format of the states that this release writes, and the newest that it reads.
const StateVersion = 1

// Phase is the stage that a handover is in.
type Phase string

// The phases, in the order of a Deployment's handover. Four of them run the policy's step of the same name.
const (
	Safe        Phase = "safe"
	Raise       Phase = "raise"   // Scale up by one.
	Replace     Phase = "replace" // Wait until the new pod is Ready.
	Transfer    Phase = "transfer"
	Transferred Phase = "transferred"
	Lower       Phase = "lower" // Scale back down.
	Evict       Phase = "evict" // Remove the emptied pod.
	Unregister  Phase = "unregister"
	Return      Phase = "return" // Under a gateOnly policy, wait until the evicted pod's successor is Ready.
	Finish      Phase = "finish" // Remove our budget, labels and annotations.
)

// Direction is the direction in which the data is moving.
type Direction string

// The directions.
const (
	// Out is from the old pod to the replacement.
	Out Direction = "out"
	// Back is from a StatefulSet's extra pod to the one that has returned.
	Back Direction = "back"
	// Undo is from the replacement to the old pod, after a failure.
	Undo Direction = "undo"
)

// Workload is the object that creates a pod, and recreates it.
type Workload struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
}

func (w Workload) ownerReference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: w.APIVersion, Kind: w.Kind, Name: w.Name, UID: w.UID}
}

// PodRef identifies a pod by its UID, since names are reused.
type PodRef struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
	IP   string    `json:"ip,omitempty"`
	// ID is the application's name for it.
	ID string `json:"id,omitempty"`
}

// Subject is a pod that is to be handed over.
type Subject struct {
	Namespace string   `json:"namespace"`
	Workload  Workload `json:"workload"`
	// Policy names the ConfigMap.
	Policy string `json:"policy"`
	Pod    PodRef `json:"pod"`
	Node   string `json:"node"`
	// Pool is the pod's node pool in a HumioCluster. If it is empty, spec.nodeCount is scaled.
	Pool string `json:"pool,omitempty"`
	// Requested is set if an eviction caused the handover. Such a handover is dropped if the drainer stops retrying
	// before anything has changed.
	Requested time.Time `json:"requested,omitzero"`
}

func (s Subject) String() string { return s.Namespace + "/" + s.Pod.Name }

// LeaseName names the workload's Lease. There is only one, so its pods are handed over one at a time.
func (s Subject) LeaseName() string { return "kubectl-cp-handover-" + string(s.Workload.UID) }

// objectMeta is that of the handover's Lease and budget, which are garbage-collected with the workload.
func (s Subject) objectMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:            s.LeaseName(),
		Namespace:       s.Namespace,
		Labels:          map[string]string{LeaseLabel: "true"},
		OwnerReferences: []metav1.OwnerReference{s.Workload.ownerReference()},
	}
}

// State is stored in the cluster, so its JSON form may only grow.
type State struct {
	Version int `json:"version"`
	Subject
	Phase     Phase     `json:"phase"`
	Direction Direction `json:"leg"`
	// Since is when the phase began.
	Since time.Time `json:"since"`
	// Waiting is what the phase waits for, and Stuck is true once that is overdue and cannot be undone.
	Waiting string `json:"waiting,omitempty"`
	Stuck   bool   `json:"stuck,omitempty"`
	// Failure is why the handover is being undone, or did not fully succeed.
	Failure string `json:"failure,omitempty"`
	// Lost is true once a pod has gone with data that had not been moved.
	Lost bool `json:"lost,omitempty"`

	// OriginalReplicas and Peers are the replica count and all the pods from before the first change.
	OriginalReplicas int         `json:"replicas,omitempty"`
	Peers            []types.UID `json:"peers,omitempty"`
	// Lowered is true once the workload is no longer scaled up by us.
	Lowered bool `json:"lowered,omitempty"`
	// From gives the data and is then removed. To receives it.
	From PodRef `json:"from,omitzero"`
	To   PodRef `json:"to,omitzero"`
	// Gone are the pods that still have to be unregistered.
	Gone []PodRef `json:"gone,omitempty"`
}

// annotations returns the state as it is stored on a Lease.
func (s *State) annotations() map[string]string {
	s.Version = StateVersion
	encoded, _ := json.Marshal(s) // It has no field that can fail to encode.
	return map[string]string{stateAnnotation: string(encoded)}
}

// StateOf reads a Lease's annotations.
func StateOf(annotations map[string]string) (*State, error) {
	var header struct{ Version int }
	text := []byte(annotations[stateAnnotation])
	if json.Unmarshal(text, &header) == nil && header.Version > StateVersion {
		return nil, fmt.Errorf("the handover's state has format version %d, and this release reads up to %d: "+
			"upgrade kubectl-cp", header.Version, StateVersion)
	}
	state := &State{}
	if json.Unmarshal(text, state) != nil || state.Version < 1 {
		return nil, errors.New("the handover's state is damaged; delete its Lease, and check the workload's replicas")
	}
	return state, nil
}

// Progress tells an operator what the handover is doing.
func (s *State) Progress() string {
	text := map[Phase]string{
		Safe:        "asking whether it is safe",
		Raise:       "raising the replica count",
		Replace:     "starting a replacement",
		Transfer:    "moving data from " + s.From.Name + " to " + s.To.Name,
		Transferred: "checking that the data of " + s.From.Name + " has moved",
		Lower:       "restoring the replica count",
		Evict:       "letting " + s.From.Name + " go",
		Unregister:  "unregistering",
		Return:      "awaiting its successor",
		Finish:      "tidying up",
	}[s.Phase]
	if s.Phase == Replace && s.Direction == Back {
		text = "awaiting the return of " + s.Pod.Name
	}
	if s.Waiting != "" {
		text += ": " + s.Waiting
	}
	switch {
	case s.Direction == Undo && s.Stuck:
		return text + "; this undoes a handover that failed: " + s.Failure
	case s.Direction == Undo:
		return "undoing: " + text
	}
	return text
}
