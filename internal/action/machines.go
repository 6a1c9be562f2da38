package action

import (
	"context"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
)

// markSettles is the head start that a mark gets. It reaches the controller on another watch than
// the count does, and nothing shows when it has arrived.
const markSettles = 2 * time.Second

func (t task) mark(ctx context.Context) error {
	if err := t.Cluster.SetDeleteAnnotation(ctx, t.target.Machine, t.target.MachineUID, true); err != nil {
		return err
	}
	clock.Sleep(ctx, markSettles)
	return nil
}

func (t task) unmark(ctx context.Context) error {
	return t.Cluster.SetDeleteAnnotation(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) hold(ctx context.Context) error {
	return t.Cluster.SetPreDrainHook(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) release(ctx context.Context) error {
	return t.Cluster.SetPreDrainHook(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) hook(ctx context.Context) error {
	return t.Cluster.SetPreTerminateHook(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) unhook(ctx context.Context) error {
	return t.Cluster.SetPreTerminateHook(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) setCount(ctx context.Context) error {
	if err := t.requireNoHandovers(ctx, leavingMachines(t.intent, t.snapshot)); err != nil {
		return err
	}
	return t.Cluster.SetReplicas(ctx, *t.intent.Field, t.intent.Count, t.intent.To)
}

func (t task) setRollout(ctx context.Context) error {
	if err := t.requireNoHandovers(ctx, leavingMachines(t.intent, t.snapshot)); err != nil {
		return err
	}
	return t.Cluster.SetRolloutAfter(ctx, t.snapshot.Group(t.intent.Group).Rollout.Field, t.intent.After)
}

func (t task) raiseCount(ctx context.Context) error {
	return t.Cluster.SetReplicas(ctx, t.snapshot.Group(t.intent.Group).Field, t.intent.Count, t.intent.Surged())
}

func (t task) lowerCount(ctx context.Context) error {
	if err := t.requireNoHandovers(ctx, t.markedMachines()); err != nil {
		return err
	}
	return t.endSurge(ctx)
}

func (t task) retractCount(ctx context.Context) error {
	if err := t.requireNoHandedOverPods(ctx, t.markedMachines()); err != nil {
		return err
	}
	return t.endSurge(ctx)
}

func (t task) endSurge(ctx context.Context) error {
	return t.Cluster.SetReplicas(ctx, t.snapshot.Group(t.intent.Group).Field, t.intent.Surged(), t.intent.Count)
}

func (t task) deleteMachine(ctx context.Context) error {
	if err := t.requireNoHandovers(ctx, leavingMachines(t.intent, t.snapshot)); err != nil {
		return err
	}
	return t.Cluster.DeleteMachine(ctx, t.target.Machine, t.target.MachineUID)
}

func (t task) remediate(ctx context.Context) error {
	if err := t.requireNoHandovers(ctx, leavingMachines(t.intent, t.snapshot)); err != nil {
		return err
	}
	return t.Cluster.SetRemediate(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) reprieve(ctx context.Context) error {
	return t.Cluster.SetRemediate(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) skipDrain(ctx context.Context) error {
	return t.Cluster.SetSkipDrain(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) keepDrain(ctx context.Context) error {
	return t.Cluster.SetSkipDrain(ctx, t.target.Machine, t.target.MachineUID, false)
}
