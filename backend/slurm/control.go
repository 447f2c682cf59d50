package slurm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// Stop implements [lifecycle.Scheduler]. A running job is signalled and ends by itself, since after
// scancel Slurm allows only its own KillWait, whatever the job's grace period.
func (c *cluster) Stop(ctx context.Context, j *slurmJob, _ []lifecycle.Report, _ string) error {
	defer c.squeue.invalidate()
	// A job that finds no record of the cancel would take the signal for a preemption, and requeue itself.
	stop, _ := jobdir.ReadStop(ctx, j.Store, j.ID, 0)
	var toSignal []string
	var toCancel []*run
	for _, r := range j.Record.liveRuns() {
		switch {
		case r.row == nil:
		case r.row.state == "RUNNING" && stop != nil:
			toSignal = append(toSignal, backendID(r.Entry, r.id, r.row.slurmID))
		default:
			toCancel = append(toCancel, r)
		}
	}
	if len(toCancel) > 0 {
		if err := c.scancel(ctx, j.Record.slurmName(toCancel)); err != nil {
			return err
		}
	}
	if len(toSignal) == 0 {
		return nil
	}
	if err := c.scancel(ctx, append([]string{"--batch", "--signal=TERM"}, toSignal...)...); err != nil {
		return err
	}
	// A batch step that someone has suspended cannot act on the signal. This fails only if the job has ended by now.
	_ = c.scancel(ctx, append([]string{"--batch", "--signal=CONT"}, toSignal...)...)
	return nil
}

// Forget implements [lifecycle.Scheduler]. It removes the job record ahead of
// the other files, so that a batch step that is still ending writes nothing more.
func (c *cluster) Forget(ctx context.Context, j *slurmJob) error {
	if len(j.Record.liveRuns()) > 0 {
		if err := c.cancelCopies(ctx, j.ID, ""); err != nil {
			return err
		}
	}
	// Without the record, nothing would lead to the secrets again.
	if err := j.Store.Remove(ctx, secretsFile(j.ID)); err != nil {
		return err
	}
	return j.Store.Remove(ctx, entryFile(j.ID))
}

// slurmName returns the name by which Slurm's commands take some of a job's runs.
func (r record) slurmName(runs []*run) string {
	var indexes []int
	for _, run := range runs {
		if index, ok := r.TaskIndex(run.id); ok {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	if len(indexes) == 0 || len(indexes) == r.Trials {
		return r.folder.SlurmID
	}
	return r.folder.SlurmID + "_[" + naming.Ranges(indexes) + "]"
}

// scancel must be given no filter, such as --state: with one, cancelling a waiting task of an array cancels all that wait.
func (c *cluster) scancel(ctx context.Context, args ...string) error {
	// Without --verbose it fails with no message for a job that has ended.
	_, err := c.run(ctx, append([]string{"scancel", "--verbose"}, args...)...)
	return ignore.Errors(err, job.ErrState) // ErrState means that it has ended meanwhile
}

// cancelCopies cancels each of Slurm's jobs that has stint's ID, except the one numbered keep.
func (c *cluster) cancelCopies(ctx context.Context, id, keep string) error {
	rows, err := c.listOwnJobs(ctx)
	var copies []string
	for _, r := range rows {
		if r.parent == id && r.slurmID != keep && r.active() && !slices.Contains(copies, r.slurmID) {
			copies = append(copies, r.slurmID)
		}
	}
	if len(copies) == 0 {
		return err
	}
	return c.scancel(ctx, copies...)
}

// Change implements [driver.Changer].
func (c *cluster) Change(ctx context.Context, id string, change driver.Change) error {
	switch {
	case change.Hold != nil && *change.Hold:
		return c.setHold(ctx, id, true, "uhold", "held")
	case change.Hold != nil:
		return c.setHold(ctx, id, false, "release", "released")
	case change.Priority != nil:
		return c.setPriority(ctx, id, *change.Priority)
	}
	return change.Unsupported()
}

func (c *cluster) setHold(ctx context.Context, id string, held bool, command, participle string) error {
	_, err := c.changeWaiting(ctx, id, participle, func(name string) []string { return []string{"scontrol", command, name} })
	if err == nil {
		c.tryWrite(ctx, id, slurmjob.HoldFile, slurmjob.Hold{Version: jobdir.Version, Time: time.Now(), Held: held})
	}
	return err
}

func (c *cluster) setPriority(ctx context.Context, id string, priority int) error {
	if err := checkPriority(priority); err != nil {
		return err
	}
	j, err := c.changeWaiting(ctx, id, "given another priority", func(name string) []string {
		return []string{"scontrol", "update", "JobId=" + name, "Nice=" + strconv.Itoa(-priority)}
	})
	if errors.Is(err, job.ErrForbidden) {
		return fmt.Errorf("%w (Slurm lets users only lower a job's priority)", err)
	}
	// The job record outlasts Slurm's memory. A trial has none of its own.
	if err != nil || id != parentID(id) {
		return err
	}
	j.Record.Priority = priority
	return jobdir.WriteJSON(ctx, c.store, entryFile(id), j.Record.Entry)
}

// changeWaiting runs a command on a job that waits, or on those of a sweep's trials that do.
// participle completes the error for a job that does not wait: "it cannot be ...".
func (c *cluster) changeWaiting(ctx context.Context, id, participle string, command func(slurmName string) []string) (*slurmJob, error) {
	j, status, err := c.Confirmed(ctx, id)
	if err != nil {
		return nil, err
	}
	waiting := slices.DeleteFunc(j.Record.liveRuns(), func(r *run) bool { return !r.waiting() })
	if len(waiting) == 0 {
		return nil, job.Errorf(job.ErrState, "%s is not waiting in Slurm's queue (its state is %s), so it cannot be %s", id, status.State, participle)
	}
	defer c.squeue.invalidate()
	_, err = c.run(ctx, command(j.Record.slurmName(waiting))...)
	return j, err
}
