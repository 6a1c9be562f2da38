package cluster

import "time"

// The kinds of [Group].
const (
	KindControlPlane      = "KubeadmControlPlane"
	KindMachineDeployment = "MachineDeployment"
	KindMachineSet        = "MachineSet"
	// KindHosts is the control-plane nodes of an inventory.
	KindHosts = "Inventory"
)

// Obstacle says why none of a group's machines can be replaced now. The zero value means that they can.
type Obstacle struct {
	Reason ObstacleReason `json:"reason,omitempty"`
	// Message is for people, and its wording may change.
	Message string `json:"message"`
}

// ObstacleReason tells programs which kind of obstacle it is. It is empty for one that needs a person or time.
type ObstacleReason string

// ReconcilePending means that the controller has not yet observed the latest generation, which it will in moments.
const ReconcilePending ObstacleReason = "ReconcilePending"

// IsZero reports whether there is no obstacle.
func (o Obstacle) IsZero() bool { return o == Obstacle{} }

// Rollout is how a KubeadmControlPlane is told to replace its older Machines, or a MachineDeployment all of them.
type Rollout struct {
	// After selects the Machines that were made before it. It is zero if it is not set.
	After time.Time `json:"after,omitzero"`
	Field Field     `json:"field"`
	// DeletesFirst is true when maxSurge is 0, or maxUnavailable is not.
	DeletesFirst bool `json:"deletesFirst,omitempty"`
	// NewestSet is when a MachineDeployment's latest MachineSet was made. After must be later to have any effect.
	NewestSet time.Time `json:"newestSet,omitzero"`
}

// Group is the machines whose number one object controls.
type Group struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	UID  string `json:"uid,omitempty"`
	// Replicas is the desired number of machines, which Field sets.
	Replicas int   `json:"replicas"`
	Field    Field `json:"field"`
	// Scaler names whatever would revert a change of Replicas, such as the autoscaler.
	Scaler   string   `json:"scaler,omitempty"`
	Obstacle Obstacle `json:"obstacle,omitzero"`
	// Rollout is set for a KubeadmControlPlane, and for a MachineDeployment that rolls by itself.
	Rollout *Rollout `json:"rollout,omitempty"`
	// Machines are ordered by age, the oldest first.
	Machines []Machine `json:"machines"`
}

// IsControlPlane reports whether its machines run the control plane.
func (g *Group) IsControlPlane() bool { return g.Kind == KindControlPlane || g.Kind == KindHosts }

// Machine returns the machine with that UID, or nil.
func (g *Group) Machine(uid string) *Machine {
	for i := range g.Machines {
		if g.Machines[i].UID == uid {
			return &g.Machines[i]
		}
	}
	return nil
}

// Group returns the group with that UID, or nil.
func (s *Snapshot) Group(uid string) *Group {
	for i := range s.Groups {
		if s.Groups[i].UID == uid {
			return &s.Groups[i]
		}
	}
	return nil
}
