package slurmbatch

import (
	"context"
	"os"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/specfile/sbatch"
)

// askTimeout limits a question to Slurm whose answer is due, since the wait uses up the job's time to save.
const askTimeout = 5 * time.Second

// watchLimit delivers a stop when the allocation is about to end.
//
// It does not use sbatch's --signal. A job has only one such signal, which a user's script may need, and
// some clusters also send it to announce a preemption.
func (b *batch) watchLimit(running context.Context) <-chan jobdir.Stop {
	due := make(chan jobdir.Stop, 1)
	timer := limitTimer{
		ask: b.allocation, ahead: b.stopAhead(), known: b.expectedAllocation(),
		pauses: backoff.Pauses{First: 5 * time.Second, Longest: 5 * time.Minute},
	}
	go func() {
		if timer.wait(running) == nil {
			due <- stopOf(timer.known)
		}
	}()
	return due
}

// stopsAhead reports whether the job is stopped ahead of its time limit, so that it has its whole grace period. A user's
// script has all its time, as under sbatch, unless stint may have to requeue it and no --signal of Slurm's prepares it for that.
func (b *batch) stopsAhead() bool {
	spec := &b.plan.Spec
	return spec.Sbatch == nil || spec.UntilDone || spec.Retries > 0 && !sbatch.Options(spec.Sbatch.Options).Has("signal")
}

// stopAhead is how long before the limit that is. A script's own warning may ask for longer than the grace period.
func (b *batch) stopAhead() time.Duration {
	spec := &b.plan.Spec
	warning, _ := sbatch.OwnWarning(spec)
	return slurmjob.StopAhead(spec) + max(warning.Ahead-spec.GracePeriod(), 0)
}

// expectedAllocation stands in for Slurm's answer until there is one. Slurm sets the variable since release 23.02.
func (b *batch) expectedAllocation() slurmjob.Allocation {
	a := slurmjob.Allocation{Start: time.Now(), End: slurmjob.UnixTime(os.Getenv("SLURM_JOB_END_TIME"))}
	if own := b.plan.Spec.Slurm; a.End.IsZero() && own != nil && own.Time > 0 {
		a.End = a.Start.Add(own.Time.Std())
	}
	return a
}

// limitTimer follows an allocation's end, which moves when someone changes the limit or suspends the job.
type limitTimer struct {
	ask    func(context.Context) (slurmjob.Allocation, error)
	ahead  time.Duration
	pauses backoff.Pauses
	// known is the last answer. It holds while the controller gives no other.
	known slurmjob.Allocation
}

// wait returns nil when it is time to stop. It asks now and then, and once more before it returns.
func (t *limitTimer) wait(ctx context.Context) error {
	for {
		asking, cancel := context.WithTimeout(ctx, max(askTimeout, min(t.left(), time.Minute)))
		answer, err := t.ask(asking)
		cancel()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			warn(err)
		case answer.State == "RUNNING":
			t.known = answer
		default:
			// The job is suspended, or it is over and Slurm's SIGTERM follows. Its end time means nothing.
			if err := backoff.Sleep(ctx, askTimeout); err != nil {
				return err
			}
			continue
		}
		if t.left() <= 0 {
			return nil
		}
		if err := backoff.Sleep(ctx, min(t.left(), t.pauses.Next())); err != nil {
			return err
		}
	}
}

// left is how long the job may still work.
func (t *limitTimer) left() time.Duration {
	a := t.known
	switch {
	case a.Preempted:
		return 0
	case a.End.IsZero():
		return t.pauses.Longest
	}
	ahead := t.ahead
	// A partition's default limit is not checked at submit, and may be shorter than the grace period.
	if limit := a.End.Sub(a.Start); ahead >= limit {
		ahead = limit / 2
	}
	return time.Until(a.End.Add(-ahead))
}
