package inspect

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/handover"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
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

// FixPolicyHint goes with the refusal of a pod whose handover policy is not valid.
const FixPolicyHint = "Fix the policy, or remove the annotation " + handover.OptInAnnotation +
	" to have the pod evicted."

// PodHandovers returns the handover of each pod that has opted in on the Machines. wholeGroup is true if a controller
// is to replace their whole group, which leaves no time for a handover.
func PodHandovers(
	ctx context.Context, api *kube.API, machines []cluster.Machine, wholeGroup bool,
) ([]plan.PodHandover, error) {
	var all []plan.PodHandover
	for _, machine := range machines {
		pods, err := podHandovers(ctx, api, machine)
		if err != nil {
			return nil, err
		}
		if len(pods) > 0 && wholeGroup {
			return nil, refusePods(machine,
				"Add --allow-delete-first, or add a Machine to the group and run kubectl cp-drain "+machine.Node+".",
				"%s has pods that opted in to a handover, which a rollout of its whole group would not wait for",
				machine.Name)
		}
		all = append(all, pods...)
	}
	return all, nil
}

func podHandovers(ctx context.Context, api *kube.API, machine cluster.Machine) ([]plan.PodHandover, error) {
	if machine.Node == "" || machine.Deleting {
		return nil, nil
	}
	if api == nil {
		return nil, fmt.Errorf("the pods of %s cannot be listed without the cluster's API", machine.Node)
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	node, err := kube.Read(ctx, api, func(ctx context.Context, conn *kube.Conn) (*corev1.Node, error) {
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
	handovers := &handover.Runner{API: api}
	listed, err := handovers.ListPods(ctx, node.Name, MachineDrain())
	if err != nil {
		return nil, fmt.Errorf("list the pods of %s: %w", node.Name, err)
	}
	target := plan.Target{
		Name: node.Name, NodeUID: string(node.UID), Cordoned: node.Spec.Unschedulable,
		Machine: machine.Name, MachineUID: machine.UID,
	}
	var pods []plan.PodHandover
	for i, subject := range listed.Handovers {
		begun := i < listed.Unfinished
		if !IsReady(node) && !begun {
			return nil, refusePods(machine,
				fmt.Sprintf("Bring the Node back, or discard the pod's data: kubectl delete pod -n %s %s --wait=false",
					subject.Namespace, subject.Pod.Name),
				"pod %s has opted in to a handover, and its Node %s is not ready", subject, node.Name)
		}
		_, err := handovers.Check(ctx, subject)
		if err != nil {
			return nil, refusePods(machine,
				FixPolicyHint,
				"pod %s on %s cannot be handed over: %v", subject, node.Name, err)
		}
		title := fmt.Sprintf("Hand %s over, by the policy %s", subject, subject.Policy)
		pods = append(pods, plan.PodHandover{Node: target, PodUID: string(subject.Pod.UID), Title: title})
	}
	return pods, nil
}
