package scale

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// machines decides for a KubeadmControlPlane. Its controller does the work, so this refuses whatever would make
// the controller stall, or remove other Machines than the chosen ones.
func (d *decider) machines() (Decision, error) {
	if err := d.requireIdleController(); err != nil {
		return Decision{}, err
	}
	named, err := d.namedNodes()
	if err != nil {
		return Decision{}, err
	}
	all := slices.DeleteFunc(d.nodeCandidates(), func(c candidate) bool { return d.Node(c.name).Machine == nil })
	decision := Decision{
		From:            len(all),
		To:              d.request.Replicas,
		ToleranceBefore: d.report.FaultTolerance,
		ToleranceAfter:  d.tolerance(d.request.Replicas),
	}
	surplus := max(decision.From-decision.To, 0)
	if len(named) > surplus {
		return Decision{}, refuse("Lower --replicas, or name fewer nodes.",
			"--remove names %d, but going from %d to %d removes %d", len(named), decision.From, decision.To, surplus)
	}
	for i, c := range all {
		// Ranked as the newest, it stays unless it is named.
		if d.Node(c.name).Machine.HoldsEndpoint {
			all[i].created = d.Time.AddDate(1, 0, 0)
		}
	}
	d.pick(&decision, all, surplus, named)
	decision.Notes = append(decision.Notes, d.endpointNotes(decision)...)

	for _, rule := range []func(Decision) error{
		d.requireHealthySurvivors, d.requireEndpointStays, d.requireServingSurvivor, d.requireNoOtherDeleteAnnotation,
		d.requireWritableReplicas,
	} {
		if err := rule(decision); err != nil {
			return Decision{}, err
		}
	}
	if !d.Etcd.External && passesTwo(decision.From, decision.To) {
		decision.Notes = append(decision.Notes, twoVotersNote)
	}
	if decision.To == 1 && decision.From > 1 {
		decision.Notes = append(decision.Notes, oneNodeNote)
	}
	tool := d.ControlPlane.Field.GitOps
	if tool != "" && d.request.IgnoreGitOps {
		decision.Notes = append(decision.Notes,
			tool+" will revert the replicas unless you also "+GitEdit(d.ControlPlane.Field, d.request.Replicas)+".")
	}
	return decision, nil
}

func (d *decider) requireIdleController() error {
	kcp := d.ControlPlane
	switch {
	case kcp == nil && !d.Observed(cluster.SourceMachines):
		return d.requireHealthy(d.report.Blockers(), false)
	case kcp == nil:
		return refuse("Scale it with its own provider's tools.", "the control plane of %s is not a KubeadmControlPlane",
			d.Target.Name)
	case d.request.Replicas%2 == 0 && !d.Etcd.External:
		return refuse(fmt.Sprintf("Give --replicas %d or %d.", d.request.Replicas-1, d.request.Replicas+1),
			"%s runs etcd on its nodes, and Cluster API refuses an even count for that", kcp.Name)
	case kcp.Paused != "":
		return refuse("Find out why, and resume it first.",
			"%s is paused, so new replicas would take effect later, unsupervised", kcp.Paused)
	case kcp.Busy != "":
		return refuse(d.waitHint(), "%s is busy: %s", kcp.Name, kcp.Busy)
	}
	for _, node := range d.Nodes {
		machine := node.Machine
		if machine == nil || !machine.Deleting {
			continue
		}
		if machine.HasPreTerminateHook || machine.HasPreDrainHook {
			return refuse("Let the controller go on: "+d.CommandLine("scale", "--abort"),
				"Machine %s is being deleted, and waits at a hook that an earlier run has left", machine.Name)
		}
		return refuse(d.waitHint(), "Machine %s is being deleted", machine.Name)
	}
	return nil
}

func (d *decider) requireEndpointStays(decision Decision) error {
	for _, name := range decision.Leaving {
		machine := d.Node(name).Machine
		if machine.DeletionLosesEndpoint() {
			return refuse("Let other nodes leave with --remove, or put a load balancer in front of the control plane.",
				"the cluster's API endpoint is an address of Machine %s, and would go with it", machine.Name)
		}
	}
	return nil
}

func (d *decider) endpointNotes(decision Decision) []string {
	var notes []string
	for _, node := range d.Nodes {
		switch {
		case node.Machine == nil || !node.Machine.HoldsEndpoint || len(decision.Leaving) == 0:
		case slices.Contains(decision.Leaving, node.Name):
			notes = append(notes, EndpointOutageNote(node.Machine.Name))
		default:
			notes = append(notes, node.Name+" stays whatever its age, since it has the cluster's API endpoint.")
		}
	}
	return notes
}

// EndpointOutageNote warns of the outage that follows the deletion of the Machine with the floating IP.
func EndpointOutageNote(machine string) string {
	return "Machine " + machine + " has the cluster's API endpoint. " +
		"The API is out of reach from its deletion until the provider gives that address to another Machine."
}

func (d *decider) waitHint() string {
	return "Wait for it: " + d.CommandLine("health", "--wait", "30m")
}

func (d *decider) requireHealthySurvivors(decision Decision) error {
	var exempt []string
	for _, name := range decision.Unhealthy {
		// An unhealthy node that merely happens to be the oldest is not a choice that the operator made.
		named := slices.ContainsFunc(d.request.Remove, func(given string) bool { return d.Node(given).Name == name })
		if d.request.PreferUnhealthy || named {
			exempt = append(exempt, name)
		}
	}
	blockers := d.report.Blockers(exempt...)
	if len(exempt) > 0 { // An unhealthy Machine is what keeps the controller from reaching its count.
		blockers = slices.DeleteFunc(blockers, func(f health.Finding) bool {
			return f.Check == health.CheckMachineCount
		})
	}
	if err := d.requireHealthy(blockers, len(decision.Leaving) > 0); err != nil {
		return err
	}
	if len(exempt) > 1 {
		return refuse("Fix one of them first.",
			"%s are all unhealthy, and Cluster API removes a Machine only while every other one is healthy",
			strings.Join(exempt, ", "))
	}
	return d.requireNoLearner(decision.Unhealthy)
}

func (d *decider) requireNoOtherDeleteAnnotation(decision Decision) error {
	for _, name := range decision.Staying {
		machine := d.Node(name).Machine
		if machine.MarkedForDeletion && !decision.Empty() {
			return refuse(fmt.Sprintf("Remove the mark, or name the node with --remove: "+
				"kubectl -n %s annotate machine %s cluster.x-k8s.io/delete-machine-", d.Target.Namespace, machine.Name),
				"Machine %s carries cluster.x-k8s.io/delete-machine, so the controller would take it first",
				machine.Name)
		}
	}
	return nil
}

func (d *decider) requireWritableReplicas(decision Decision) error {
	field := d.ControlPlane.Field
	switch {
	case decision.Empty():
	case d.request.MarkOnly && len(decision.Unhealthy) > 0 && len(decision.Leaving) > 1:
		return refuse("Fix it first, or let this command set the replicas with --ignore-gitops and commit the same "+
			"value at once.",
			"%s is unhealthy and must leave first, which marks alone cannot ensure", decision.Unhealthy[0])
	case field.GitOps != "" && !d.request.MarkOnly && !d.request.IgnoreGitOps:
		hint := "In Git, " + GitEdit(field, d.request.Replicas) + "."
		if len(decision.Leaving) > 0 {
			hint = "Mark the Machines that are to leave: " +
				d.CommandLine("scale", "--replicas", strconv.Itoa(d.request.Replicas), "--mark-only") +
				". Then, in Git, " +
				GitEdit(field, d.request.Replicas) + "."
		}
		return refuse(hint+" --ignore-gitops sets the replicas anyway.", "%s owns %s of %s %s, and would put it back",
			field.GitOps, field.Path, field.Kind, field.Name)
	}
	return nil
}

// GitEdit describes the change that sets the replicas in the manifests.
func GitEdit(field cluster.Field, replicas int) string {
	return fmt.Sprintf("set %s to %d in %s %s", field.Path, replicas, field.Kind, field.Name)
}
