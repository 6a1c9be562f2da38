// Package scale decides which hosts join and leave a control plane, or why it cannot be scaled.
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
	// Replicas is the desired number of nodes.
	Replicas int
	// Remove names nodes that must be among those that leave.
	Remove []string
	// Add names the spare hosts that join, as the inventory does. If it is empty, the first by name do.
	Add []string
	// PreferUnhealthy takes unhealthy nodes before old ones.
	PreferUnhealthy bool
	Order           Order
	// MarkOnly marks the Machines that are to be removed, and leaves the replicas to a commit in Git.
	MarkOnly bool
	// IgnoreGitOps sets the replicas although a GitOps tool owns them.
	IgnoreGitOps bool
	// AllowEven accepts an even count of nodes that run etcd.
	AllowEven bool
	// ExternalEtcd scales an external etcd rather than the nodes. Replicas may then be 0, which leaves the
	// replicas to Remove, or else to the inventory's etcd group.
	ExternalEtcd bool
	// ConvertWorkers lets a host of the workers' group join or leave the control plane without leaving the cluster.
	ConvertWorkers bool
}

// Decision says which hosts leave, stay and join.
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
	// Workers are those of Joining that are workers now, and those of Leaving that stay as workers.
	Workers []string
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
	request Request
	health.Options
	report  health.Report
	members cluster.Membership
}

// Decide returns what the request means for this cluster. Its error is a [*health.Refusal].
func Decide(s *cluster.Snapshot, request Request, options health.Options) (Decision, error) {
	d := &decider{
		Snapshot: s,
		request:  request,
		Options:  options,
		report:   health.Evaluate(s, options),
		members:  s.Membership(),
	}
	switch {
	case request.Replicas < 0, request.Replicas == 0 && !request.ExternalEtcd:
		return Decision{}, refuse(
			"Give --replicas 1 or more.", "a control plane of %d nodes is not valid", request.Replicas)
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

// isUnhealthy reports whether a host has a fault of its own.
func (d *decider) isUnhealthy(host string) bool {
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
	var unhealthy []string
	for _, finding := range blockers {
		removable := d.Node(finding.Subject) != nil
		if d.request.ExternalEtcd {
			removable = d.members.OnHost(finding.Subject) != nil
		}
		if !removable {
			return refusal
		}
		if !slices.Contains(unhealthy, finding.Subject) {
			unhealthy = append(unhealthy, finding.Subject)
		}
	}
	if len(d.Hosts) > 0 && shrinking {
		refusal.Hint = "Fix that first, or remove the unhealthy host: add --remove " + strings.Join(unhealthy, ",") +
			", or --prefer-unhealthy when scaling down."
	} else if shrinking && !d.request.PreferUnhealthy {
		refusal.Hint = "Fix that first, or include the unhealthy node in those that are removed: " +
			"add --prefer-unhealthy or --remove " + strings.Join(unhealthy, ",")
	}
	return refusal
}

// requireNoLearner refuses while a join is half done, since etcd admits one learner at a time.
func (d *decider) requireNoLearner(leaving []string) error {
	for _, member := range d.members.Members {
		if member.Learner && !slices.Contains(leaving, member.Host) {
			return refuse("Wait for its promotion, or remove it: "+d.CommandLine("etcd remove", member.ID.String()),
				"%s is still an etcd learner", member.DisplayName())
		}
	}
	return nil
}

// requireServingSurvivor refuses at the start what the balancer's gate would refuse at the last
// departure, when a controller could no longer be held back.
func (d *decider) requireServingSurvivor(decision Decision) error {
	onlyRemoves := len(decision.Leaving) > 0 && len(decision.Joining) == 0
	if d.Balancer == nil || !onlyRemoves || lb.ServesAny(d.Snapshot, decision.Staying) {
		return nil
	}
	return refuse("Promote a node that stays: "+d.CommandLine("lb promote", decision.Staying[0]),
		"the load balancer has no other serving apiserver than on %s, which would leave",
		strings.Join(decision.Leaving, ", "))
}

// tolerance is the failures that a healthy control plane of this many nodes can take.
func (d *decider) tolerance(nodes int) int {
	if !d.Etcd.External {
		return nodes - cluster.Majority(nodes)
	}
	return max(min(nodes-1, d.members.Tolerance()), 0)
}

const (
	twoVotersNote = "On the way etcd has two voters, and then tolerates no failure."
	oneNodeNote   = "A single node tolerates no failure."
)

// passesTwo reports whether a change between these counts of voters goes through two of them.
func passesTwo(from, to int) bool { return from != to && min(from, to) <= 2 && max(from, to) >= 2 }
