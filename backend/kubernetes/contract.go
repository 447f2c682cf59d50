package kubernetes

import (
	"context"

	"github.com/stintml/stint/driver"
)

var (
	_ driver.Watcher     = (*cluster)(nil)
	_ driver.FileKeeper  = (*cluster)(nil)
	_ driver.Pruner      = (*cluster)(nil)
	_ driver.Changer     = (*cluster)(nil)
	_ driver.Connector   = (*cluster)(nil)
	_ driver.Inspector   = (*cluster)(nil)
	_ driver.QueueLister = (*cluster)(nil)
	_ driver.NodeLister  = (*cluster)(nil)
)

func (c *cluster) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	if options.DryRun {
		return nil, nil, nil
	}
	return nil, nil, c.Collect(ctx)
}

func (c *cluster) Change(ctx context.Context, id string, change driver.Change) error {
	switch {
	case change.Hold != nil && *change.Hold:
		return c.Hold(ctx, id)
	case change.Hold != nil:
		return c.Release(ctx, id)
	case change.Priority != nil:
		return c.SetPriority(ctx, id, *change.Priority)
	case change.Workers != nil:
		return c.Scale(ctx, id, *change.Workers)
	}
	return change.Unsupported()
}
