package local

import (
	"context"

	"github.com/stintml/stint/driver"
)

var (
	_ driver.Watcher     = (*localDriver)(nil)
	_ driver.FileKeeper  = (*localDriver)(nil)
	_ driver.Pruner      = (*localDriver)(nil)
	_ driver.Changer     = (*localDriver)(nil)
	_ driver.Connector   = (*localDriver)(nil)
	_ driver.Inspector   = (*localDriver)(nil)
	_ driver.QueueLister = (*localDriver)(nil)
	_ driver.NodeLister  = (*localDriver)(nil)
)

func (d *localDriver) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	if options.DryRun {
		return nil, nil, nil
	}
	return nil, nil, d.Collect(ctx)
}

func (d *localDriver) Change(ctx context.Context, id string, change driver.Change) error {
	switch {
	case change.Hold != nil && *change.Hold:
		return d.Hold(ctx, id)
	case change.Hold != nil:
		return d.Release(ctx, id)
	case change.Priority != nil:
		return d.SetPriority(ctx, id, *change.Priority)
	case change.Workers != nil:
		return d.Scale(ctx, id, *change.Workers)
	}
	return change.Unsupported()
}
