package stint

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/driver"
)

// whileConnecting calls scan, and meanwhile has the driver connect for the submit that follows.
func (c *Client) whileConnecting(ctx context.Context, req *driver.Request, scan func() error) error {
	d, err := c.driver(c.place())
	if err != nil {
		return err
	}
	preconnector, ok := d.(driver.Preconnector)
	nothingToScan := req.Spec.NoWorkdir && len(req.Spec.Inputs) == 0
	if !ok || req.DryRun || nothingToScan {
		return scan()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var connecting errgroup.Group
	connecting.Go(func() error { return preconnector.Preconnect(ctx) })
	if err = scan(); err != nil {
		cancel()
	}
	return cmp.Or(err, connecting.Wait())
}
