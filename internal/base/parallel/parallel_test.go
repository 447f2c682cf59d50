package parallel

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
)

func TestMapKeepsTheOrder(t *testing.T) {
	var items, want []int
	for n := range 10 * Limit {
		items = append(items, n)
		want = append(want, n*n)
	}
	got, err := Map(t.Context(), items, func(_ context.Context, n int) (int, error) { return n * n, nil })
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestEachStopsAtTheFirstError(t *testing.T) {
	refused := errors.New("refused")
	var calls atomic.Int32
	err := Each(t.Context(), make([]int, 1000), func(ctx context.Context, _ int) error {
		if calls.Add(1) == Limit {
			return refused
		}
		<-ctx.Done()
		return ctx.Err()
	})
	if !errors.Is(err, refused) || calls.Load() > Limit+1 {
		t.Errorf("%d calls, and %v", calls.Load(), err)
	}
}

func TestWorkThatWasLeftOutIsNoSuccess(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Each(ctx, []int{1}, func(context.Context, int) error { return nil }); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}
