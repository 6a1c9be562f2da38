// Package scale decides who joins and who leaves a control plane, or why nobody may.
//
// It is pure: it reads a [cluster.Snapshot] and changes nothing. Its structs gain fields between
// releases, so build them with field names.
package scale

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// Order is the rule that picks the nodes to remove.
type Order string

// The orders.
const (
	// Oldest takes the oldest nodes, and is the default.
	Oldest Order = "oldest"
	// Balanced takes the oldest node of whichever zone has most.
	Balanced Order = "balanced"
)

// Request is what the operator asked for.
type Request struct {
	// Replicas is the count at the end.
	Replicas int
	// Remove names nodes that must be among those that leave.
	Remove []string
	// PreferUnhealthy takes sick nodes before old ones.
	PreferUnhealthy bool
	Order           Order
	// MarkOnly marks the Machines that are to leave, and leaves the count to a commit in Git.
	MarkOnly bool
	// IgnoreGitOps writes the count although a GitOps tool owns it.
	IgnoreGitOps bool
	// AllowEven accepts an even count of nodes that run etcd.
	AllowEven bool
	// ExternalEtcd scales an external etcd rather than the nodes. Replicas may then be 0, which leaves the
	// count to Remove, or else to the inventory's etcd group.
	ExternalEtcd bool
}

// Decision is who leaves and who stays.
type Decision struct {
	// From and To count the nodes before and after.
	From, To int
	// Leaving is in the order of departure, the unhealthy first.
	Leaving []string
	// Unhealthy is the part of Leaving that has faults.
	Unhealthy []string
	Staying   []string
	// Joining names the inventory hosts that join. Under Cluster API the controller makes them.
	Joining []string
	// ToleranceBefore and ToleranceAfter are the failures that the control plane can take.
	ToleranceBefore, ToleranceAfter int
	// Notes are what the operator should know before agreeing.
	Notes []string
}

// Empty reports whether the control plane already is as requested.
func (d Decision) Empty() bool { return d.From == d.To && len(d.Leaving) == 0 }

// decider holds what every rule needs.
type decider struct {
	*cluster.Snapshot
	Request
	health.Options
	report  health.Report
	members cluster.Membership
}

// Decide returns what the request means for this cluster. Its error is a [*health.Refusal].
func Decide(s *cluster.Snapshot, request Request, options health.Options) (Decision, error) {
	d := &decider{Snapshot: s, Request: request, Options: options, report: health.Evaluate(s, options), members: s.Membership()}
	switch {
	case request.Replicas < 0, request.Replicas == 0 && !request.ExternalEtcd:
		return Decision{}, refuse("Give --replicas 1 or more.", "a control plane of %d nodes is not valid", request.Replicas)
	case request.ExternalEtcd:
		return d.etcdHosts()
	case len(s.Hosts) > 0:
		return d.nodes()
	}
	return d.machines()
}

func refuse(hint, format string, args ...any) error {
	return &health.Refusal{Reason: fmt.Sprintf(format, args...), Hint: hint}
}

// sick reports whether a host has a fault of its own.
func (d *decider) sick(host string) bool {
	return slices.ContainsFunc(d.report.Blockers(), func(f health.Finding) bool { return f.Subject == host })
}

// requireHealthy refuses unless every blocker has been waived.
func (d *decider) requireHealthy(blockers []health.Finding, shrinking bool) error {
	if len(blockers) == 0 {
		return nil
	}
	refusal := &health.Refusal{Reason: "the control plane is not healthy", Findings: blockers, Hint: "Fix that first."}
	if !slices.ContainsFunc(blockers, func(f health.Finding) bool { return f.Severity == health.SeverityError }) {
		refusal.Reason = "the health of the control plane could not be fully checked"
		return refusal
	}
	var sick []string
	for _, finding := range blockers {
		if d.ExternalEtcd && d.members.OnHost(finding.Subject) == nil || !d.ExternalEtcd && d.Node(finding.Subject) == nil {
			return refusal
		}
		if !slices.Contains(sick, finding.Subject) {
			sick = append(sick, finding.Subject)
		}
	}
	if len(d.Hosts) > 0 && shrinking {
		refusal.Hint = "Fix that first, or remove the unhealthy host: add --remove " + strings.Join(sick, ",") + ", or --prefer-unhealthy when scaling down."
	} else if shrinking && !d.PreferUnhealthy {
		refusal.Hint = "Fix that first, or include the unhealthy node in those that are removed: add --prefer-unhealthy or --remove " + strings.Join(sick, ",")
	}
	return refusal
}

// requireNoLearner refuses beside a join that is half done: etcd admits one learner at a time.
func (d *decider) requireNoLearner(leaving []string) error {
	for _, seat := range d.members.Members {
		if seat.Learner && !slices.Contains(leaving, seat.Host) {
			return refuse("Wait for its promotion, or remove it: "+d.CommandLine("etcd remove", seat.ID.String()), "%s is still an etcd learner", seat.DisplayName())
		}
	}
	return nil
}

// requireServingSurvivor refuses at the start what the balancer's gate would refuse at the last
// departure, when a controller could no longer be held back.
func (d *decider) requireServingSurvivor(decision Decision) error {
	if d.Balancer == nil || len(decision.Leaving) == 0 || len(decision.Joining) > 0 || lb.ServesAny(d.Snapshot, decision.Staying) {
		return nil
	}
	return refuse("Promote a node that stays: "+d.CommandLine("lb promote", decision.Staying[0]),
		"the load balancer has no other serving apiserver than on %s, which would leave", strings.Join(decision.Leaving, ", "))
}

// tolerance is the failures that a healthy control plane of this many nodes can take.
func (d *decider) tolerance(nodes int) int {
	if !d.Etcd.External {
		return nodes - cluster.Majority(nodes)
	}
	voters, live := d.members.Voters()
	return max(min(nodes-1, live-cluster.Majority(voters)), 0)
}

const (
	twoVotersNote = "On the way etcd has two voters, and then tolerates no failure."
	oneNodeNote   = "A single node tolerates no failure."
)

// passesTwo reports whether a change between these counts of voters goes through two of them.
func passesTwo(from, to int) bool { return from != to && min(from, to) <= 2 && max(from, to) >= 2 }
