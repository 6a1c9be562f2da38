package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// State is an operation together with one observation of its cluster. Every planner embeds it.
type State struct {
	*cluster.Snapshot
	Op      *Operation
	Scope   Scope
	Members cluster.Membership
	Report  health.Report
	// Hints formats the commands that refusals suggest.
	Hints health.Options
}

// NewState evaluates a Snapshot for an operation. The operation's Spec is nil while it is still being decided.
func NewState(op *Operation, s *cluster.Snapshot, hints health.Options) *State {
	s = ignoreRemovedMembers(s, &op.Status)
	state := &State{Snapshot: s, Op: op, Members: s.Membership(), Report: health.Evaluate(s, hints), Hints: hints}
	if op.Spec != nil {
		state.Scope = op.Spec.Scope()
	}
	return state
}

// For returns the planner of an operation.
func For(op *Operation, s *cluster.Snapshot, hints health.Options) Planner {
	return op.Spec.Planner(NewState(op, s, hints))
}

// ignoreRemovedMembers drops the member lists of members that the operation removed while they were partitioned.
// Such a member never learns of its removal, and its old list would look like a split brain for as long as it runs.
func ignoreRemovedMembers(s *cluster.Snapshot, status *Status) *cluster.Snapshot {
	for i, e := range s.Etcd.Endpoints {
		if len(e.Members) > 0 && !e.Quorum.OK() && status.HasBegun(e.Host, RemoveMember) {
			s = new(*s)
			s.Etcd.Endpoints = slices.Clone(s.Etcd.Endpoints)
			s.Etcd.Endpoints[i].Members = nil
		}
	}
	return s
}

// CheckAbort is the default of [Planner.CheckAbort].
func (*State) CheckAbort() error { return nil }

// NextSteps is the default of [Planner.NextSteps].
func (s *State) NextSteps() []string { return s.Op.NextSteps }

// Summary is the default of [Planner.Summary].
func (s *State) Summary() string { return s.Op.Summary }

// Done reports whether the action was seen to succeed on the subject.
func (s *State) Done(action Action, subject string) bool { return s.Op.Status.IsDone(action, subject) }

// Begun reports whether any of the actions may have had an effect on the target. Unlike the list [Status.Begun],
// it includes those that are done.
func (s *State) Begun(t Target, actions ...Action) bool {
	return s.Op.Status.HasBegun(t.Name, actions...)
}

// NotDone returns those of a fixed list of steps that have yet to succeed.
func (s *State) NotDone(steps []Step) []Step {
	return Filter(steps, func(step Step) bool { return !s.Done(step.Action, step.Subject) })
}

// MemberOf returns the target's etcd member, or nil.
func (s *State) MemberOf(t Target) *cluster.MemberStatus { return t.MemberIn(s.Members) }

// HostOf returns the target's host, or nil if the inventory does not list it.
func (s *State) HostOf(t Target) *cluster.Host {
	for i := range s.Hosts {
		if s.Hosts[i].InventoryName == t.Host {
			return &s.Hosts[i]
		}
	}
	return nil
}

// Reachable reports whether the target's host could be read over SSH.
func (s *State) Reachable(t Target) bool {
	host := s.HostOf(t)
	return host != nil && host.SSH.OK()
}

// Ready reports whether the target's apiserver is ready.
func (s *State) Ready(t Target) bool {
	node := s.Node(t.Name)
	return node != nil && lb.Ready(node)
}

// ProblemOf describes a host's most severe fault, and is empty when it has none.
func (s *State) ProblemOf(host string) string {
	for _, finding := range s.Report.Blockers() {
		if finding.Subject == host {
			return finding.Message
		}
	}
	member := s.Members.OnHost(host)
	if member != nil && member.Learner {
		return "its etcd member is still a learner"
	}
	return ""
}

// Problem describes the most severe of the findings, and is empty when there are none.
func Problem(findings []health.Finding) string {
	if len(findings) == 0 {
		return ""
	}
	return findings[0].Subject + ": " + findings[0].Message
}

// WaitForMachines is the whole plan while the Cluster API objects cannot be read.
func (s *State) WaitForMachines() []Step { return WaitForState(Problem(s.Report.Blockers())) }

// HostsUnknown says why an operation on hosts cannot tell its remaining steps, and is empty if it can.
// unfinished reports whether a target's host still needs work, and so must be read.
func (s *State) HostsUnknown(unfinished func(Target) bool) string {
	if !s.Observed(cluster.SourceNodes) || len(s.Members.Members) == 0 || !s.Members.Views[0].Confirmed {
		return cmp.Or(Problem(s.Report.Blockers()), "etcd gives no member list")
	}
	for _, t := range slices.Concat(s.Scope.Leaving, s.Scope.Joining) {
		host := s.HostOf(t)
		// A host that is down altogether is a known state. One that only refuses SSH may be doing anything.
		if host != nil && !host.SSH.OK() && !s.Unreachable(host.Name) && unfinished(t) {
			return t.Name + " cannot be read over SSH: " + host.SSH.Cause
		}
	}
	return ""
}

// Refuse returns a [health.Refusal]. The hint is the next step, and may be empty.
func Refuse(hint, format string, args ...any) error {
	return &health.Refusal{Reason: fmt.Sprintf(format, args...), Hint: hint}
}

// Diverged is [Refuse] for a cluster that has changed since the operation was confirmed.
func (s *State) Diverged(format string, args ...any) error {
	return Refuse("Check the cluster: "+s.Hints.CommandLine("health"), format, args...)
}
