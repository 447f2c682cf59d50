package slurm

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/ssh"
	"github.com/stintml/stint/job"
)

// Get implements [driver.Driver]. It saves a round trip by reading the job's folder while it looks for the job.
func (c *cluster) Get(ctx context.Context, id string) (*job.Status, error) {
	if !job.ValidID(id) || id != parentID(id) {
		return c.Jobs.Get(ctx, id)
	}
	// One failure to log in is enough.
	if _, err := c.store.Login(ctx); err != nil {
		return nil, err
	}
	var folders slurmjob.Folders
	var reading errgroup.Group
	reading.Go(func() (err error) {
		folders, err = slurmjob.Read(ctx, c.store, append(slurmjob.Patterns(id), lifecycle.PlanFile(id))...)
		return err
	})
	j, err := c.Find(ctx, id)
	if err := cmp.Or(err, reading.Wait()); err != nil {
		return nil, err
	}
	j.Record.readAhead = folders
	return c.StatusOf(ctx, j)
}

// Observe implements [lifecycle.Scheduler]. Its reports come with the job's files, so it is always asked about all the trials.
func (c *cluster) Observe(ctx context.Context, j *slurmJob, _ []string) ([]lifecycle.Report, error) {
	o := c.newObserver(j.Fresh)
	o.withPlans = true
	if err := o.observe(ctx, j); err != nil {
		return nil, err
	}
	return j.Record.reports(), j.Record.err
}

// observer brings the records of some jobs up to date. However many they are, it reads
// the store in one request, and asks Slurm only if one of them has not recorded its end.
type observer struct {
	*cluster
	// notBefore is the time of the oldest answer of squeue that will do.
	notBefore time.Time
	// fresh is as in [lifecycle.Job].
	fresh     bool
	withPlans bool
	// dependencies holds the status of each job that these wait for.
	dependencies map[string]*job.Status
	// observed holds the jobs that have been read, so that one that another waits for is not read again.
	observed   map[string]*slurmJob
	reconciled map[string]bool
}

func (c *cluster) newObserver(fresh bool) *observer {
	o := &observer{cluster: c, notBefore: c.squeue.lastDue(), fresh: fresh,
		dependencies: map[string]*job.Status{}, observed: map[string]*slurmJob{}, reconciled: map[string]bool{}}
	if fresh {
		o.notBefore = time.Now()
	}
	return o
}

// observe leaves an error that concerns only one job in that job's record.
func (o *observer) observe(ctx context.Context, jobs ...*slurmJob) error {
	for _, j := range jobs {
		j.Record.runs = nil
	}
	if err := o.readFolders(ctx, jobs); err != nil {
		return err
	}
	readAt := time.Now()
	answer, err := o.findRows(ctx, jobs, o.notBefore, o.fresh)
	if err != nil {
		return err
	}
	hasUnrecordedEnd := func(j *slurmJob) bool {
		return slices.ContainsFunc(j.Record.runs, func(r *run) bool { return !r.Ended() && r.gone() })
	}
	someGone := answer != nil && answer.err == nil && slices.ContainsFunc(jobs, hasUnrecordedEnd)
	// A job may be missing from an older answer because it is newer. The controller has just answered, so it is waited for.
	if someGone && !answer.askedAt.After(readAt) {
		if _, err := o.findRows(ctx, jobs, readAt, true); err != nil {
			return err
		}
	}
	// A job may have recorded its end while Slurm was asked.
	if someGone || time.Since(readAt) > time.Second {
		if err := o.readFolders(ctx, jobs); err != nil {
			return err
		}
	}
	if someGone {
		o.findInHistory(ctx, jobs)
	}
	for _, j := range jobs {
		o.observed[j.ID] = j
	}
	for _, j := range jobs {
		if err := o.reconcile(ctx, j); err != nil {
			return err
		}
	}
	return nil
}

func (o *observer) readFolders(ctx context.Context, jobs []*slurmJob) error {
	folders := slurmjob.Folders{}
	var patterns []string
	for _, j := range jobs {
		rec := j.Record
		if o.withPlans && rec.plan == nil {
			rec.plan = o.plans.Peek(parentID(j.ID) + " " + rec.Token)
		}
		if rec.readAhead == nil {
			patterns = append(patterns, slurmjob.Patterns(parentID(j.ID), j.ID)...)
			if o.withPlans && rec.plan == nil {
				patterns = append(patterns, lifecycle.PlanFile(parentID(j.ID)))
			}
		}
		if j.IsSweep() {
			patterns = append(patterns, slurmjob.Patterns(j.ID+".*")...)
		}
		maps.Copy(folders, rec.readAhead)
		rec.readAhead = nil
	}
	if len(patterns) > 0 {
		read, err := slurmjob.Read(ctx, o.store, patterns...)
		if err != nil {
			return err
		}
		maps.Copy(folders, read)
	}
	for _, j := range jobs {
		j.Record.err = o.update(j, folders)
		if j.Record.err != nil {
			j.Record.runs = nil
		}
	}
	return nil
}

// update gives a job the files that were read. Its runs keep their rows.
func (o *observer) update(j *slurmJob, folders slurmjob.Folders) (err error) {
	rec := j.Record
	folder := folders.Of(parentID(j.ID))
	switch {
	case folder.Err != nil:
		return folder.Err
	case folder.Entry == nil, folder.Entry.Token != rec.Token:
		return job.Errorf(job.ErrNotFound, "no job %q on %s", j.ID, o.target.Name)
	case rec.err != nil:
		return rec.err
	case rec.runs != nil && folder.SlurmID != rec.folder.SlurmID:
		// It has only just been submitted, so Slurm was not asked about it.
		return nil
	}
	rec.Entry = *folder.Entry
	rec.folder = folder
	for i, id := range j.RunIDs() {
		if i == len(rec.runs) {
			rec.runs = append(rec.runs, &run{id: id})
		}
		rec.runs[i].Folder = folders.WithSweep(id)
		err = cmp.Or(err, rec.runs[i].Err)
	}
	if err != nil || folder.Plan == nil {
		return err
	}
	rec.plan, err = plan.Decode(folder.Plan)
	if err == nil {
		o.plans.Put(parentID(j.ID)+" "+rec.Token, rec.plan)
	}
	if o.fresh {
		return nil // a job can be cancelled or removed without its plan
	}
	return err
}

// findRows gives a row to each run that has not recorded its end. It returns nil if it had no need to ask Slurm.
func (o *observer) findRows(ctx context.Context, jobs []*slurmJob, notBefore time.Time, patient bool) (answer *listing, err error) {
	for _, j := range jobs {
		lacksSome := false
		for _, r := range j.Record.runs {
			if r.Ended() || r.beingSubmitted() {
				continue
			}
			r.unconfirmed = nil
			r.row = o.squeue.justSubmitted(parentID(j.ID), notBefore)
			if r.row != nil {
				continue
			}
			if answer == nil {
				answer, err = o.squeue.since(ctx, notBefore, patient)
			}
			switch {
			case err != nil:
				return nil, err
			case answer.err != nil:
				// While the controller is away, the files still tell how running jobs are doing.
				r.unconfirmed = unreachable(answer.err)
			default:
				r.row = answer.rowOf(r.Entry, r.id, r.SlurmID)
				lacksSome = lacksSome || r.gone()
			}
		}
		if lacksSome {
			if err := o.checkCluster(ctx, j, answer); err != nil {
				return nil, err
			}
		}
	}
	return answer, nil
}

// reconcile stores what only Slurm knows of a job before Slurm forgets it, and cancels what should no longer wait.
func (o *observer) reconcile(ctx context.Context, j *slurmJob) (err error) {
	// recancelAfter is how long a cancelled job may still be seen waiting.
	const recancelAfter = 10 * time.Second
	rec := j.Record
	if rec.err != nil || o.reconciled[j.ID] {
		return nil //nolint:nilerr // the error stays in the job's record
	}
	o.reconciled[j.ID] = true
	if err := o.skipIfDependencyFailed(ctx, j); err != nil {
		return err
	}
	if row := rec.runs[0].row; row != nil && rec.folder.SlurmID == "" {
		// Its submit was killed before it had stored Slurm's number.
		claim := func(login *ssh.Login) (string, error) { return slurmjob.Claim(ctx, login, parentID(j.ID), row.slurmID) }
		rec.folder.SlurmID, err = ssh.Call(ctx, o.store, claim)
		if err != nil {
			return err
		}
	}
	var ended, stillWaiting []*run
	for _, r := range rec.runs {
		switch {
		case r.Ended(), r.row == nil:
		case r.Stop == nil && r.gone():
			r.Ending = r.endingInSlurm()
			ended = append(ended, r)
		case r.Stop != nil && r.row.state == "PENDING" && r.row.askedAt.After(r.Stop.Time.Add(recancelAfter)):
			// It was requeued or submitted just as it was cancelled, and would otherwise wait for nodes only to end.
			stillWaiting = append(stillWaiting, r)
		}
	}
	o.tryWriteEndings(ctx, ended)
	if len(stillWaiting) > 0 {
		_ = o.scancel(ctx, rec.slurmName(stillWaiting)) // the next observation tries again
		o.squeue.invalidate()
	}
	return nil
}

// tryWrite stores a file that is not worth failing for: a full disk must not hide the jobs that could be removed to free it.
func (c *cluster) tryWrite(ctx context.Context, id, name string, value any) {
	if err := jobdir.WriteJSON(ctx, c.store, slurmjob.File(id, name), value); err != nil {
		c.target.Logger.DebugContext(ctx, "cannot write a file", "job", id, "file", name, "error", err)
	}
}

// tryWriteEndings is tryWrite for the endings of some runs. They take one request, since a whole sweep may have ended in Slurm.
func (c *cluster) tryWriteEndings(ctx context.Context, runs []*run) {
	if len(runs) == 0 {
		return
	}
	steps := make([]storage.Step, len(runs))
	for i, r := range runs {
		data, _ := json.Marshal(r.Ending) // only a time after the year 9999 fails
		steps[i] = storage.Step{Op: storage.StepPut, Name: slurmjob.File(r.id, slurmjob.EndingFile), Data: data}
	}
	if _, err := c.store.RunSteps(ctx, steps); err != nil {
		c.target.Logger.DebugContext(ctx, "cannot store how a job ended", "job", runs[0].id, "error", err)
	}
}

// skipIfDependencyFailed does not wait for Slurm, which would only say that it cancelled the job.
func (o *observer) skipIfDependencyFailed(ctx context.Context, j *slurmJob) error {
	rec := j.Record
	mayHaveStarted := func(r *run) bool { return r.Ended() || r.unconfirmed != nil || r.Latest() > 0 }
	if rec.folder.Stop != nil || slices.ContainsFunc(rec.runs, mayHaveStarted) {
		return nil
	}
	for _, id := range rec.After {
		other, err := o.dependency(ctx, id)
		if err != nil {
			return err
		}
		if other == nil || other.Unconfirmed != nil || !other.State.Final() || other.State == job.Succeeded {
			continue
		}
		skipped := skippedAfter(other)
		o.tryWrite(ctx, parentID(j.ID), slurmjob.EndingFile, skipped)
		for _, r := range rec.runs {
			r.Ending = skipped
		}
		if row := rec.runs[0].row; row != nil && row.active() {
			_ = o.scancel(ctx, row.slurmID) // Slurm does so too, unless the job is held
		}
		break
	}
	return nil
}

// dependency returns the status of a job that another waits for, or nil if it is gone or cannot be understood.
func (o *observer) dependency(ctx context.Context, id string) (*job.Status, error) {
	if status, seen := o.dependencies[id]; seen {
		return status, nil
	}
	o.dependencies[id] = nil // IDs that were used again could form a loop
	var err error
	j := o.observed[id]
	if j != nil {
		err = o.reconcile(ctx, j)
	} else if j, err = o.Find(ctx, id); err != nil {
		return nil, ignore.Errors(err, job.ErrNotFound, lifecycle.ErrDamaged, job.ErrUnsupported)
	} else {
		err = o.observe(ctx, j)
	}
	if err != nil || j.Record.err != nil {
		return nil, err
	}
	o.dependencies[id], err = o.StatusFrom(ctx, j, j.Record.reports())
	return o.dependencies[id], err
}
