package slurm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// current looks at a job afresh, and returns it with those of its units that Slurm may still run.
// Their rows bear our ID, so Slurm's cannot by now be another job's. It refuses a job whose state is not confirmed.
func (c *cluster) current(ctx context.Context, id string) (f *found, live []*unit, err error) {
	if f, err = c.afresh(ctx, id); err != nil {
		return nil, nil, err
	}
	if doubt := f.doubt(); doubt != nil {
		return nil, nil, refuseInDoubt(id, doubt)
	}
	return f, f.live(), nil
}

func (c *cluster) afresh(ctx context.Context, id string) (*found, error) {
	s := c.survey(time.Now())
	s.patient = true
	return s.one(ctx, id)
}

// Cancel implements [driver.Driver]. A running job is signalled and ends by itself, since after
// scancel Slurm allows only its own KillWait, whatever the job's grace period.
func (c *cluster) Cancel(ctx context.Context, id, reason string) error {
	f, live, err := c.current(ctx, id)
	if err != nil || len(live) == 0 {
		return err
	}
	defer c.queue.stir()
	if live[0].cancellation() == nil || f.isSweep() && f.top.Cancellation == nil {
		stop := slurmjob.Cancellation{Stop: jobdir.Stop{Version: jobdir.StopVersion, Reason: job.ReasonCancelled, Message: reason}, Time: time.Now()}
		err = c.link.persist(ctx, func(at *login) error { return slurmjob.Write(ctx, at, slurmjob.File(id, jobdir.StopFile), stop) })
	}
	// A job that Slurm does not have yet finds the file as it starts. If that could not be written, as
	// on a full disk, it must still be possible to stop the job that fills it.
	var running []string
	var others []*unit
	for _, u := range live {
		switch {
		case u.row == nil:
			return err
		case u.row.state == "RUNNING" && err == nil:
			running = append(running, backendID(u.id, f.top.SlurmID))
		default:
			others = append(others, u)
		}
	}
	if len(others) > 0 {
		if err := c.scancel(ctx, f.naming(others)); err != nil {
			return err
		}
	}
	if len(running) == 0 {
		return nil
	}
	if err := c.scancel(ctx, append([]string{"--batch", "--signal=TERM"}, running...)...); err != nil {
		return err
	}
	// The batch step could not act on it if someone has suspended it. A job that has ended by now needs no more.
	_ = c.scancel(ctx, append([]string{"--batch", "--signal=CONT"}, running...)...)
	return nil
}

// naming returns Slurm's name for some of the units.
func (f *found) naming(units []*unit) string {
	var trials []int
	for _, u := range units {
		if _, trial, ok := job.SplitTrialID(u.id); ok {
			trials = append(trials, trial)
		}
	}
	if len(trials) == 0 || len(trials) == f.top.Entry.Trials {
		return f.top.SlurmID
	}
	return f.top.SlurmID + "_[" + naming.Ranges(trials) + "]"
}

// scancel must be given no filter, such as --state: with one, cancelling a waiting task of an array cancels all that wait.
func (c *cluster) scancel(ctx context.Context, args ...string) error {
	// Without --verbose it fails in silence for a job that has ended.
	_, err := c.run(ctx, append([]string{"scancel", "--verbose"}, args...)...)
	if errors.Is(err, job.ErrState) {
		return nil // it has ended meanwhile
	}
	return err
}

// cancelCopies cancels those of Slurm's jobs that bear the ID, but for keep.
func (c *cluster) cancelCopies(ctx context.Context, id, keep string) error {
	rows, err := c.listOwnJobs(ctx)
	var copies []string
	for _, r := range rows {
		if r.top == id && r.slurmID != keep && r.active() && !slices.Contains(copies, r.slurmID) {
			copies = append(copies, r.slurmID)
		}
	}
	if len(copies) == 0 {
		return err
	}
	return c.scancel(ctx, copies...)
}

// Hold implements [driver.Driver].
func (c *cluster) Hold(ctx context.Context, id string) error {
	err := c.changeWaiting(ctx, id, "held", func(jobs string) []string { return []string{"uhold", jobs} })
	if err == nil {
		c.noteHold(ctx, id, true)
	}
	return err
}

// Release implements [driver.Driver].
func (c *cluster) Release(ctx context.Context, id string) error {
	err := c.changeWaiting(ctx, id, "released", func(jobs string) []string { return []string{"release", jobs} })
	if err == nil {
		c.noteHold(ctx, id, false)
	}
	return err
}

func (c *cluster) noteHold(ctx context.Context, id string, held bool) {
	c.note(ctx, slurmjob.File(id, slurmjob.HoldFile), slurmjob.Hold{Version: jobdir.Version, Time: time.Now(), Held: held})
}

// SetPriority implements [driver.Driver].
func (c *cluster) SetPriority(ctx context.Context, id string, priority int) error {
	if priority > maxNice || priority < -maxNice {
		return job.Errorf(job.ErrInvalid, "priority %d is beyond Slurm's range, which ends at %d", priority, maxNice)
	}
	err := c.changeWaiting(ctx, id, "given another priority", func(jobs string) []string {
		return []string{"update", "JobId=" + jobs, "Nice=" + strconv.Itoa(-priority)}
	})
	if errors.Is(err, job.ErrForbidden) {
		return fmt.Errorf("%w (Slurm lets users only lower a job's priority)", err)
	} else if err != nil {
		return err
	}
	// The entry outlasts Slurm's memory. A trial has none of its own.
	return c.link.persist(ctx, func(at *login) error {
		folders, err := slurmjob.Read(ctx, at, id)
		if entry := folders.Of(id).Entry; entry != nil && err == nil {
			entry.Priority = priority
			return slurmjob.Write(ctx, at, slurmjob.File(id, slurmjob.EntryFile), entry)
		}
		return err
	})
}

// changeWaiting runs scontrol on a job that waits, or on those of a sweep's trials that do.
func (c *cluster) changeWaiting(ctx context.Context, id, done string, args func(jobs string) []string) error {
	f, live, err := c.current(ctx, id)
	if err != nil {
		return err
	}
	live = slices.DeleteFunc(live, func(u *unit) bool { return u.row == nil || u.row.state != "PENDING" && !u.row.held })
	if len(live) == 0 {
		return job.Errorf(job.ErrState, "%s is not waiting in Slurm's queue (its state is %s), so it cannot be %s", id, f.status().State, done)
	}
	defer c.queue.stir()
	_, err = c.run(ctx, append([]string{"scontrol"}, args(f.naming(live))...)...)
	return err
}
