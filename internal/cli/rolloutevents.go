package cli

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectlcp/kubectl-cp/internal/cli/ui"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// announceRest records why machines that are due have stayed. Those of a cluster that share a reason share an Event.
func (r *roller) announceRest(ctx context.Context, holdings []*holding) {
	type decision struct {
		cluster clusterKey
		action  rollout.Action
		reason  string
	}
	var order []decision
	rows, owners := map[decision][]*ui.MachineRow{}, map[clusterKey]*holding{}
	for _, h := range holdings {
		owners[h.key()] = h
	}
	for i, m := range r.report.Machines {
		if d := (decision{keyOf(&m.Verdict), m.Action, m.Reason}); m.Action == rollout.Defer || m.Action == rollout.Skip {
			if rows[d] = append(rows[d], &r.report.Machines[i]); len(rows[d]) == 1 {
				order = append(order, d)
			}
		}
	}
	for _, d := range order {
		verb := map[rollout.Action]string{rollout.Defer: "Deferred", rollout.Skip: "Skipped"}[d.action]
		if ctx.Err() == nil {
			r.announce(ctx, owners[d.cluster], rows[d][0].Node, d.action == rollout.Skip, verb, verb+" "+machineNames(rows[d])+": "+d.reason)
		}
	}
}

// announceFailure tells those who do not read the job's log, since a controller may be waiting at a hook.
func (r *roller) announceFailure(ctx context.Context, h *holding, node, what string, outcome ui.Outcome) {
	message := what + ": " + outcome.Message
	if outcome.InFlight != "" {
		message += ". In flight: " + outcome.InFlight
	}
	r.announce(ctx, h, node, true, "Failed", message)
}

// announce records an Event on the Cluster, which outlives its Machines, or else on the Node.
func (r *roller) announce(ctx context.Context, h *holding, node string, warning bool, reason, message string) {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node, UID: types.UID(node)} // As the kubelet does, so that kubectl describe finds it.
	if h.cluster != nil {
		owner := h.cluster.Owner()
		about = corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: h.cluster.Namespace, Name: owner.Name, UID: owner.UID}
	}
	if r.root.ContextAPI == nil || about.Name == "" || r.mentionedEvents && h.cluster == nil {
		return
	}
	if err := r.root.ContextAPI.Event(ctx, about, warning, reason, message); err != nil && !r.mentionedEvents {
		r.mentionedEvents = true
		r.Notify("An Event could not be recorded: " + err.Error())
	}
}
