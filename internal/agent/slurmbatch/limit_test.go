package slurmbatch

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

func TestLimitTimer(t *testing.T) {
	const hour, minute = time.Hour, time.Minute
	busy := errors.New("Socket timed out on send/recv operation")
	// Each controller is given the job's age, and its allocation of one hour to change.
	for name, c := range map[string]struct {
		controller func(ctx context.Context, age time.Duration, a *allocation) error
		from, to   time.Duration
		reason     job.Reason
	}{
		"a fixed limit": {func(context.Context, time.Duration, *allocation) error { return nil }, 59 * minute, 59 * minute, job.ReasonTimedOut},
		"extended at the last moment": {func(_ context.Context, age time.Duration, a *allocation) error {
			if age >= 59*minute {
				a.end = a.start.Add(2 * hour)
			}
			return nil
		}, 119 * minute, 119 * minute, job.ReasonTimedOut},
		"lowered": {func(_ context.Context, age time.Duration, a *allocation) error {
			if age >= 20*minute {
				a.end = a.start.Add(30 * minute)
			}
			return nil
		}, 29 * minute, 29 * minute, job.ReasonTimedOut},
		"suspended for an hour": {func(_ context.Context, age time.Duration, a *allocation) error {
			if age >= 90*minute {
				a.end = a.start.Add(2 * hour)
			} else if age >= 30*minute {
				a.state = "SUSPENDED"
			}
			return nil
		}, 119 * minute, 119 * minute, job.ReasonTimedOut},
		"shorter than the grace period": {func(_ context.Context, _ time.Duration, a *allocation) error {
			a.end = a.start.Add(minute)
			return nil
		}, minute / 2, minute / 2, job.ReasonTimedOut},
		"the controller stops answering": {func(ctx context.Context, age time.Duration, _ *allocation) error {
			if age == 0 {
				return nil
			}
			<-ctx.Done()
			return busy
		}, 59 * minute, 59*minute + askTimeout, job.ReasonTimedOut},
		"the controller answers late": {func(_ context.Context, age time.Duration, _ *allocation) error {
			if age < 10*minute {
				return busy
			}
			return nil
		}, 59 * minute, 59 * minute, job.ReasonTimedOut},
		"GraceTime moves the end": {func(_ context.Context, age time.Duration, a *allocation) error {
			if age >= 10*minute {
				a.end = a.start.Add(20 * minute)
				a.preempted = true
			}
			return nil
		}, 10 * minute, 15 * minute, job.ReasonPreempted},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				timer := limitTimer{ahead: minute, pauses: backoff.Pauses{First: 5 * time.Second, Longest: 5 * minute}}
				timer.ask = func(ctx context.Context) (allocation, error) {
					a := allocation{state: "RUNNING", start: start, end: start.Add(hour)}
					err := c.controller(ctx, time.Since(start), &a)
					return a, err
				}
				err := timer.wait(t.Context())
				if age, reason := time.Since(start), timer.known.stop().Reason; err != nil || age < c.from || age > c.to || reason != c.reason {
					t.Errorf("it stopped after %s as %s (%v)", age, reason, err)
				}
			})
		})
	}
}

func TestParseAllocation(t *testing.T) {
	start, end := time.Unix(100, 0), time.Unix(200, 0)
	for line, want := range map[string]allocation{
		"RUNNING|100|200|N/A|None|\nRUNNING|100|300|N/A|None|": {state: "RUNNING", start: start, end: end},
		"RUNNING|100|NONE|50|None|":                            {state: "RUNNING", start: start},
		"RUNNING|100|200|150|None|":                            {state: "RUNNING", start: start, end: end, preempted: true},
		"COMPLETING|100|200|N/A|TimeLimit|":                    {state: "COMPLETING", start: start, end: end, timedOut: true},
		"COMPLETING|100|200|N/A|None|":                         {state: "COMPLETING", start: start, end: end},
	} {
		if got, err := parseAllocation(line); err != nil || got != want {
			t.Errorf("%q gave %+v, %v", line, got, err)
		}
	}
}

func FuzzParseAllocation(f *testing.F) {
	f.Add("RUNNING|100|200|N/A|None|")
	f.Add("")
	f.Fuzz(func(t *testing.T, out string) {
		if a, err := parseAllocation(out); err == nil && a.state == "RUNNING" && a.timedOut {
			t.Errorf("a job that runs has timed out: %q", out)
		}
	})
}
