package jobdir

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// listCounter counts the names that listings return.
type listCounter struct {
	storage.Store
	listed int
}

func (c *listCounter) Children(ctx context.Context, dir string) ([]string, error) {
	names, err := c.Store.Children(ctx, dir)
	c.listed += len(names)
	return names, err
}

func TestOnlyTheLastTrialsToEndListTheOthers(t *testing.T) {
	const total = 100
	shuffled := rand.New(rand.NewPCG(1, 2)).Perm(total)
	for _, order := range [][]int{slices.Sorted(slices.Values(shuffled)), shuffled} {
		store := &listCounter{Store: storage.NewDir(t.TempDir())}
		for n, trial := range order {
			all, err := EndTrial(t.Context(), store, "sweep", trial, total, &job.Status{State: job.Succeeded})
			if isLast := n == total-1; err != nil || isLast != (len(all) == total) {
				t.Fatalf("after %d trials got %d statuses, %v", n+1, len(all), err)
			}
		}
		if store.listed > 15*total {
			t.Errorf("%d names were listed for %d trials", store.listed, total)
		}
	}
}
