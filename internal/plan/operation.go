// Package plan turns a confirmed operation and a fresh Snapshot into the steps that remain.
//
// This package holds what all kinds of operation share: steps and their effects, targets, gates and common
// sequences. Each kind has its [Spec] and its [Planner] in a package below.
//
// Planning is pure, and no position in a plan is stored. Every step is derived again from what the cluster shows and,
// where it shows nothing, from the [Status]. That is why running a command again finishes a run that was killed.
package plan

import (
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// Kind names a type of [Spec] in stored records.
type Kind string

// Spec is what the user confirmed, for one kind of operation. It does not change once it is confirmed.
// Most Specs are stored as JSON, so a change in the meaning of a field needs a new version of the record.
type Spec interface {
	Kind() Kind
	Scope() Scope
	Planner(*State) Planner
}

// Planner derives one operation's steps from one Snapshot. Embedding [State] supplies the last three methods.
type Planner interface {
	// Remaining returns the steps yet to take, and none when the operation is complete.
	// An error means that the cluster is no longer the one for which the operation was confirmed.
	Remaining() ([]Step, error)
	// Gate returns a refusal if the step is not safe now.
	Gate(Step) error
	// Rollback returns the steps that bring a stopped operation to a state that is safe to leave.
	// That need not be the old state: what cannot be undone is kept, or finished.
	Rollback() []Step
	// Incomplete says what goes on, or stays half done, once the run stops. It is empty if nothing does.
	// Otherwise the record is kept after a rollback, so that the same command can finish the operation.
	Incomplete() string
	// CheckAbort returns a refusal if this run lacks the means to roll the operation back.
	CheckAbort() error
	// NextSteps is what the user has to know or do once the operation is complete.
	NextSteps() []string
	// Summary says what the complete operation has done.
	Summary() string
}

// Operation is a confirmed change to a cluster, and how far it has come.
type Operation struct {
	// ID tells the files that this operation leaves on hosts from those of another.
	ID      string `json:"id,omitempty"`
	Summary string `json:"summary"`
	// Notes are shown with the plan.
	Notes []string `json:"notes,omitempty"`
	// Readiness is shown with the plan of an upgrade, and is not recorded.
	Readiness []Check `json:"-"`
	// NextSteps are shown with the result.
	NextSteps []string `json:"nextSteps,omitempty"`
	// LoadBalancerKind is the kind of load balancer that the operation keeps in sync, if any.
	LoadBalancerKind string `json:"loadBalancerKind,omitempty"`
	// EtcdCluster is the ID of the etcd cluster that was confirmed, or zero if any will do. A restore changes the ID.
	EtcdCluster cluster.ID `json:"etcdCluster,omitempty"`
	// InterruptsAPI is true if the plan of an operation that is made of turns has said that the API will be down.
	InterruptsAPI bool `json:"interruptsAPI,omitempty"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status"`
}

// UseLoadBalancer binds the operation to the cluster's load balancer, or notes what having none costs.
func (o *Operation) UseLoadBalancer(s *cluster.Snapshot, stopsAPIServers bool) {
	switch {
	case s.Balancer != nil:
		o.LoadBalancerKind = s.Balancer.Kind
	case stopsAPIServers:
		o.AddNote("No load balancer is known (--lb), " +
			"so requests that it sends to a stopped apiserver fail until its own check notices.")
	}
}

// AddNote adds to [Operation.Notes]. It never writes to an array that the notes share with a decision.
func (o *Operation) AddNote(notes ...string) { o.Notes = append(slices.Clip(o.Notes), notes...) }

// NothingToDo is returned in place of an [Operation] when the cluster already is as requested. It says why.
type NothingToDo string

func (n NothingToDo) Error() string { return string(n) }

// Targets are the hosts or Machines that an operation removes, keeps and adds.
type Targets struct {
	// Leaving is in the order of removal.
	Leaving []Target `json:"leaving,omitempty"`
	Staying []Target `json:"staying,omitempty"`
	Joining []Target `json:"joining,omitempty"`
}

// BindDecision binds the names in a decision to what they mean now.
func BindDecision(s *cluster.Snapshot, d scale.Decision) Targets {
	bind := func(names []string) []Target {
		var targets []Target
		for _, name := range names {
			target := Bind(s, name)
			target.Unhealthy = slices.Contains(d.Unhealthy, name)
			targets = append(targets, target)
		}
		return targets
	}
	return Targets{Leaving: bind(d.Leaving), Staying: bind(d.Staying), Joining: bind(d.Joining)}
}

// Find returns the target of that name, or nil.
func (t Targets) Find(name string) *Target {
	for _, targets := range [][]Target{t.Leaving, t.Staying, t.Joining} {
		for i := range targets {
			if targets[i].Name == name {
				return &targets[i]
			}
		}
	}
	return nil
}

// Size is the number of nodes or members before and after an operation.
type Size struct {
	From int `json:"from"`
	To   int `json:"to"`
	// FaultTolerance is how many hosts may fail afterwards.
	FaultTolerance int `json:"faultTolerance"`
}

// SizeOf returns the sizes in a decision.
func SizeOf(d scale.Decision) Size {
	return Size{From: d.From, To: d.To, FaultTolerance: d.ToleranceAfter}
}

// Scope is all that code outside a kind's own package may know about a [Spec].
type Scope struct {
	Targets
	// Restarting are the nodes that are taken out of service and put back.
	Restarting []Target
	// Size is nil unless the operation adds or removes control-plane nodes or etcd members.
	Size *Size
	// OfEtcd is true if Targets and Size are about the hosts of an external etcd, and not about nodes.
	OfEtcd bool
	// Method says how the leaving targets are replaced. It is empty if they are not.
	Method rollout.Method
	// GroupUID is set if the planner needs the Snapshot to have that group of Machines.
	GroupUID string
	// IgnoresBalancer is true if the planner does not need the load balancer to be read.
	IgnoresBalancer bool
	// Destructive is true if the operation discards data although no target may leave.
	Destructive bool
	// NeedsHashes is true if a gate compares the data of the etcd members.
	NeedsHashes bool
	// NeedsLock is true if the operation must not run beside another, even where its command usually may.
	NeedsLock bool
}

// Changed returns the targets that the operation changes.
func (s Scope) Changed() []Target { return slices.Concat(s.Leaving, s.Joining, s.Restarting) }
