package backoff

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/stintml/stint/job"
)

// Outage retries calls that fail with job.ErrUnavailable, for a limited time.
type Outage struct {
	// Patience is how long failures may go on with no success between.
	Patience time.Duration
	// OnLasting, when set, is called once an outage has outlasted a few quick tries.
	OnLasting func(error)

	began time.Time
	tries int
}

// Retry repeats call until it succeeds, fails in another way, or patience runs out.
func (o *Outage) Retry(ctx context.Context, call func() error) error {
	for {
		err := call()
		if err == nil {
			o.Reset()
			return nil
		}
		if err := o.Wait(ctx, err); err != nil {
			return err
		}
	}
}

// Reset records a success, so that the next failure begins a new outage.
func (o *Outage) Reset() { o.tries = 0 }

// Wait pauses and returns nil if the call that gave err should be made again.
// Otherwise it returns the error to give up with.
func (o *Outage) Wait(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !errors.Is(err, job.ErrUnavailable) {
		return err
	}
	if o.tries == 0 {
		o.began = time.Now()
	} else if time.Since(o.began) > o.Patience {
		return err
	}
	o.tries++
	if o.tries == 4 && o.OnLasting != nil {
		o.OnLasting(err)
	}
	return Pause(ctx, o.tries)
}

// Pause waits after a number of failed tries, counted from 1: about twice as long after each.
// The length is partly random, so that clients that failed together do not return together.
func Pause(ctx context.Context, tries int) error {
	const first, longest = 100 * time.Millisecond, 10 * time.Second
	wait := min(first<<min(tries-1, 10), longest)
	return Sleep(ctx, wait/2+rand.N(wait/2))
}
