// Package workers plans the replacement of Machines of a MachineDeployment or a MachineSet.
package workers

import (
	"fmt"
	"strings"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// Spec is a confirmed replacement of workers of one group. It names no Machine that stays,
// since a group can have more than a record has room for.
type Spec struct {
	Leaving []plan.Target `json:"leaving"`
	// GroupUID is the UID of the MachineDeployment or MachineSet, and Replicas what that held at confirmation.
	GroupUID string         `json:"groupUID"`
	Replicas int            `json:"replicas"`
	Method   rollout.Method `json:"method"`
	// Unavailable is how many of the workers that stay were missing or unavailable at confirmation.
	Unavailable int `json:"unavailable,omitempty"`
	// NewestMachine is when the group's newest Machine was created. Any that is newer belongs to our surge.
	NewestMachine time.Time `json:"newestMachine,omitzero"`
	// RolloutAfter is the time that the method [rollout.RolloutAfter] sets.
	RolloutAfter time.Time `json:"rolloutAfter,omitzero"`
}

// Replace returns the operation for a batch of verdicts on one group.
func Replace(s *cluster.Snapshot, batch []rollout.Verdict) *plan.Operation {
	group := s.Group(batch[0].GroupUID)
	spec := &Spec{
		GroupUID:      group.UID,
		Replicas:      group.Replicas,
		Method:        batch[0].Method,
		NewestMachine: group.Machines[len(group.Machines)-1].Created,
	}
	for _, v := range batch {
		spec.Leaving = append(spec.Leaving, bind(*group.Machine(v.UID)))
	}
	spec.Unavailable = max(group.Replicas-len(batch)-spec.countAvailable(group), 0)
	op := &plan.Operation{Summary: "replace " + strings.Join(plan.Names(spec.Leaving), ", "), Spec: spec}
	switch spec.Method {
	case rollout.DeleteFirst:
		op.AddNote(fmt.Sprintf("The replicas of %s are left to %s, "+
			"so the group is a Machine short until the new one is available.", group.Name, group.Scaler))
	case rollout.RolloutAfter:
		spec.RolloutAfter = group.Rollout.NewestSet.Add(time.Second)
		op.Summary = "replace every Machine of " + group.Name
		op.AddNote(group.Name + " rolls by its own strategy. Once the controller has been told, " +
			"Ctrl-C will not stop it.")
	}
	return op
}

func bind(m cluster.Machine) plan.Target {
	return plan.Target{Name: m.Name, Machine: m.Name, MachineUID: m.UID}
}

func (s *Spec) isLeaving(m cluster.Machine) bool { return plan.IncludesMachine(s.Leaving, m.UID) }

func (s *Spec) isStaying(m cluster.Machine) bool { return !m.Deleting && !s.isLeaving(m) }

// countAvailable counts the Machines that are available and are to stay.
func (s *Spec) countAvailable(group *cluster.Group) int {
	return len(plan.Filter(group.Machines, func(m cluster.Machine) bool { return m.Available && s.isStaying(m) }))
}

// surgeReplicas is the group's replicas while the new workers run beside the old.
func (s *Spec) surgeReplicas() int { return s.Replicas + len(s.Leaving) }

// Kind implements [plan.Spec].
func (*Spec) Kind() plan.Kind { return "ReplaceWorkers" }

// Scope implements [plan.Spec].
func (s *Spec) Scope() plan.Scope {
	return plan.Scope{Targets: plan.Targets{Leaving: s.Leaving}, Method: s.Method, GroupUID: s.GroupUID}
}

// Planner implements [plan.Spec].
func (s *Spec) Planner(state *plan.State) plan.Planner {
	return planner{state, s, state.Group(s.GroupUID)}
}
