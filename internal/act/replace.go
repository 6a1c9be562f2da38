package act

import "context"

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
