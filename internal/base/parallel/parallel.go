// Package parallel makes many small requests, a few at a time, and passes signals between goroutines.
package parallel

import (
	"cmp"
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Limit is how many are under way at once.
const Limit = 16

// Each calls do for each item, and stops at the first error.
func Each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	_, err := Map(ctx, items, func(ctx context.Context, item T) (struct{}, error) { return struct{}{}, do(ctx, item) })
	return err
}

// Map is [Each] for calls with a result. It returns them in the items' order.
func Map[T, R any](ctx context.Context, items []T, do func(context.Context, T) (R, error)) ([]R, error) {
	return MapWith(ctx, Limit, items, do)
}

// MapWith is [Map] with another limit.
func MapWith[T, R any](ctx context.Context, limit int, items []T, do func(context.Context, T) (R, error)) ([]R, error) {
	results := make([]R, len(items))
	group, working := errgroup.WithContext(ctx)
	// A few workers share the items, since a goroutine for each would grow a new stack each time.
	var taken atomic.Int64
	for range min(limit, len(items)) {
		group.Go(func() (err error) {
			for err == nil && working.Err() == nil {
				i := int(taken.Add(1)) - 1
				if i >= len(items) {
					break
				}
				results[i], err = do(working, items[i])
			}
			return err
		})
	}
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	return results, nil
}

// Signal wakes whoever receives from c. It never blocks: if c is full, a signal is already waiting.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
