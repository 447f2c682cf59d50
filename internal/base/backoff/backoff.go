// Package backoff paces the repeating of calls that failed for a passing reason.
package backoff

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/stintml/stint/job"
)

const (
	first   = 100 * time.Millisecond
	longest = 10 * time.Second
)

// Outage tracks one run of failures.
type Outage struct {
	// Patience is how long failures may go on with no success between.
	Patience time.Duration
	// OnLasting, when set, is called once an outage has outlasted a few quick tries.
	OnLasting func(error)

	began time.Time
	tries int
}

// Over ends the run of failures.
func (o *Outage) Over() { o.tries = 0 }

// Endure waits and returns nil if the call that gave err should be made again.
// Otherwise it returns the error to give up with.
func (o *Outage) Endure(ctx context.Context, err error) error {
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
	if o.tries++; o.tries == 4 && o.OnLasting != nil {
		o.OnLasting(err)
	}
	return Pause(ctx, o.tries)
}

// Pause waits after a number of tries, counted from 1: about twice as long after each.
func Pause(ctx context.Context, tries int) error {
	wait := min(first<<min(tries-1, 10), longest)
	return Sleep(ctx, wait/2+rand.N(wait/2))
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
