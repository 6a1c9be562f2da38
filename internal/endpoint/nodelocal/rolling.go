package nodelocal

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// changedAtOnce is how many nodes may be in the middle of a change.
const changedAtOnce = 10

// Rolling changes the first item alone, so that a bad change reaches only one node, and then the rest a few at a
// time. After an error it starts no more, and lets those that are under way finish.
func Rolling[T any](ctx context.Context, items []T, change func(context.Context, T) error) error {
	if len(items) == 0 {
		return nil
	}
	err := change(ctx, items[0])
	if err != nil {
		return err
	}
	var failed atomic.Bool
	var group errgroup.Group
	group.SetLimit(changedAtOnce)
	for _, item := range items[1:] {
		group.Go(func() error {
			if failed.Load() || ctx.Err() != nil {
				return context.Cause(ctx)
			}
			err := change(ctx, item)
			if err != nil {
				failed.Store(true)
			}
			return err
		})
	}
	return group.Wait()
}
