// Package rollout decides which machines have expired, and which of them may be replaced now.
//
// It is pure: the time is an argument. Its structs gain fields between releases, so build them
// with field names.
package rollout

import (
	"cmp"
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

// Policy is what the operator asked for. A zero duration or count is no limit.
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
	// MaxInFlight is how many of a group may be missing, sick or being replaced at once. Zero means 1.
	MaxInFlight int
	// AllowDeleteFirst lets a sound worker go before its successor comes, where a GitOps tool owns its group's count.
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
	// Surge raises a group's count, and lowers it again with the old Machines marked.
	Surge Method = "surge"
	// DeleteFirst leaves the count alone: the old Machine goes, and its controller makes another.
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
	// Batch numbers the machines that go together, from 1, in the order of their turns.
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

// candidate is a machine that is due.
type candidate struct {
	*Verdict
	estate  *ClusterMachines
	group   *cluster.Group
	machine *cluster.Machine
	// certificatesDue is true when renewing would be of use, should it not be replaced.
	certificatesDue bool
	// sick is true for a control-plane machine that has faults, and a worker that is not available.
	sick bool
	// room is how many of its group may go with it, itself included.
	room int
}

type decider struct {
	Policy
	now time.Time
}

// Decide returns a verdict on every machine, in the order of the estates, their groups and their machines.
func Decide(estates []ClusterMachines, policy Policy, now time.Time) []Verdict {
	d, total := decider{policy, now}, 0
	d.MaxInFlight = max(d.MaxInFlight, 1)
	for _, estate := range estates {
		for _, group := range estate.Groups {
			total += len(group.Machines)
		}
	}
	verdicts := make([]Verdict, 0, total) // Candidates point into it, so it must not move.
	var due []*candidate
	closed := d.closed()
	for e := range estates {
		for g := range estates[e].Groups {
			estate, group := &estates[e], &estates[e].Groups[g]
			var own []*candidate
			for m := range group.Machines {
				machine := &group.Machines[m]
				verdicts = append(verdicts, Verdict{
					Namespace: estate.Target.Namespace, Cluster: estate.Target.Name, GroupKind: group.Kind, Group: group.Name, GroupUID: group.UID,
					ControlPlane: group.IsControlPlane(), Machine: machine.Name, UID: machine.UID, Node: machine.Node,
					Created: machine.RunningSince(), Action: Keep,
				})
				c := &candidate{Verdict: &verdicts[len(verdicts)-1], estate: estate, group: group, machine: machine}
				if d.expire(c); c.Selected() && closed != "" {
					c.Action, c.Reason = Defer, closed
				} else if c.Selected() {
					own = append(own, c)
				}
			}
			d.admit(own)
			due = append(due, slices.DeleteFunc(own, func(c *candidate) bool { return !c.Selected() })...)
		}
	}
	d.schedule(due)
	return verdicts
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

// schedule numbers the batches, and defers what exceeds the run's limit.
func (d decider) schedule(due []*candidate) {
	rank := func(c *candidate) int {
		return slices.Index([]bool{c.Action == Renew, c.ControlPlane && c.sick, c.ControlPlane, c.sick, true}, true)
	}
	// rollout.after takes Machines in the order in which their objects were made, however old their hosts are.
	made := func(c *candidate) time.Time {
		if c.Method == RolloutAfter {
			return c.machine.Created
		}
		return c.Created
	}
	slices.SortStableFunc(due, func(a, b *candidate) int { return cmp.Or(rank(a)-rank(b), made(a).Compare(made(b))) })
	var batches [][]*candidate
	open := map[*cluster.Group]int{}
	for _, c := range due {
		if at, found := open[c.group]; found && c.joins(batches[at]) {
			batches[at] = append(batches[at], c)
		} else {
			open[c.group], batches = len(batches), append(batches, []*candidate{c})
		}
	}
	left, number, stopped := cmp.Or(d.MaxReplacements, len(due)), 0, map[*cluster.Group]bool{}
	for _, batch := range batches {
		taken, first, reason := min(left, len(batch)), batch[0], fmt.Sprintf("--max-replacements %d is reached", d.MaxReplacements)
		indivisible := first.ControlPlane && first.Action == Replace || first.Method == RolloutAfter
		if indivisible && taken < len(batch) || stopped[first.group] {
			if taken, stopped[first.group] = 0, true; d.MaxReplacements < len(batch) { // No later run would take them either.
				d.skip(batch, "%d Machines can only be replaced together, which --max-replacements %d forbids", len(batch), d.MaxReplacements)
				continue
			}
		}
		if left -= taken; taken > 0 {
			number++
		}
		for i, c := range batch {
			if c.Batch = number; i >= taken {
				c.Action, c.Method, c.Reason, c.Batch = Defer, "", reason, 0
			}
		}
	}
}

// joins reports whether the machine goes together with a batch of its group.
func (c *candidate) joins(batch []*candidate) bool {
	first := batch[0]
	switch {
	case c.Action != first.Action || c.Method != first.Method || c.sick != first.sick:
		return false
	case c.Method == RolloutAfter:
		return !c.ControlPlane || c.machine.Created.Equal(first.machine.Created)
	}
	return len(batch) < c.room
}

func (d decider) skip(all []*candidate, format string, args ...any) {
	reason := fmt.Sprintf(format, args...)
	for _, c := range all {
		c.Action, c.Method, c.Reason, c.Overdue = Skip, "", reason, c.Expired(d.now)
	}
}
