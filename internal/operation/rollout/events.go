package rollout

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
	expiry "github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// announceUnreplaced records why machines that are due have stayed. A cluster gets one Event for each reason.
func (s *series) announceUnreplaced(ctx context.Context) {
	type cause struct {
		cluster        clusterKey
		reason, detail string
	}
	reasons := map[expiry.Action]string{expiry.Defer: "Deferred", expiry.Skip: "Skipped"}
	var order []cause
	affected := map[cause]batch{}
	for _, m := range s.report.Machines {
		c := cause{keyOf(m.Verdict), reasons[m.Action], m.Reason}
		if c.reason != "" && affected[c] == nil {
			order = append(order, c)
		}
		affected[c] = append(affected[c], m.Verdict)
	}
	for _, c := range order {
		first := affected[c][0]
		message := c.reason + " " + affected[c].String() + ": " + c.detail
		if ctx.Err() == nil {
			s.announce(ctx, s.clusterOf(first), first.Node, first.Action == expiry.Skip, c.reason, message)
		}
	}
}

// announceFailure tells those who do not read the job's log, since a controller may be waiting at a hook.
func (s *series) announceFailure(ctx context.Context, state *clusterState, node, what string, result operation.Result) {
	message := what + ": " + result.Message
	if result.InFlight != "" {
		message += ". In flight: " + result.InFlight
	}
	s.announce(ctx, state, node, true, "Failed", message)
}

// announce records an Event on the Cluster, which outlives its Machines, or else on the Node.
func (s *series) announce(ctx context.Context, state *clusterState, node string, warning bool, reason, message string) {
	// The kubelet gives a Node's name as its UID too, and kubectl describe relies on that.
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node, UID: types.UID(node)}
	if state.object != nil {
		owner := state.object.Owner()
		about = corev1.ObjectReference{
			APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: state.object.Namespace, Name: owner.Name,
			UID: owner.UID,
		}
	}
	// The API of an inventory's cluster may be down for the whole run, and each attempt would have to time out.
	apiIsDown := s.eventsFail && state.object == nil
	if s.root.ContextAPI == nil || about.Name == "" || apiIsDown {
		return
	}
	err := s.root.ContextAPI.Event(ctx, about, warning, reason, message)
	if err != nil && !s.eventsFail {
		s.eventsFail = true
		s.root.Prompter.Notify("An Event could not be recorded: " + err.Error())
	}
}
