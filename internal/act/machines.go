package act

import (
	"context"
	"time"
)

// markSettles is the head start that a mark gets. It reaches the controller on another watch than
// the count does, and nothing shows when it has arrived.
const markSettles = 2 * time.Second

func (t task) mark(ctx context.Context) error {
	if err := t.Cluster.SetMark(ctx, t.target.Machine, t.target.MachineUID, true); err != nil {
		return err
	}
	pause(ctx, markSettles)
	return nil
}

func (t task) unmark(ctx context.Context) error {
	return t.Cluster.SetMark(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) hold(ctx context.Context) error {
	return t.Cluster.SetHold(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) release(ctx context.Context) error {
	return t.Cluster.SetHold(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) hook(ctx context.Context) error {
	return t.Cluster.SetHook(ctx, t.target.Machine, t.target.MachineUID, true)
}

func (t task) unhook(ctx context.Context) error {
	return t.Cluster.SetHook(ctx, t.target.Machine, t.target.MachineUID, false)
}

func (t task) setCount(ctx context.Context) error {
	return t.Cluster.SetCount(ctx, *t.intent.Field, t.intent.Count, t.intent.To)
}
