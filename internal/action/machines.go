package action

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/health"
)

// markDelay is the head start that a mark gets. It reaches the controller on another watch than
// the replica count does, and nothing shows when it has arrived.
const markDelay = 2 * time.Second

func (t task) markForDeletion(ctx context.Context) error {
	err := t.Cluster.SetDeleteAnnotation(ctx, t.target.Machine, t.target.MachineUID, true)
	if err != nil {
		return err
	}
	clock.Sleep(ctx, markDelay)
	return nil
}

func (t task) unmarkForDeletion(ctx context.Context) error {
	return t.Cluster.SetDeleteAnnotation(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) addPreDrainHook(ctx context.Context) error {
	return t.Cluster.SetPreDrainHook(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) removePreDrainHook(ctx context.Context) error {
	return t.Cluster.SetPreDrainHook(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) addPreTerminateHook(ctx context.Context) error {
	return t.Cluster.SetPreTerminateHook(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) removePreTerminateHook(ctx context.Context) error {
	return t.Cluster.SetPreTerminateHook(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) setReplicas(ctx context.Context) error {
	p := params[plan.ReplicasParams](t)
	return t.Cluster.SetReplicas(ctx, p.Field, p.From, p.To)
}

func (t task) setRolloutAfter(ctx context.Context) error {
	p := params[plan.RolloutParams](t)
	if p.Config != nil {
		return t.writeMachineConfig(ctx, p)
	}
	return t.Cluster.SetRolloutAfter(ctx, p.Field, p.After)
}

func (t task) deleteMachine(ctx context.Context) error {
	return t.Cluster.DeleteMachine(ctx, t.target.Machine, t.target.MachineUID)
}

func (t task) remediate(ctx context.Context) error {
	return t.Cluster.SetRemediate(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) cancelRemediation(ctx context.Context) error {
	return t.Cluster.SetRemediate(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) skipDrain(ctx context.Context) error {
	return t.Cluster.SetSkipDrain(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) restoreDrain(ctx context.Context) error {
	return t.Cluster.SetSkipDrain(ctx, t.target.Machine, t.target.MachineUID, false)
}

// requireNoHandovers is the last check before a controller is told to delete Machines. A pod that has arrived since
// the plan was made gets its handover first. Nothing has been written when it fails, and its errors say so.
func (t task) requireNoHandovers(ctx context.Context) error {
	rollout, _ := t.step.Params.(plan.RolloutParams)
	pods, err := inspect.PodHandovers(ctx, t.API, t.step.Drains, rollout.WholeGroup)
	switch {
	case errors.As(err, new(*health.Refusal)), kube.Rejected(err) && !apierrors.IsTooManyRequests(err):
		return retry.Permanent(err)
	case err != nil:
		return retry.InProgressError(err.Error())
	case len(pods) == 0:
		return nil
	case t.step.Action == plan.CancelSurge: // A rollback hands nothing over.
		return retry.Permanentf("the new Machine %s now runs pods that opted in to a handover, so it stays; "+
			"finish the replacement, or run kubectl cp-drain %s and then --abort", pods[0].Node.Machine,
			pods[0].Node.Name)
	}
	for _, pod := range pods {
		t.op.Status.RequireHandover(pod)
	}
	return retry.InProgressError("a pod that has opted in must be handed over first")
}
