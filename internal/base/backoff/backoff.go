// Package backoff repeats calls with growing pauses between them.
package backoff

import (
	"cmp"
	"context"
	"time"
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
