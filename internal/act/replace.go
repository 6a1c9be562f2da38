package act

import (
	"context"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/ssh"
)

func (t task) setRollout(ctx context.Context) error {
	return t.Cluster.SetRolloutAfter(ctx, t.snapshot.Group(t.intent.Group).Rollout.Field, t.intent.After)
}

func (t task) raiseCount(ctx context.Context) error {
	return t.Cluster.SetCount(ctx, t.snapshot.Group(t.intent.Group).Field, t.intent.Count, t.intent.Surged())
}

func (t task) lowerCount(ctx context.Context) error {
	return t.Cluster.SetCount(ctx, t.snapshot.Group(t.intent.Group).Field, t.intent.Surged(), t.intent.Count)
}

func (t task) deleteMachine(ctx context.Context) error {
	return t.Cluster.DeleteMachine(ctx, t.target.Machine, t.target.MachineUID)
}

func (t task) remediate(ctx context.Context) error {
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

func (t task) renew(ctx context.Context) error {
	aside := ssh.AsideDir(t.snapshot.Time)
	if err := kubeadm.Renew(ctx, t.host(), aside, t.target.Backend != nil && t.target.Backend.Enabled && !t.target.Drained); err != nil {
		return finalIfItRan(err)
	}
	t.intent.Trace("%s keeps its old certificates and keys, until you delete them, in %s", t.target.Name, aside)
	return nil
}

func (t task) restart(ctx context.Context) error {
	t.shed(ctx)
	old, err := kubeadm.Restart(ctx, t.host())
	if err != nil {
		return finalIfItRan(err)
	}
	if err := t.seeOff(ctx, old); err != nil {
		return err
	}
	pause(ctx, time.Second)
	t.Reconnect() // A kept connection still shows the certificate that it began with.
	return nil
}

func (t task) endRenewal(ctx context.Context) error { return kubeadm.EndRenewal(ctx, t.host()) }
