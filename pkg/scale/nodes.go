package scale

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// nodes decides for a kubeadm control plane, whose spare hosts an inventory lists.
func (d *decider) nodes() (Decision, error) {
	if !d.Observed(cluster.SourceNodes) {
		return Decision{}, d.requireHealthy(d.report.Blockers(), false)
	}
	named, err := d.namedNodes()
	if err != nil {
		return Decision{}, err
	}
	all := d.nodeCandidates()
	decision := Decision{
		From:            len(all),
		To:              d.request.Replicas,
		ToleranceBefore: d.report.FaultTolerance,
		ToleranceAfter:  d.tolerance(d.request.Replicas),
	}
	// Every node in --remove leaves. If fewer than --replicas stay, spare hosts join, which makes it a swap.
	d.pick(&decision, all, max(decision.From-decision.To, len(named), 0), named)
	if err := d.requireOthersHealthy(decision, named); err != nil {
		return Decision{}, err
	}
	allUnhealthy := len(decision.Leaving) > 0 && len(decision.Leaving) == len(decision.Unhealthy)
	onlyRemovesUnhealthy := allUnhealthy && len(decision.Staying) == decision.To
	if decision.To%2 == 0 && !d.Etcd.External && !d.request.AllowEven && !onlyRemovesUnhealthy && !decision.Empty() {
		return Decision{}, refuse(
			fmt.Sprintf("Give --replicas %d or %d, or --allow-even.", decision.To-1, decision.To+1),
			"%d etcd members tolerate no more failures than %d would", decision.To, decision.To-1)
	}
	decision.Joining, err = d.spares(decision.To-len(decision.Staying), "kube_control_plane", d.checkSpareNode)
	if err != nil {
		return Decision{}, err
	}
	if err := d.requireServingSurvivor(decision); err != nil {
		return Decision{}, err
	}
	for _, name := range decision.Leaving {
		if err := cmp.Or(d.requireKnownHost(name), d.requireOtherEndpoint(name)); err != nil {
			return Decision{}, err
		}
		decision.Notes = append(decision.Notes, d.lostRolesNote(name))
	}
	decision.Workers = d.convertedWorkers(decision)
	if !d.Etcd.External {
		decision.noteVoters()
	} else if decision.To == 1 && decision.From > 1 {
		decision.Notes = append(decision.Notes, oneNodeNote)
	}
	return decision, nil
}

// requireOthersHealthy requires all hosts to be healthy, except those that the operator chose to remove.
func (d *decider) requireOthersHealthy(decision Decision, named []string) error {
	var blockers []health.Finding
	removalHelps := true
	for _, f := range d.report.Blockers() {
		chosen := d.request.PreferUnhealthy || slices.Contains(named, f.Subject)
		exempt := chosen && slices.Contains(decision.Unhealthy, f.Subject)
		// Removing an external member fixes nothing else on a node, whose apiserver must still restart.
		staysAsNode := d.request.ExternalEtcd && d.Node(f.Subject) != nil && !d.Unreachable(f.Subject)
		outlastsRemoval := staysAsNode && f.Component() != health.ComponentEtcd
		if !exempt || outlastsRemoval {
			blockers = append(blockers, f)
			removalHelps = removalHelps && !exempt
		}
	}
	if err := d.requireHealthy(blockers, removalHelps); err != nil {
		return err
	}
	if len(decision.Unhealthy) == decision.From {
		return &health.Refusal{
			Reason:   "unhealthy hosts are removed first, and no healthy one would be left",
			Findings: d.report.Blockers(),
			Hint:     "Fix one of them first.",
		}
	}
	return d.requireNoLearner(decision.Leaving)
}

// noteVoters warns of the lowest number of voters during the change. The unhealthy members leave first, then the new
// ones join, and then the rest leave.
func (d *Decision) noteVoters() {
	low := d.From - len(d.Unhealthy)
	high := low + len(d.Joining)
	switch {
	case d.To == 2 && !d.Empty():
		d.Notes = append(d.Notes, "Two voters tolerate no failure.")
	case passesTwo(d.From, low) || passesTwo(low, high) || passesTwo(high, d.To):
		d.Notes = append(d.Notes, twoVotersNote)
	}
	if d.To == 1 && d.From > 1 {
		d.Notes = append(d.Notes, oneNodeNote)
	}
}

// checkSpareNode reports whether a host is a spare, and why it cannot join if it cannot.
func (d *decider) checkSpareNode(host cluster.Host) (spare bool, why string) {
	if host.Joined && !d.canPromote(host) {
		why = "it already is a Node of some cluster; drain it and run kubeadm reset there"
	}
	return host.ControlPlaneGroup && d.Node(host.Name) == nil, why
}

// spares picks n hosts by name, since the order of a file means nothing.
func (d *decider) spares(n int, group string, check func(cluster.Host) (bool, string)) ([]string, error) {
	var usable, others []string
	for _, host := range d.Hosts {
		spare, why := check(host)
		switch {
		case !spare:
		case len(d.request.Add) > 0 && !slices.Contains(d.request.Add, host.InventoryName):
		case !host.SSH.OK():
			others = append(others, host.Name+" cannot be read over SSH ("+host.SSH.Cause+")")
		case why != "":
			others = append(others, host.Name+": "+why)
		default:
			usable = append(usable, host.Name)
		}
	}
	withOthers := func(reason string) string { return strings.Join(append([]string{reason}, others...), "; ") }
	if len(d.request.Add) > 0 && (len(usable) != max(n, 0) || len(others) > 0) {
		reason := fmt.Sprintf("%d must join, and --add names %d that can", max(n, 0), len(usable))
		return nil, refuse("Make --add, --remove and --replicas agree, or fix those hosts.", "%s", withOthers(reason))
	}
	if len(usable) < n {
		reason := fmt.Sprintf("%d must join, and the inventory's group %s has %d to spare", n, group, len(usable))
		return nil, refuse("Name hosts with --add, add them to that group, or fix those that it has.", "%s",
			withOthers(reason))
	}
	slices.Sort(usable)
	if !d.request.ExternalEtcd {
		usable = d.workersLast(usable)
	}
	return usable[:max(n, 0)], nil
}

// requireKnownHost lets a host leave if it can be wiped and proves to be the right one, or is dead.
func (d *decider) requireKnownHost(name string) error {
	host, node := d.Host(name), d.Node(name)
	switch {
	case d.Unreachable(name):
	case host == nil:
		return refuse("Add it to the inventory's hosts, or power it off.",
			"%s is running, and the inventory does not list it", name)
	case !host.SSH.OK():
		return refuse("Fix its SSH access, or power it off.", "%s is running, and cannot be read over SSH (%s)", name,
			host.SSH.Cause)
	case node != nil && node.MachineID != "" && node.MachineID != host.MachineID:
		return refuse("Check its address in the inventory.", "the host %s has machine ID %s, and the Node %s has %s",
			host.InventoryName, host.MachineID, name, node.MachineID)
	}
	return nil
}

// requireOtherEndpoint refuses to remove the node at which the kubeconfig points, since this run would lose the API.
func (d *decider) requireOtherEndpoint(name string) error {
	if cluster.PointsAt([]string{d.Target.Server}, append([]string{name}, d.Node(name).Addresses...)) {
		return refuse("Use a kubeconfig that goes through the load balancer, or let another node leave with --remove.",
			"the kubeconfig reaches the API at %s, which is %s itself", d.Target.Server, name)
	}
	return nil
}

// lostRolesNote lists every role that a leaving node has.
func (d *decider) lostRolesNote(name string) string {
	roles := []string{"control plane"}
	kept := ""
	member := d.members.OnHost(name) != nil
	if member && d.Etcd.External {
		kept = " Its etcd member and data stay."
	} else if member {
		roles = append(roles, "etcd member")
	}
	host := d.Host(name)
	if host != nil && host.WorkerGroup && !d.canDemote(name) {
		roles = append(roles, "worker")
	}
	if d.Unreachable(name) {
		kept += " It does not answer, so it cannot be drained or wiped."
	}
	return fmt.Sprintf("%s loses its roles: %s.%s", name, strings.Join(roles, ", "), kept)
}
