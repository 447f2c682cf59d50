package slurm

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stintml/stint/job"
)

func TestFollowersShareCallsAndSlowDown(t *testing.T) {
	callsInAnHour := func(followers int, answer error) (calls int) {
		synctest.Test(t, func(t *testing.T) {
			q := newSqueue(func(context.Context) ([]row, error) {
				calls++
				return nil, answer
			})
			var group sync.WaitGroup
			for range followers {
				group.Go(func() {
					for range 3600 / 4 {
						time.Sleep(4 * time.Second)
						if s, _ := q.since(t.Context(), q.lastDue(), true); s == nil {
							t.Error("no listing")
						}
					}
				})
			}
			group.Wait()
		})
		return calls
	}
	one := callsInAnHour(1, nil)
	many := callsInAnHour(200, nil)
	if many != one || one > 130 {
		t.Errorf("%d calls for one follower and %d for 200", one, many)
	}
	if calls := callsInAnHour(20, job.ErrUnavailable); calls > 360 {
		t.Errorf("%d calls on a controller that does not answer", calls)
	}
}
