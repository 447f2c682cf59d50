// Package backoff repeats calls with growing pauses between them.
package backoff

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/stintml/stint/job"
)

// Pauses is a series of growing pauses, for a loop that fits neither Poll nor Retry.
type Pauses struct {
	First time.Duration
	// Longest limits the pauses. Zero means no limit.
	Longest time.Duration
	// Factor is how much longer each pause is than the last. Zero means 2.
	Factor float64

	last time.Duration
}

// Next returns the length of the next pause.
func (p *Pauses) Next() time.Duration {
	grown := time.Duration(float64(p.last) * cmp.Or(p.Factor, 2))
	p.last = max(p.First, grown)
	if p.Longest > 0 {
		p.last = min(p.last, p.Longest)
	}
	return p.last
}

// Wait sleeps for the next pause, or until ctx ends.
func (p *Pauses) Wait(ctx context.Context) error { return Sleep(ctx, p.Next()) }

// Reset starts the series again.
func (p *Pauses) Reset() { p.last = 0 }

// Poll calls check until it is done or fails, or ctx ends. The pauses double from first up to longest.
func Poll(ctx context.Context, first, longest time.Duration, check func() (done bool, err error)) error {
	pauses := Pauses{First: first, Longest: longest}
	for {
		done, err := check()
		if done || err != nil {
			return err
		}
		if err := pauses.Wait(ctx); err != nil {
			return err
		}
	}
}

// Retry makes a call up to tries times, for as long as it fails with a temporary error. The pauses
// double from first. It returns the last call's error, also when ctx ends during a pause.
func Retry(ctx context.Context, tries int, first time.Duration, call func() (temporary bool, err error)) error {
	pauses := Pauses{First: first}
	for try := 1; ; try++ {
		temporary, err := call()
		if err == nil || !temporary || try >= tries {
			return err
		}
		if pauses.Wait(ctx) != nil {
			return err
		}
	}
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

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
