package live

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/operation"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/drain"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// DrainOptions say which nodes to drain, and how.
type DrainOptions struct {
	// Either Names or Selector is set.
	Names    []string
	Selector string
	Drain    kube.DrainOptions
	// Abort undoes the nodes' unfinished handovers, and evicts nothing.
	Abort bool
	// ListCommands puts into the plan what each handover runs in pods.
	ListCommands bool
}

// Drain is the request of cp-drain.
func (c *Cluster) Drain(o DrainOptions) operation.Request {
	decide := func(ctx context.Context, s *cluster.Snapshot) (*plan.Operation, error) {
		if c.API == nil {
			return nil, errors.New(s.API.Answer.Cause)
		}
		handovers := &handover.Runner{API: c.API, Drain: o.Drain, Abort: o.Abort}
		return (&drainDecision{cluster: c, options: o, handovers: handovers}).decide(ctx)
	}
	return operation.Request{Lock: operation.NoLock, View: operation.View{ConnectOnly: true}, Decide: decide}
}

// drainDecision collects the plan of a drain, node by node.
type drainDecision struct {
	cluster   *Cluster
	options   DrainOptions
	handovers *handover.Runner

	spec drain.Spec
	// evicted names the pods that go without a handover.
	evicted []string
	// idle names the nodes on which there is nothing to do.
	idle          []string
	controlPlanes []string
}

func (d *drainDecision) decide(ctx context.Context) (*plan.Operation, error) {
	nodes, err := d.findNodes(ctx)
	for i := 0; err == nil && i < len(nodes); i++ {
		err = d.add(ctx, nodes[i])
	}
	names := d.spec.Names()
	switch {
	case err != nil:
		return nil, err
	case len(names) == 0 && d.options.Abort:
		return nil, plan.NothingToDo("no handover from " + prose.ShortList(d.idle) + " is unfinished")
	case len(names) == 0 && len(d.idle) == 1:
		return nil, plan.NothingToDo(d.idle[0] + " is cordoned, and has no pod to evict")
	case len(names) == 0:
		return nil, plan.NothingToDo(prose.ShortList(d.idle) + " are cordoned, and have no pod to evict")
	case d.options.Abort:
		return &plan.Operation{Summary: "abort the handovers from " + prose.ShortList(names), Spec: &d.spec}, nil
	}
	op := &plan.Operation{Summary: "drain " + prose.ShortList(names), Spec: &d.spec}
	if len(d.controlPlanes) > 0 {
		s := d.cluster.Observe(ctx, operation.View{})
		op.AddNote(drain.ControlPlaneWarnings(s, d.controlPlanes, d.cluster.Hints())...)
	}
	if d.spec.Nodes[0].Evicts || len(names) > 1 {
		op.AddNote(d.evictionNote())
		op.NextSteps = []string{"When it is back: kubectl uncordon " + strings.Join(names, " ")}
	}
	return op, nil
}

// nodeToDrain may be missing, since a handover can outlive its node.
type nodeToDrain struct {
	corev1.Node
	missing bool
}

func (d *drainDecision) findNodes(ctx context.Context) ([]nodeToDrain, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	api := d.cluster.API.Conn().CoreV1().Nodes()
	var nodes []nodeToDrain
	if d.options.Selector != "" {
		list, err := api.List(ctx, metav1.ListOptions{LabelSelector: d.options.Selector})
		if err != nil {
			return nil, err
		}
		if len(list.Items) == 0 {
			return nil, operation.Usagef("no Node has the labels %q", d.options.Selector)
		}
		for _, node := range list.Items {
			nodes = append(nodes, nodeToDrain{Node: node})
		}
	}
	for _, name := range d.options.Names {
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

func (d *drainDecision) add(ctx context.Context, node nodeToDrain) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	pods, err := d.handovers.ListPods(ctx, node.Name, d.options.Drain)
	drained := len(pods.Handovers)+len(pods.Rest) == 0 && node.Spec.Unschedulable
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", node.Name, err)
	case node.missing && pods.Unfinished == 0:
		return operation.Usagef("there is no Node %q", node.Name)
	case drained, d.options.Abort && pods.Unfinished == 0:
		d.idle = append(d.idle, node.Name)
		return nil
	}
	planned := drain.Node{Evicts: !node.missing && !d.options.Abort, Target: plan.Target{
		Name:      node.Name,
		NodeUID:   string(node.UID),
		Cordoned:  node.Spec.Unschedulable,
		Unhealthy: !inspect.IsReady(&node.Node),
	}}
	for i, subject := range pods.Handovers {
		h, err := d.planHandover(ctx, subject, i < pods.Unfinished)
		if err != nil {
			return err
		}
		planned.Handovers = append(planned.Handovers, h)
	}
	d.spec.Nodes = append(d.spec.Nodes, planned)
	for _, pod := range pods.Rest {
		if pod.DeletionTimestamp == nil {
			d.evicted = append(d.evicted, pod.Namespace+"/"+pod.Name)
		}
	}
	_, isControlPlane := node.Labels[kube.ControlPlaneRole]
	if isControlPlane && planned.Evicts {
		d.controlPlanes = append(d.controlPlanes, node.Name)
	}
	return nil
}

func (d *drainDecision) planHandover(ctx context.Context, pod handover.Subject, begun bool) (drain.Handover, error) {
	h := drain.Handover{PodUID: string(pod.Pod.UID)}
	if d.options.Abort {
		h.Title = fmt.Sprintf("Undo the handover of %s", pod)
		return h, nil
	}
	policy, err := d.handovers.Check(ctx, pod)
	switch {
	case err != nil:
		return h, plan.Refuse(inspect.FixPolicyHint, "pod %s cannot be handed over: %v", pod, err)
	case begun:
		h.Title = fmt.Sprintf("Finish the handover of %s", pod)
	case policy.GateOnly:
		h.Title = fmt.Sprintf("Evict %s when the policy %s says that it is safe", pod, pod.Policy)
	default:
		h.Title = fmt.Sprintf("Hand %s over to a new pod of %s %s, by the policy %s",
			pod, pod.Workload.Kind, pod.Workload.Name, pod.Policy)
	}
	if !d.options.ListCommands {
		return h, nil
	}
	commands, err := d.handovers.Commands(ctx, pod)
	for _, command := range commands {
		h.Commands = append(h.Commands, plan.Command(command))
	}
	return h, err
}

func (d *drainDecision) evictionNote() string {
	switch {
	case len(d.evicted) == 0:
		return "There is no other pod to evict."
	case d.options.Drain.DisableEviction:
		return "Deleted without a handover, whatever their disruption budgets say: " + prose.ShortList(d.evicted) + "."
	}
	return "Evicted without a handover: " + prose.ShortList(d.evicted) + "."
}
