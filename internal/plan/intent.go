package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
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
	// ID tells this operation's traces on hosts from those of another.
	ID string `json:"id,omitempty"`
	// EtcdCluster is the etcd that was confirmed. A restore makes another.
	EtcdCluster cluster.ID `json:"etcdCluster,omitempty"`
	// Through is the kind of load balancer that the operation keeps in step, if any.
	Through string `json:"through,omitempty"`
	// SaveFirst asks for a snapshot before the first change of membership.
	SaveFirst bool `json:"saveFirst,omitempty"`
	// DrainLimit bounds the drain of each node.
	DrainLimit time.Duration `json:"drainLimit,omitempty"`
	// DrainLimitGrows is true for the default limit, to which each handover adds the deadlines of its policy.
	DrainLimitGrows bool    `json:"drainLimitGrows,omitempty"`
	Removal         Removal `json:"removal,omitzero"`
	// EtcdServers is the list that the apiservers, and kubeadm, are to have in the end. Repointed are the nodes that restart.
	EtcdServers []string `json:"etcdServers,omitempty"`
	Repointed   []Target `json:"repointed,omitempty"`
	// Group is the UID of the object whose Machines are replaced, and Method how.
	Group  string         `json:"group,omitempty"`
	Method rollout.Method `json:"method,omitempty"`
	// After parts the old from the new: Machines by when they were made, and certificates by when they end.
	After time.Time `json:"after,omitzero"`
	// Short is how many of the workers that stay were missing or sick at confirmation.
	Short int `json:"short,omitempty"`
	// PodHandovers must end before Cluster API is told to delete the Machines of their pods.
	PodHandovers []PodHandover `json:"podHandovers,omitempty"`
	// Interrupted is true when the run stops for a signal or its timeout, and not for a failure or for good.
	Interrupted bool `json:"-"`
	// Errands are the fixed steps of a short operation, which keeps no record.
	Errands []Step `json:"-"`
	// Monitor is the health check that an errand sets.
	Monitor *cluster.Monitor `json:"-"`
	// Traces tell the operator what the steps so far have left, and where.
	Traces []string `json:"traces,omitempty"`
	// Done holds the keys of the steps that were seen to succeed. It matters only for steps whose
	// effect cannot be read from the cluster.
	Done []string `json:"done,omitempty"`
	// Begun holds the keys of the steps that were started and not seen to succeed. They may have had any part of their effect.
	Begun []string `json:"begun,omitempty"`
}

// Touched names the inventory hosts that the operation touches.
func (i *Intent) Touched() []string {
	var hosts []string
	for _, t := range slices.Concat(i.Leaving, i.Joining, i.Repointed) {
		if t.Host != "" {
			hosts = append(hosts, t.Host)
		}
	}
	return hosts
}

// Trace adds to [Intent.Traces].
func (i *Intent) Trace(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(i.Traces, text) {
		i.Traces = append(i.Traces, text)
	}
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
	clone.Done, clone.Begun, clone.Traces = slices.Clone(i.Done), slices.Clone(i.Begun), slices.Clone(i.Traces)
	return clone
}
