package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Kind is a kind of operation.
type Kind string

// Intent is what the operator confirmed. It is stored in the cluster, so its JSON form may only
// grow, and a change of meaning needs a new journal version.
type Intent struct {
	Kind    Kind   `json:"kind"`
	Summary string `json:"summary"`
	// Request is the arguments that ask for this operation. The same ones resume it.
	Request []string `json:"request"`
	From    int      `json:"from"`
	To      int      `json:"to"`
	// Leaving is in the order of departure.
	Leaving []Target `json:"leaving,omitempty"`
	Staying []Target `json:"staying,omitempty"`
	Joining []Target `json:"joining,omitempty"`
	// Tolerance is the failures that the cluster can take afterwards.
	Tolerance int `json:"tolerance"`
	// Notes are shown with the plan, and Afterwards with the result.
	Notes      []string `json:"notes,omitempty"`
	Afterwards []string `json:"afterwards,omitempty"`
	// Field is where Cluster API keeps the count, and Count the value that it held.
	Field *cluster.Field `json:"field,omitempty"`
	Count int            `json:"count,omitempty"`
	// MarkOnly leaves the count to someone else.
	MarkOnly bool `json:"markOnly,omitempty"`
	// Done holds the keys of the steps that were seen to succeed. It matters only for steps whose
	// effect cannot be read from the cluster.
	Done []string `json:"done,omitempty"`
}

// Target binds a name to the things that it meant at confirmation, since names recur.
type Target struct {
	Name       string `json:"name"`
	Machine    string `json:"machine,omitempty"`
	MachineUID string `json:"machineUID,omitempty"`
	NodeUID    string `json:"nodeUID,omitempty"`
	// Unhealthy is true if it was confirmed as sick, which exempts it from the gates.
	Unhealthy bool `json:"unhealthy,omitempty"`
}

// Target returns the confirmed target of that name, or nil.
func (i *Intent) Target(name string) *Target {
	for _, targets := range [][]Target{i.Leaving, i.Staying, i.Joining} {
		if at := slices.IndexFunc(targets, func(t Target) bool { return t.Name == name }); at >= 0 {
			return &targets[at]
		}
	}
	return nil
}

// Clone returns a copy that later progress does not touch.
func (i *Intent) Clone() Intent {
	clone := *i
	clone.Done = slices.Clone(i.Done)
	return clone
}

// MarkDone records that a step succeeded, and reports whether that is news.
func (i *Intent) MarkDone(step Step) bool {
	if slices.Contains(i.Done, step.Key()) {
		return false
	}
	i.Done = append(i.Done, step.Key())
	return true
}

func bind(s *cluster.Snapshot, names, unhealthy []string) []Target {
	var targets []Target
	for _, name := range names {
		target := Target{Name: name, Unhealthy: slices.Contains(unhealthy, name)}
		if node := s.Node(name); node != nil {
			target.NodeUID = node.UID
			if node.Machine != nil {
				target.Machine, target.MachineUID = node.Machine.Name, node.Machine.UID
			}
		}
		targets = append(targets, target)
	}
	return targets
}

// Names returns the targets' names.
func Names(targets []Target) []string {
	var all []string
	for _, target := range targets {
		all = append(all, target.Name)
	}
	return all
}
