package slurmbatch

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

func TestLimitTimer(t *testing.T) {
	const hour, minute = time.Hour, time.Minute
	busy := errors.New("Socket timed out on send/recv operation")
	// Each controller is given the job's age, and its allocation of one hour to change.
	for name, c := range map[string]struct {
		controller func(ctx context.Context, age time.Duration, a *slurmjob.Allocation) error
		from, to   time.Duration
		reason     job.Reason
	}{
		"a fixed limit": {func(context.Context, time.Duration, *slurmjob.Allocation) error { return nil }, 59 * minute, 59 * minute, job.ReasonTimedOut},
		"extended at the last moment": {func(_ context.Context, age time.Duration, a *slurmjob.Allocation) error {
			if age >= 59*minute {
				a.End = a.Start.Add(2 * hour)
			}
			return nil
		}, 119 * minute, 119 * minute, job.ReasonTimedOut},
		"lowered": {func(_ context.Context, age time.Duration, a *slurmjob.Allocation) error {
			if age >= 20*minute {
				a.End = a.Start.Add(30 * minute)
			}
			return nil
		}, 29 * minute, 29 * minute, job.ReasonTimedOut},
		"suspended for an hour": {func(_ context.Context, age time.Duration, a *slurmjob.Allocation) error {
			if age >= 90*minute {
				a.End = a.Start.Add(2 * hour)
			} else if age >= 30*minute {
				a.State = "SUSPENDED"
			}
			return nil
		}, 119 * minute, 119 * minute, job.ReasonTimedOut},
		"shorter than the grace period": {func(_ context.Context, _ time.Duration, a *slurmjob.Allocation) error {
			a.End = a.Start.Add(minute)
			return nil
		}, minute / 2, minute / 2, job.ReasonTimedOut},
		"the controller stops answering": {func(ctx context.Context, age time.Duration, _ *slurmjob.Allocation) error {
			if age == 0 {
				return nil
			}
			<-ctx.Done()
			return busy
		}, 59 * minute, 59*minute + askTimeout, job.ReasonTimedOut},
		"the controller answers late": {func(_ context.Context, age time.Duration, _ *slurmjob.Allocation) error {
			if age < 10*minute {
				return busy
			}
			return nil
		}, 59 * minute, 59 * minute, job.ReasonTimedOut},
		"GraceTime moves the end": {func(_ context.Context, age time.Duration, a *slurmjob.Allocation) error {
			if age >= 10*minute {
				a.End = a.Start.Add(20 * minute)
				a.Preempted = true
			}
			return nil
		}, 10 * minute, 15 * minute, job.ReasonPreempted},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				timer := limitTimer{ahead: minute, pauses: backoff.Pauses{First: 5 * time.Second, Longest: 5 * minute}}
				timer.ask = func(ctx context.Context) (slurmjob.Allocation, error) {
					a := slurmjob.Allocation{State: "RUNNING", Start: start, End: start.Add(hour)}
					err := c.controller(ctx, time.Since(start), &a)
					return a, err
				}
				err := timer.wait(t.Context())
				if age, reason := time.Since(start), stopOf(timer.known).Reason; err != nil || age < c.from || age > c.to || reason != c.reason {
					t.Errorf("it stopped after %s as %s (%v)", age, reason, err)
				}
			})
		})
	}
}
