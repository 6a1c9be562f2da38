// Package scalenodes plans the joining and removal of the hosts of a kubeadm control plane.
package scalenodes

import (
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
	"github.com/kubectlcp/kubectl-cp/pkg/scale"
)

// Options say how nodes join and leave.
type Options struct {
	// SaveSnapshot asks for a snapshot before the first change of membership.
	SaveSnapshot bool `json:"saveSnapshot,omitempty"`
	// DeleteData deletes the data of a stacked member once it has been removed.
	DeleteData bool `json:"deleteData,omitempty"`
	// DrainTimeout bounds the drain of each node. Zero is no limit.
	DrainTimeout time.Duration `json:"drainTimeout,omitempty"`
	// DrainTimeoutGrows lets each handover add the deadlines of its policy to DrainTimeout.
	DrainTimeoutGrows bool `json:"drainTimeoutGrows,omitempty"`
	// Clients comes from the preflight checks.
	Clients plan.ClientUpdate `json:"clients,omitzero"`
}

// Spec is a confirmed change to the set of control-plane nodes.
type Spec struct {
	plan.Targets
	Options
	Size plan.Size `json:"size"`
	// VerifyKubelets demands a heartbeat from every other node before a healthy node's member is removed.
	VerifyKubelets bool `json:"verifyKubelets,omitempty"`
	// NotReady names the nodes that were down at confirmation, whose heartbeats are not waited for.
	NotReady []string `json:"notReady,omitempty"`
}

// Bind returns the hosts, Nodes and members that a decision means. The preflight checks complete the joining ones.
func Bind(s *cluster.Snapshot, d scale.Decision) plan.Targets {
	targets := plan.BindDecision(s, d)
	for _, name := range d.Workers {
		targets.Find(name).Worker = true
	}
	targets.Leaving = plan.HolderLastOf(s, targets.Leaving)
	if !s.Etcd.External {
		return targets
	}
	// An external member on one of these hosts is left alone.
	for _, list := range [][]plan.Target{targets.Leaving, targets.Staying, targets.Joining} {
		for i := range list {
			list[i].MemberID = 0
			list[i].PeerURLs = nil
		}
	}
	return targets
}

// New returns the operation for a decision, given its checked targets and the nodes that are not Ready.
func New(s *cluster.Snapshot, d scale.Decision, targets plan.Targets, notReady []string, o Options) *plan.Operation {
	o.SaveSnapshot = o.SaveSnapshot && !s.Etcd.External
	op := plan.ScaleHosts(s, d, "")
	op.Spec = &Spec{Targets: targets, Options: o, Size: plan.SizeOf(d), VerifyKubelets: true, NotReady: notReady}
	op.UseLoadBalancer(s, len(d.Leaving) > 0 && !o.Clients.EveryNode)
	noteVIP(op, s, targets.Leaving)
	for _, t := range targets.Leaving {
		host := s.Host(t.Name)
		if host != nil && host.WorkerGroup && !t.Worker {
			op.NextSteps = append(op.NextSteps,
				t.Name+" is no longer a Node. To keep it as a worker, join it again as one.")
		}
	}
	return op
}

// Kind implements [plan.Spec].
func (*Spec) Kind() plan.Kind { return "ScaleNodes" }

// Scope implements [plan.Spec].
func (s *Spec) Scope() plan.Scope {
	scope := plan.Scope{Targets: s.Targets, Size: &s.Size}
	if s.Size.From == s.Size.To {
		scope.Method = rollout.Swap
	}
	return scope
}

// Planner implements [plan.Spec].
func (s *Spec) Planner(state *plan.State) plan.Planner { return planner{state, s} }
