package awsbatch

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// visibleAfter is how long Batch may not know of a job that it has accepted.
const visibleAfter = 10 * time.Second

// savedJob is what Batch said about a job when it was submitted, or when it was seen to have ended.
type savedJob struct {
	Version int `json:"version"`
	serviceJob
}

func savedJobFile(id string) string { return path.Join(jobdir.Job(id), "batch.json") }

func (a *account) save(ctx context.Context, id string, j *serviceJob) error {
	return jobdir.WriteJSON(ctx, a.store, savedJobFile(id), savedJob{jobdir.Version, *j})
}

// Observe implements [lifecycle.Scheduler].
func (d *batchDriver) Observe(ctx context.Context, j *batchJob, ids []string) ([]lifecycle.Report, error) {
	a := d.connection
	var listed map[string]*serviceJob
	var err error
	if len(ids) > 1 {
		listed, err = a.listLiveTrials(ctx, j.Record)
		if err != nil {
			return nil, err
		}
	}
	// Batch's listing has no priority, so the first waiting trial is described in full.
	waits := func(id string) bool { return listed[id] != nil && !listed[id].onInstances() }
	if i := slices.IndexFunc(ids, waits); i >= 0 {
		delete(listed, ids[i])
	}
	return parallel.Map(ctx, ids, func(ctx context.Context, id string) (report lifecycle.Report, err error) {
		found := listed[id]
		if found == nil {
			found, err = a.serviceJobOf(ctx, j, id)
			if err != nil {
				return report, err
			}
		}
		report = a.report(j.Record, found)
		// Only artifacts in the job's own folder count as unpulled, since removing the job deletes no others.
		if found.over() && !j.Foreign && optionsOf(&j.Record.Spec).ModelOutput == "" {
			files, err := a.artifacts(ctx, j.Record, id, found)
			report.WroteFiles = len(files) > 0
			return report, err
		}
		return report, nil
	})
}

// listLiveTrials maps the IDs of a sweep's trials that have not ended to their Batch jobs.
func (a *account) listLiveTrials(ctx context.Context, r *record) (map[string]*serviceJob, error) {
	prefix := r.batchName(r.Spec.ID) + "_"
	live := map[string]*serviceJob{}
	for found, err := range a.serviceJobs(ctx, r.Spec.Queue, "JOB_NAME", prefix+"*") {
		if err != nil {
			return live, ignore.Errors(err, job.ErrInvalid) // ErrInvalid means that the queue is gone
		}
		if trial, err := strconv.Atoi(strings.TrimPrefix(found.Name, prefix)); err == nil && !found.over() {
			live[job.TrialID(r.Spec.ID, trial)] = found
		}
	}
	return live, nil
}

// serviceJobOf returns the Batch job of a job or trial. It saves one that has ended, since Batch drops old jobs.
func (a *account) serviceJobOf(ctx context.Context, j *batchJob, id string) (*serviceJob, error) {
	if j.Record.foreign != nil {
		return j.Record.foreign, nil
	}
	if j.Foreign {
		return a.describe(ctx, id)
	}
	saved, err := lifecycle.ReadJSON[savedJob](ctx, a.store, savedJobFile(id))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, lifecycle.ErrDamaged) {
		saved = &savedJob{}
	} else if err != nil {
		return nil, err
	}
	if saved.over() {
		return &saved.serviceJob, nil
	}
	found, err := a.ask(ctx, j.Record, id, &saved.serviceJob)
	if err != nil || !found.over() || found.Status == statusForgotten {
		return found, err
	}
	// A user with read-only access must still be able to see the job.
	return found, ignore.Errors(a.save(ctx, id, found), job.ErrForbidden)
}

// ask gets a job from Batch, or returns saved if Batch does not have it. saved has no ID if the job was never submitted.
func (a *account) ask(ctx context.Context, r *record, id string, saved *serviceJob) (*serviceJob, error) {
	if saved.ID != "" {
		if found, err := a.describe(ctx, saved.ID); !errors.Is(err, job.ErrInvalid) {
			return found, err
		}
	}
	// Batch has no error that means "no such job", so the listing decides.
	listed, err := a.findByName(ctx, r.Spec.Queue, r.batchName(id))
	if ignore.Errors(err, job.ErrInvalid) != nil {
		return nil, err
	}
	if listed != nil {
		if found, err := a.describe(ctx, listed.ID); !errors.Is(err, job.ErrInvalid) {
			return found, err
		}
		return listed, nil
	}
	if saved.ID != "" && time.Since(saved.CreatedAt) > visibleAfter {
		saved.Status = statusForgotten
	}
	return saved, nil
}
