package awsbatch

import (
	"context"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

var (
	_ driver.FileKeeper  = (*batchDriver)(nil)
	_ driver.Pruner      = (*batchDriver)(nil)
	_ driver.Changer     = (*batchDriver)(nil)
	_ driver.Inspector   = (*batchDriver)(nil)
	_ driver.QueueLister = (*batchDriver)(nil)
)

func (d *batchDriver) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	if options.DryRun {
		return nil, nil, nil
	}
	return nil, nil, d.Collect(ctx)
}

func (d *batchDriver) Change(ctx context.Context, id string, change driver.Change) error {
	if change.Priority != nil {
		return d.SetPriority(ctx, id, *change.Priority)
	}
	return change.Unsupported()
}

func (d *batchDriver) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	switch {
	case set.Checkpoints:
		return d.Checkpoints(ctx, id)
	case set.Attempt > 0:
		return d.AttemptResults(ctx, id, set.Attempt)
	}
	return d.Results(ctx, id)
}
