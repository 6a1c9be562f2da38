package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// drainIntent plans the drain of the named nodes, or of those that the selector finds.
func (op *operation) drainIntent(ctx context.Context, names []string, selector string) (*plan.Intent, string, error) {
	nodes, err := op.nodesToDrain(ctx, names, selector)
	if err != nil {
		return nil, "", err
	}
	var (
		drains              []plan.NodeDrain
		rest                []corev1.Pod
		idle, controlPlanes []string
	)
	for _, node := range nodes {
		drain, load, err := op.planNodeDrain(ctx, node)
		if err != nil {
			return nil, "", err
		}
		if drain == nil {
			idle = append(idle, node.Name)
			continue
		}
		drains, rest = append(drains, *drain), append(rest, load.Rest...)
		if _, labelled := node.Labels[kube.ControlPlaneRole]; labelled && drain.Evicts {
			controlPlanes = append(controlPlanes, node.Name)
		}
	}
	abort := op.world.Handovers().Abort
	switch {
	case len(drains) == 0 && abort:
		return nil, "no handover from " + prose.ShortList(idle) + " is unfinished", nil
	case len(drains) == 0 && len(idle) == 1:
		return nil, idle[0] + " is cordoned, and has no pod to evict", nil
	case len(drains) == 0:
		return nil, prose.ShortList(idle) + " are cordoned, and have no pod to evict", nil
	}
	intent := plan.DrainIntent(drains)
	drained := plan.Names(intent.Staying)
	if abort {
		intent.Summary = "give up the handovers from " + prose.ShortList(drained)
		return intent, "", nil
	}
	intent.Summary = "drain " + prose.ShortList(drained)
	if len(controlPlanes) > 0 {
		op.ConnectOnly = false
		snapshot := op.Observe(ctx)
		op.ConnectOnly = true
		intent.Notes = plan.ControlPlaneWarnings(snapshot, op.options(), controlPlanes)
	}
	if drains[0].Evicts || len(drains) > 1 {
		intent.Notes = append(intent.Notes, evictionNote(rest, op.world.Drain))
		intent.Afterwards = []string{"When it is back: kubectl uncordon " + strings.Join(drained, " ")}
	}
	return intent, "", nil
}

// nodeToDrain may be missing, since a handover can outlive its node.
type nodeToDrain struct {
	corev1.Node
	missing bool
}

func (op *operation) nodesToDrain(ctx context.Context, names []string, selector string) ([]nodeToDrain, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	api := op.API.Conn().CoreV1().Nodes()
	var nodes []nodeToDrain
	if selector != "" {
		list, err := api.List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return nil, err
		}
		if len(list.Items) == 0 {
			return nil, usagef("no Node has the labels %q", selector)
		}
		for _, node := range list.Items {
			nodes = append(nodes, nodeToDrain{Node: node})
		}
	}
	for _, name := range names {
		node, err := api.Get(ctx, name, metav1.GetOptions{})
		missing := apierrors.IsNotFound(err)
		if missing {
			node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		} else if err != nil {
			return nil, err
		}
		nodes = append(nodes, nodeToDrain{*node, missing})
	}
	return nodes, nil
}

// planNodeDrain returns no drain for a node on which there is nothing to do.
func (op *operation) planNodeDrain(ctx context.Context, node nodeToDrain) (*plan.NodeDrain, handover.NodePods, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	runner, missing := op.world.Handovers(), node.missing
	load, err := runner.ListPods(ctx, node.Name, op.world.Drain)
	switch {
	case err != nil:
		return nil, load, fmt.Errorf("%s: %w", node.Name, err)
	case missing && load.Unfinished == 0:
		return nil, load, usagef("there is no Node %q", node.Name)
	case runner.Abort && load.Unfinished == 0, len(load.Handovers)+len(load.Rest) == 0 && node.Spec.Unschedulable:
		return nil, load, nil
	}
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	drain := &plan.NodeDrain{
		Node: plan.Target{
			Name:      node.Name,
			NodeUID:   string(node.UID),
			Cordoned:  node.Spec.Unschedulable,
			Unhealthy: !ready,
		},
		Evicts: !missing && !runner.Abort,
	}
	for i, subject := range load.Handovers {
		title, err := handoverTitle(ctx, runner, subject, i < load.Unfinished)
		if err != nil {
			return nil, load, &health.Refusal{
				Reason: fmt.Sprintf("pod %s cannot be handed over: %v", subject, err),
				Hint:   "Fix the policy, or remove the annotation " + handover.OptInAnnotation + " to have the pod evicted.",
			}
		}
		planned := plan.Handover{UID: string(subject.Pod.UID), Title: title}
		if op.dryRun && !runner.Abort {
			commands, err := runner.Commands(ctx, subject)
			if err != nil {
				return nil, load, err
			}
			for _, command := range commands {
				planned.Commands = append(planned.Commands, plan.Command(command))
			}
		}
		drain.Handovers = append(drain.Handovers, planned)
	}
	return drain, load, nil
}

func handoverTitle(
	ctx context.Context, runner *handover.Runner, subject handover.Subject, unfinished bool,
) (string, error) {
	policy, err := runner.Check(ctx, subject)
	switch {
	case runner.Abort:
		return fmt.Sprintf("Undo the handover of %s", subject), nil
	case err != nil:
		return "", err
	case unfinished:
		return fmt.Sprintf("Finish the handover of %s", subject), nil
	case policy.GateOnly:
		return fmt.Sprintf("Evict %s when the policy %s says that it is safe", subject, subject.Policy), nil
	}
	return fmt.Sprintf("Hand %s over to a new pod of %s %s, by the policy %s",
		subject, subject.Workload.Kind, subject.Workload.Name, subject.Policy), nil
}

func evictionNote(pods []corev1.Pod, options kube.DrainOptions) string {
	var names []string
	for _, p := range pods {
		if p.DeletionTimestamp == nil {
			names = append(names, p.Namespace+"/"+p.Name)
		}
	}
	if len(names) == 0 {
		return "There is no other pod to evict."
	}
	if options.DisableEviction {
		return "Deleted without a handover, whatever their disruption budgets say: " + prose.ShortList(names) + "."
	}
	return "Evicted without a handover: " + prose.ShortList(names) + "."
}
