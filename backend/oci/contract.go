package oci

import (
	"context"

	"github.com/stintml/stint/driver"
)

var (
	_ driver.FileKeeper = (*cloudDriver)(nil)
	_ driver.Pruner     = (*cloudDriver)(nil)
	_ driver.Inspector  = (*cloudDriver)(nil)
)

func (d *cloudDriver) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	if options.DryRun {
		return nil, nil, nil
	}
	return nil, nil, d.Collect(ctx)
}
