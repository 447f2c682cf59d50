// Package forward relays local connections to a port inside a job.
package forward

import (
	"context"
	"io"
	"net"
	"sync"
)

// Serve relays each connection that the listener accepts to one from dial, until
// ctx ends. A dial that fails is reported and costs only that connection.
func Serve(ctx context.Context, listener net.Listener, dial func(context.Context) (net.Conn, error), report func(error)) error {
	var relays sync.WaitGroup
	defer relays.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		near, err := listener.Accept()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // closing the listener is how Serve is stopped
		}
		if err != nil {
			return err
		}
		relays.Go(func() {
			defer near.Close()
			far, err := dial(ctx)
			if err != nil {
				if ctx.Err() == nil {
					report(err)
				}
				return
			}
			defer far.Close()
			relay(ctx, near, far)
		})
	}
}

// relay copies both ways until the far side has no more to say.
func relay(ctx context.Context, near, far net.Conn) {
	defer context.AfterFunc(ctx, func() { far.Close() })()
	go func() {
		_, err := io.Copy(far, near)
		half, ok := far.(interface{ CloseWrite() error })
		if !ok || err != nil || half.CloseWrite() != nil {
			far.Close()
		}
	}()
	_, _ = io.Copy(near, far) // either side may hang up at any time
}
