package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/apply"
	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

// MachineDrain is how Cluster API drains a Machine: it evicts every pod, whatever that loses.
func MachineDrain() kube.DrainOptions {
	return kube.DrainOptions{Force: true, DeleteEmptyDirData: true}
}

// PodsRefusal is the error for a Machine whose pods cannot be handed over.
type PodsRefusal struct {
	Machine string
	Refusal *health.Refusal
}

func (r *PodsRefusal) Error() string { return r.Refusal.Error() }
func (r *PodsRefusal) Unwrap() error { return r.Refusal }

func refusePods(machine cluster.Machine, hint, format string, args ...any) error {
	refusal := &health.Refusal{Reason: fmt.Sprintf(format, args...), Hint: hint}
	return &PodsRefusal{Machine: machine.Name, Refusal: refusal}
}

// PlanHandovers adds to the intent the handover of each pod that has opted in on a Machine that leaves.
// It changes nothing in the cluster.
func (w *World) PlanHandovers(ctx context.Context, intent *plan.Intent, s *cluster.Snapshot) error {
	_, err := w.requireHandovers(ctx, intent, leavingMachines(intent, s))
	return err
}

func leavingMachines(intent *plan.Intent, s *cluster.Snapshot) []cluster.Machine {
	var candidates []cluster.Machine
	if group := s.Group(intent.Group); group != nil && !group.IsControlPlane() {
		candidates = slices.Clone(group.Machines)
	}
	for _, node := range s.Nodes {
		if node.Machine != nil {
			candidates = append(candidates, *node.Machine)
		}
	}
	return slices.DeleteFunc(candidates, func(m cluster.Machine) bool {
		return !slices.ContainsFunc(intent.Leaving, func(t plan.Target) bool { return t.MachineUID == m.UID })
	})
}

// requireHandovers reports whether it found any.
func (w *World) requireHandovers(ctx context.Context, intent *plan.Intent, machines []cluster.Machine) (bool, error) {
	rollsWholeGroup := intent.Kind == plan.ReplaceWorkers && intent.Method == rollout.RolloutAfter
	found := false
	for _, machine := range machines {
		pods, err := w.podHandovers(ctx, machine)
		if err != nil {
			return false, err
		}
		if len(pods) > 0 && rollsWholeGroup {
			return false, refusePods(machine,
				"Add --allow-delete-first, or add a Machine to the group and run kubectl cp-drain "+machine.Node+".",
				"%s has pods that opted in to a handover, which a rollout of its whole group would not wait for",
				machine.Name)
		}
		for _, pod := range pods {
			intent.RequireHandover(pod)
			found = true
		}
	}
	return found, nil
}

func (w *World) podHandovers(ctx context.Context, machine cluster.Machine) ([]plan.PodHandover, error) {
	if machine.Node == "" || machine.Deleting {
		return nil, nil
	}
	if w.API == nil {
		return nil, fmt.Errorf("the pods of %s cannot be listed without the cluster's API", machine.Node)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	node, err := kube.Read(ctx, w.API, func(ctx context.Context, conn *kube.Conn) (*corev1.Node, error) {
		node, err := conn.CoreV1().Nodes().Get(ctx, machine.Node, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return node, err
	})
	if err != nil {
		return nil, fmt.Errorf("read Node %s: %w", machine.Node, err)
	}
	if node == nil {
		return nil, nil
	}
	load, err := w.Handovers().ListPods(ctx, node.Name, MachineDrain())
	if err != nil {
		return nil, fmt.Errorf("list the pods of %s: %w", node.Name, err)
	}
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	target := plan.Target{
		Name: node.Name, NodeUID: string(node.UID), Cordoned: node.Spec.Unschedulable,
		Machine: machine.Name, MachineUID: machine.UID,
	}
	var pods []plan.PodHandover
	for i, subject := range load.Handovers {
		begun := i < load.Unfinished
		if !ready && !begun {
			return nil, refusePods(machine,
				fmt.Sprintf("Bring the Node back, or give the pod's data up: kubectl delete pod -n %s %s --wait=false",
					subject.Namespace, subject.Pod.Name),
				"pod %s has opted in to a handover, and its Node %s is not ready", subject, node.Name)
		}
		if _, err := w.Handovers().Check(ctx, subject); err != nil {
			return nil, refusePods(machine,
				"Fix the policy, or remove the annotation "+handover.OptInAnnotation+" to have the pod evicted.",
				"pod %s on %s cannot be handed over: %v", subject, node.Name, err)
		}
		title := fmt.Sprintf("Hand %s over, by the policy %s", subject, subject.Policy)
		pods = append(pods, plan.PodHandover{Node: target, PodUID: string(subject.Pod.UID), Title: title})
	}
	return pods, nil
}

// requireNoHandovers is the last look before the controller is told to delete the Machines. A pod that has come
// since the plan was made gets its handover first. Nothing has been written when it fails, and its errors say so.
func (t task) requireNoHandovers(ctx context.Context, machines []cluster.Machine) error {
	found, err := t.requireHandovers(ctx, t.intent, machines)
	switch {
	case errors.As(err, new(*health.Refusal)), kube.Rejected(err) && !apierrors.IsTooManyRequests(err):
		return apply.Final{Err: err}
	case err != nil:
		return apply.Pending(err.Error())
	case found:
		return apply.Pending("a pod that has opted in must be handed over first")
	}
	return nil
}

// requireNoHandedOverPods keeps a surge whose new Machines have taken on pods that hold data.
func (t task) requireNoHandedOverPods(ctx context.Context, machines []cluster.Machine) error {
	for _, machine := range machines {
		pods, err := t.podHandovers(ctx, machine)
		if err != nil {
			return err
		}
		if len(pods) > 0 {
			return apply.Final{Err: fmt.Errorf("the new Machine %s now runs pods that opted in to a handover, so it "+
				"stays; finish the replacement, or run kubectl cp-drain %s and then --abort",
				machine.Name, machine.Node)}
		}
	}
	return nil
}

// markedMachines are those that the controller takes when the group's count is lowered.
func (t task) markedMachines() []cluster.Machine {
	machines := slices.Clone(t.snapshot.Group(t.intent.Group).Machines)
	return slices.DeleteFunc(machines, func(m cluster.Machine) bool { return !m.MarkedForDeletion })
}
