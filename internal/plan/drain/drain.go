// Package drain plans cp-drain, which empties any node. It has no gate on the control plane, since a managed cluster
// hides that. It keeps no record, since each handover keeps its own.
package drain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// Spec is a confirmed drain of nodes.
type Spec struct{ Nodes []Node }

// Node is what is to be done on one node.
type Node struct {
	Target    plan.Target
	Handovers []Handover
	// Evicts is false if only the handovers are to be brought to their end.
	Evicts bool
}

// Handover is a pod that hands its data over before it goes.
type Handover struct {
	PodUID   string
	Title    string
	Commands []plan.Command
}

// Names returns the names of the nodes.
func (s *Spec) Names() []string {
	var names []string
	for _, node := range s.Nodes {
		names = append(names, node.Target.Name)
	}
	return names
}

// Kind implements [plan.Spec].
func (*Spec) Kind() plan.Kind { return "DrainNode" }

// Scope implements [plan.Spec].
func (*Spec) Scope() plan.Scope { return plan.Scope{} }

// Planner implements [plan.Spec].
func (s *Spec) Planner(state *plan.State) plan.Planner { return planner{state, s} }

type planner struct {
	*plan.State
	spec *Spec
}

// Remaining cordons every node before it drains the first, so that no pod moves to a node that is next.
func (p planner) Remaining() ([]plan.Step, error) {
	var cordons, moves []plan.Step
	for _, node := range p.spec.Nodes {
		if node.Evicts && !node.Target.Cordoned {
			cordons = append(cordons, plan.Do(plan.Cordon, node.Target, "Cordon %s"))
		}
		for _, h := range node.Handovers {
			moves = append(moves, plan.Step{
				Action: plan.HandOver, Subject: h.PodUID, Title: h.Title, Commands: h.Commands, Target: &node.Target,
			})
		}
		if node.Evicts {
			moves = append(moves, plan.Do(plan.DrainNode, node.Target, "Evict the other pods of %s"))
		}
	}
	return p.NotDone(append(cordons, moves...)), nil
}

func (planner) Gate(plan.Step) error { return nil }

// Rollback leaves the nodes cordoned, as kubectl drain does. Otherwise their pods would come back.
func (planner) Rollback() []plan.Step { return nil }

func (p planner) Incomplete() string {
	text := strings.Join(p.spec.Names(), ", ") + " stay cordoned"
	if len(p.spec.Nodes) == 1 {
		text = p.spec.Nodes[0].Target.Name + " stays cordoned"
	}
	halfDone := func(h Handover) bool { return p.Op.Status.IsInDoubt(plan.HandOver, h.PodUID) }
	for _, node := range p.spec.Nodes {
		if p.Op.Status.Interrupted && slices.ContainsFunc(node.Handovers, halfDone) {
			return text + ", and a handover is half done. " +
				"The same command finishes it, as a guard would, and --abort undoes it"
		}
	}
	return text
}

// ControlPlaneWarnings tells whoever drains these control-plane nodes that another is down, or may be.
// It is not a refusal, since a drain stops no static pod. The reboot that usually follows it does.
func ControlPlaneWarnings(s *cluster.Snapshot, draining []string, hints health.Options) []string {
	report := health.Evaluate(s, hints)
	var down, unknown []string
	classify := func(name string, results ...health.Result) {
		switch {
		case slices.Contains(draining, name):
		case slices.Contains(results, health.ResultFailed):
			down = append(down, name)
		case slices.Contains(results, health.ResultUnknown):
			unknown = append(unknown, name)
		}
	}
	for _, node := range report.Nodes {
		classify(node.Name, node.Kubelet, node.APIServer, node.Etcd)
	}
	for _, member := range report.Etcd.Members {
		if !report.Etcd.External && member.Host == "" { // Its Node has gone, and it still has a vote.
			classify("the etcd member "+member.ID.String(), member.Result)
		}
	}
	var danger string
	switch {
	case len(down) == 1:
		danger = down[0] + " is down"
	case len(down) > 1:
		danger = strings.Join(down, ", ") + " are down"
	case len(unknown) > 0:
		danger = strings.Join(unknown, ", ") + " could not be checked"
	case len(report.Nodes) == 0:
		danger = "its other nodes could not be checked"
	default:
		return nil
	}
	const warning = "Warning: this drains the control plane's %s while %s. " +
		"Stopping or rebooting it could take the API down. See %s."
	return []string{fmt.Sprintf(warning, strings.Join(draining, ", "), danger, hints.CommandLine("health"))}
}
