package local

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/scheduler"
	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

func (d *localDriver) Cancel(ctx context.Context, id, reason string) error {
	scheduler.Resume(d.folder)
	return d.withJob(ctx, id, writeAndWake, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		tx.StopJob(j, job.ReasonCancelled, reason)
		return nil
	})
}

func (d *localDriver) Change(ctx context.Context, id string, change driver.Change) error {
	switch {
	case change.Hold != nil && *change.Hold:
		return d.setWaitingState(ctx, id, job.Held, "Held")
	case change.Hold != nil:
		return d.setWaitingState(ctx, id, job.Queued, jobdb.Released)
	case change.Priority != nil:
		return d.setPriority(ctx, id, *change.Priority)
	case change.Workers != nil:
		return d.scale(ctx, id, *change.Workers)
	}
	return change.Unsupported()
}

// setWaitingState holds or releases a job that waits, or those trials of a sweep that do.
func (d *localDriver) setWaitingState(ctx context.Context, id string, state job.State, event string) error {
	return d.withJob(ctx, id, writeAndWake, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		waiting := slices.DeleteFunc(tx.JobOrTrials(j), func(j *jobdb.JobRecord) bool { return !j.Waiting() || j.Stop != nil })
		if len(waiting) == 0 {
			return job.Errorf(job.ErrState, "job %s is %s: only a job that waits can be %s", id, j.State, strings.ToLower(event))
		}
		for _, j := range waiting {
			if j.State != state {
				j.State = state
				j.AddEvent(tx.Now, event, "")
				tx.Put(j)
			}
		}
		return nil
	})
}

// setPriority also applies to a running job, where it decides who may preempt it.
func (d *localDriver) setPriority(ctx context.Context, id string, priority int) error {
	return d.withJob(ctx, id, writeAndWake, func(tx *jobdb.Tx, j *jobdb.JobRecord) error {
		if j.State.Final() {
			return job.Errorf(job.ErrState, "job %s has ended (%s), so its priority no longer matters", id, j.State)
		}
		j.AddEvent(tx.Now, "PriorityChanged", fmt.Sprintf("%d to %d", j.Priority, priority))
		for _, j := range append(tx.JobOrTrials(j), j) {
			if !j.State.Final() {
				j.Priority = priority
				tx.Put(j)
			}
		}
		return nil
	})
}
