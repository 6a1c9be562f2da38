// Package rollout decides which machines have expired, and which of them may be replaced now.
//
// It is pure: the time is an argument. Its structs gain fields between releases, so build them
// with field names.
package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

const (
	// MaxAgeAnnotation sets the maximum age of an object's machines.
	MaxAgeAnnotation = "kubectl-cp/max-age"
	// Never is the value of [MaxAgeAnnotation] that opts out.
	Never = "never"
	// MinimumLifetime is the least life that a policy may leave a machine, unless [Policy.AllowShort] is set.
	MinimumLifetime = 2 * time.Hour
)

// Policy is what the operator asked for. A zero duration or number means no limit.
type Policy struct {
	// MaxAge holds for the machines that no annotation covers.
	MaxAge     time.Duration
	AllowShort bool
	// CertsWithin expires a control-plane machine this long before its certificates do.
	CertsWithin time.Duration
	// LeadTime starts a replacement this long before the machine expires.
	LeadTime        time.Duration
	Windows         Windows
	MaxReplacements int
	// MaxInFlight is how many of a group may be missing, unhealthy or being replaced at once. Zero means 1.
	MaxInFlight int
	// AllowDeleteFirst lets a healthy worker be deleted before its replacement is ready, where a GitOps tool owns
	// its group's replicas.
	AllowDeleteFirst bool
	// Nodes, if set, are the nodes or Machines to replace, whatever their age.
	Nodes []string
	// Started keeps the machines that were made after it.
	Started time.Time
}

// ClusterMachines is one cluster's machines.
type ClusterMachines struct {
	Target cluster.Target
	Groups []cluster.Group
	// Blockers are the control plane's, as [Blockers] gives them.
	Blockers []health.Finding
	// Spares counts the inventory's hosts that could join.
	Spares int
	// Refused holds why the checks of an action on a machine have failed.
	Refused map[Attempt]string
}

// Attempt is an action on the machine of that name.
type Attempt struct {
	Action  Action
	Machine string
}

// Action is what becomes of a machine.
type Action string

// The actions.
const (
	Keep    Action = "keep"
	Replace Action = "replace"
	// Renew renews its certificates in place.
	Renew Action = "renew"
	// Defer leaves it to a later run, because of a window or the run's limit.
	Defer Action = "defer"
	// Skip leaves it although it is due.
	Skip Action = "skip"
)

// Method is how a machine is replaced.
type Method string

// The methods.
const (
	// RolloutAfter has a KubeadmControlPlane replace its oldest Machines, or a MachineDeployment all of its own,
	// new before old.
	RolloutAfter Method = "rollout-after"
	// Surge raises a group's replicas, and lowers them again with the old Machines marked for deletion.
	Surge Method = "surge"
	// DeleteFirst leaves the replicas alone: the old Machine is deleted, and its controller creates another.
	DeleteFirst Method = "delete-first"
	// Swap joins a spare host in its place.
	Swap Method = "swap"
)

// Verdict is the decision on one machine.
type Verdict struct {
	Namespace    string    `json:"namespace,omitempty"`
	Cluster      string    `json:"cluster,omitempty"`
	GroupKind    string    `json:"groupKind"`
	Group        string    `json:"group"`
	GroupUID     string    `json:"-"`
	ControlPlane bool      `json:"controlPlane"`
	Machine      string    `json:"machine"`
	UID          string    `json:"uid,omitempty"`
	Node         string    `json:"node,omitempty"`
	Created      time.Time `json:"created,omitzero"`
	// Expires is when it reaches its maximum age, or its certificates their margin. It is zero for never.
	Expires time.Time `json:"expires,omitzero"`
	Action  Action    `json:"action"`
	Method  Method    `json:"method,omitempty"`
	Reason  string    `json:"reason"`
	// Batch numbers the machines that are replaced together, from 1, in order.
	Batch int `json:"batch,omitempty"`
	// Overdue is true for a machine that has expired and is skipped.
	Overdue bool `json:"overdue,omitempty"`
	// InvalidPolicy is true when its policy cannot be read, or would roll for ever.
	InvalidPolicy bool `json:"invalidPolicy,omitempty"`
}

// Selected reports whether the run is to act on the machine.
func (v *Verdict) Selected() bool { return v.Action == Replace || v.Action == Renew }

// Expired reports whether the machine is past its maximum at now.
func (v *Verdict) Expired(now time.Time) bool { return !v.Expires.IsZero() && !now.Before(v.Expires) }

// candidate is a machine with its verdict so far.
type candidate struct {
	Verdict
	clusterState *ClusterMachines
	group        *cluster.Group
	machine      *cluster.Machine
	// certificatesDue is true when renewing would be of use, should it not be replaced.
	certificatesDue bool
	// unhealthy is true for a control-plane machine that has faults, and a worker that is not available.
	unhealthy bool
	// batchLimit is how many of its group may be replaced at once, itself included.
	batchLimit int
}

type decider struct {
	Policy
	now time.Time
}

// Decide returns a verdict on every machine, in the order of the clusters, their groups and their machines.
func Decide(clusters []ClusterMachines, policy Policy, now time.Time) []Verdict {
	d := decider{Policy: policy, now: now}
	d.MaxInFlight = max(d.MaxInFlight, 1)
	closed := d.closed()
	var all, due []*candidate
	for i := range clusters {
		for j := range clusters[i].Groups {
			group := newCandidates(&clusters[i], &clusters[i].Groups[j])
			for _, c := range group {
				d.expire(c)
				if c.Selected() && closed != "" {
					c.Action, c.Reason = Defer, closed
				}
			}
			d.admit(selected(group))
			all = append(all, group...)
			due = append(due, selected(group)...)
		}
	}
	d.schedule(due)
	verdicts := make([]Verdict, len(all))
	for i, c := range all {
		verdicts[i] = c.Verdict
	}
	return verdicts
}

func newCandidates(clusterState *ClusterMachines, group *cluster.Group) []*candidate {
	var candidates []*candidate
	for i := range group.Machines {
		machine := &group.Machines[i]
		verdict := Verdict{
			Namespace:    clusterState.Target.Namespace,
			Cluster:      clusterState.Target.Name,
			GroupKind:    group.Kind,
			Group:        group.Name,
			GroupUID:     group.UID,
			ControlPlane: group.IsControlPlane(),
			Machine:      machine.Name,
			UID:          machine.UID,
			Node:         machine.Node,
			Created:      machine.RunningSince(),
			Action:       Keep,
		}
		candidates = append(candidates, &candidate{
			Verdict:      verdict,
			clusterState: clusterState,
			group:        group,
			machine:      machine,
		})
	}
	return candidates
}

func selected(candidates []*candidate) []*candidate {
	var kept []*candidate
	for _, c := range candidates {
		if c.Selected() {
			kept = append(kept, c)
		}
	}
	return kept
}

func (d decider) closed() string {
	if d.Windows.Open(d.now) {
		return ""
	}
	return "outside the window, which opens at " + d.Windows.Next(d.now).UTC().Format(time.RFC3339)
}

func (d decider) names(m *cluster.Machine) bool {
	return slices.Contains(d.Nodes, m.Name) || m.Node != "" && slices.Contains(d.Nodes, m.Node)
}

func (d decider) skip(all []*candidate, format string, args ...any) {
	reason := fmt.Sprintf(format, args...)
	for _, c := range all {
		c.Action, c.Method = Skip, ""
		c.Reason = reason
		c.Overdue = c.Expired(d.now)
	}
}
