package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// DrainNode empties any node. It is gated on its workloads alone, since a managed cluster hides its
// control plane, and keeps no record: each handover keeps its own.
const DrainNode Kind = "DrainNode"

// Handover is a pod that hands its data over before it goes.
type Handover struct {
	// UID is the pod's, and Title says how.
	UID, Title string
	Commands   []Command
}

// NodeDrain is what is to be done on one node.
type NodeDrain struct {
	Node      Target
	Handovers []Handover
	// Evicts is false if only the handovers are to be seen to their end.
	Evicts bool
}

// DrainIntent cordons every node before it drains the first, so that no pod moves to a node that is next.
func DrainIntent(drains []NodeDrain) *Intent {
	intent := &Intent{Kind: DrainNode}
	for _, d := range drains {
		intent.Staying = append(intent.Staying, d.Node)
		if d.Evicts && !d.Node.Cordoned {
			intent.Errands = append(intent.Errands, do(Cordon, d.Node, "Cordon %s"))
		}
	}
	for _, d := range drains {
		for _, h := range d.Handovers {
			step := Step{Action: HandOver, Subject: h.UID, Title: h.Title, Commands: h.Commands, On: &d.Node}
			intent.Errands = append(intent.Errands, step)
		}
		if d.Evicts {
			intent.Errands = append(intent.Errands, do(Drain, d.Node, "Evict the other pods of %s"))
		}
	}
	return intent
}

// ControlPlaneWarnings tells whoever drains these control-plane nodes that another is down, or may be.
// A drain stops no static pod, so this is no refusal. The reboot that mostly follows it does.
func ControlPlaneWarnings(s *cluster.Snapshot, options health.Options, draining []string) []string {
	report := health.Evaluate(s, options)
	var down, unseen []string
	note := func(name string, results ...health.Result) {
		switch {
		case slices.Contains(draining, name), slices.Contains(down, name):
		case slices.Contains(results, health.ResultFailed):
			down = append(down, name)
		case slices.Contains(results, health.ResultUnknown) && !slices.Contains(unseen, name):
			unseen = append(unseen, name)
		}
	}
	for _, node := range report.Nodes {
		note(node.Name, node.Kubelet, node.APIServer, node.Etcd)
	}
	for _, member := range report.Etcd.Members {
		if !report.Etcd.External && member.Host == "" { // Its Node has gone, and it still has a vote.
			note("the etcd member "+member.ID.String(), member.Result)
		}
	}
	const warning = "Warning: this drains the control plane's %s while %s. " +
		"Stopping or rebooting it could take the API down. See %s."
	targets, command := strings.Join(draining, ", "), options.CommandLine("health")
	switch {
	case len(down) == 1:
		return []string{fmt.Sprintf(warning, targets, down[0]+" is down", command)}
	case len(down) > 1:
		return []string{fmt.Sprintf(warning, targets, strings.Join(down, ", ")+" are down", command)}
	case len(unseen) > 0:
		return []string{fmt.Sprintf(warning, targets, strings.Join(unseen, ", ")+" could not be checked", command)}
	case len(report.Nodes) == 0:
		return []string{fmt.Sprintf(warning, targets, "its other nodes could not be checked", command)}
	}
	return nil
}

type nodeDrain struct{ base }

func (d nodeDrain) Remaining() ([]Step, error) { return d.errands(), nil }
func (nodeDrain) Gate(Step) error              { return nil }

// Unwind leaves the node cordoned, as kubectl drain does: otherwise its pods would come back.
func (nodeDrain) Unwind() []Step { return nil }

func (d nodeDrain) InFlight() string {
	text := d.Staying[0].Name + " stays cordoned"
	if len(d.Staying) > 1 {
		text = strings.Join(Names(d.Staying), ", ") + " stay cordoned"
	}
	for _, step := range d.errands() {
		if step.Action == HandOver && d.Interrupted && d.begun(Target{Name: step.Subject}, HandOver) {
			return text + ", and a handover is half done. The same command finishes it, as a guard would, and --abort undoes it"
		}
	}
	return text
}
