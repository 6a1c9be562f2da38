package handover

import (
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// The annotations and labels.
const (
	// OptInAnnotation names the policy's ConfigMap, on a pod or on what owns it. On a Secret it lets that policy use it.
	OptInAnnotation = "kubectl-cp/handover"
	// Requested is when a pod's eviction was first asked for, and Retried when last.
	Requested = "kubectl-cp/eviction-requested"
	Retried   = "kubectl-cp/eviction-retried"
	// Released lets the pod's eviction pass.
	Released = "kubectl-cp/handover-released"
	// Failed is the time of the pod's last failed handover, and after a space the reason.
	Failed = "kubectl-cp/handover-failed"
	// Successor is on a pod that has taken the name of one that was handed over.
	Successor = "kubectl-cp/handover-successor"
	// HeldLabel takes a pod out of the guard's standing disruption budget. With the workload's UID as its value,
	// it puts the pod under the handover's own budget instead.
	HeldLabel = "kubectl-cp/handover-held"
	// LeaseLabel is on every Lease that holds a [State].
	LeaseLabel = "kubectl-cp/handover"

	stateAnnotation = "kubectl-cp/handover-state"
	deletionCost    = "controller.kubernetes.io/pod-deletion-cost"
	lowestCost      = "-2147483647"
)

// RequestLife is how long after its last retry an eviction is still taken to be wanted.
const RequestLife = 2 * time.Minute

// StateVersion is the format of the states that this release writes, and the newest that it reads.
const StateVersion = 1

// Phase is the step at hand.
type Phase string

// The phases, in the order of a Deployment's handover.
const (
	Safe        Phase = "safe"
	Raise       Phase = "raise"
	Replace     Phase = "replace"
	Transfer    Phase = "transfer"
	Transferred Phase = "transferred"
	Lower       Phase = "lower"
	Evict       Phase = "evict"
	Unregister  Phase = "unregister"
	// Return waits for the pod that follows one which only passed a gate.
	Return Phase = "return"
	Finish Phase = "finish"
)

// Direction is the direction in which the data is moving.
type Direction string

// The legs.
const (
	// Out is from the old pod to the replacement.
	Out Direction = "out"
	// Back is from a StatefulSet's extra pod to the one that has returned.
	Back Direction = "back"
	// Undo is from the replacement to the old pod, after a failure.
	Undo Direction = "undo"
)

// Workload is what makes a pod, and makes it again.
type Workload struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
}

// PodRef is a pod, known by its UID since names recur.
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
	// Pool is the pod's node pool in a HumioCluster. If it is empty, the count is spec.nodeCount.
	Pool string `json:"pool,omitempty"`
	// Requested is zero unless an eviction asked for it. Then it is dropped if that is given up before anything has changed.
	Requested time.Time `json:"requested,omitzero"`
}

func (s Subject) String() string { return s.Namespace + "/" + s.Pod.Name }

// LeaseName is that of the workload's one Lease, which is what keeps its pods to one at a time.
func (s Subject) LeaseName() string { return "kubectl-cp-handover-" + string(s.Workload.UID) }

// State is stored in the cluster, so its JSON form may only grow.
type State struct {
	Version int `json:"version"`
	Subject
	Phase     Phase     `json:"phase"`
	Direction Direction `json:"leg"`
	// Since is when the phase began.
	Since time.Time `json:"since"`
	// Waiting is what the phase waits for, and Stuck is true once that is overdue with no way back.
	Waiting string `json:"waiting,omitempty"`
	Stuck   bool   `json:"stuck,omitempty"`
	// Failure is why the handover is being undone, or could not be whole.
	Failure string `json:"failure,omitempty"`
	// Lost is true once a pod has gone with data that had not been moved.
	Lost bool `json:"lost,omitempty"`

	// Replicas is the count as it was, and Peers are the pods that there were.
	Replicas int         `json:"replicas,omitempty"`
	Peers    []types.UID `json:"peers,omitempty"`
	// Lowered is true once the count is no longer ours to lower.
	Lowered bool `json:"lowered,omitempty"`
	// From gives the data and then goes, and To takes it.
	From PodRef `json:"from,omitzero"`
	To   PodRef `json:"to,omitzero"`
	// Gone are yet to be unregistered.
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
	text, state := []byte(annotations[stateAnnotation]), &State{}
	if json.Unmarshal(text, &header) == nil && header.Version > StateVersion {
		return nil, fmt.Errorf("the handover's state has format version %d, and this release reads up to %d: upgrade kubectl-cp", header.Version, StateVersion)
	}
	if err := json.Unmarshal(text, state); err != nil || state.Version < 1 {
		return nil, fmt.Errorf("the handover's state is damaged; delete its Lease, and check the workload's count")
	}
	return state, nil
}

// Progress says what is going on, for an operator.
func (s *State) Progress() string {
	text := map[Phase]string{
		Safe: "asking whether it is safe", Raise: "raising the count", Replace: "starting a replacement",
		Transfer: "moving data from " + s.From.Name + " to " + s.To.Name, Transferred: "checking that the data of " + s.From.Name + " has moved",
		Lower: "restoring the count", Evict: "letting " + s.From.Name + " go", Unregister: "unregistering", Return: "awaiting its successor", Finish: "tidying up",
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
