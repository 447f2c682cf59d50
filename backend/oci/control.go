package oci

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// saveAllowance is how long after its grace period a cancelled job may take to upload its files.
const saveAllowance = 5 * time.Minute

// Stop implements [lifecycle.Scheduler].
func (d *cloudDriver) Stop(ctx context.Context, j *cloudJob, live []lifecycle.Report, _ string) error {
	if !isOCID(j.ID, jobKind) {
		notify := sync.OnceFunc(func() {
			d.target.Notify("waiting for " + j.ID + " to stop and save its files, before OCI is told to cancel it")
		})
		return parallel.Each(ctx, live, func(ctx context.Context, report lifecycle.Report) error {
			if report.State == job.Running && !j.Record.NoAgent {
				d.awaitAgents(ctx, j, report.BackendID, notify)
			}
			return d.cancelRun(ctx, report.BackendID)
		})
	}
	// A Data Science job is shown as one of its runs, but stopping it stops them all.
	runs, err := d.runsOfJob(ctx, j.Record.Compartment, j.ID)
	if err != nil {
		return err
	}
	return parallel.Each(ctx, slices.DeleteFunc(runs, run.ended), func(ctx context.Context, r run) error { return d.cancelRun(ctx, *r.Id) })
}

// awaitAgents gives a run's agents time to act on a cancel that is recorded in the bucket. OCI does not say that its
// own cancel sends a signal or allows any time. Whatever goes wrong here, the run must still be cancelled.
func (d *cloudDriver) awaitAgents(ctx context.Context, j *cloudJob, runID string, onSlow func()) {
	stop, _ := jobdir.ReadStop(ctx, d.bucket, j.ID, 0)
	if stop == nil {
		return // the job is being removed
	}
	ctx, cancel := context.WithDeadline(ctx, stop.Time.Add(j.Record.Spec.GracePeriod()+saveAllowance))
	defer cancel()
	defer time.AfterFunc(5*time.Second, onSlow).Stop()
	_ = backoff.Poll(ctx, 200*time.Millisecond, 2*time.Second, func() (bool, error) {
		r, err := d.getRun(ctx, runID)
		if err != nil || r.ended() || r.LifecycleState == canceling {
			return true, err
		}
		records, err := jobdir.Reader{Store: d.bucket}.AllRecords(ctx, d.stintID(r))
		return !slices.ContainsFunc(records, func(record jobdir.Record) bool { return !record.State.Final() }), err
	})
}

func (d *cloudDriver) cancelRun(ctx context.Context, id string) error {
	return retryOnConflict(ctx, func() error {
		_, err := callScience(ctx, d, "CancelJobRun", science.CancelJobRun, datascience.CancelJobRunRequest{JobRunId: &id})
		if errors.Is(err, job.ErrState) {
			// It may be ending already.
			if r, getErr := d.getRun(ctx, id); getErr == nil && (r.ended() || r.LifecycleState == canceling) {
				return nil
			}
		}
		return err
	})
}

// Forget implements [lifecycle.Scheduler]. It deletes a job's runs, and the Data Science job if stint made it and no other run uses it.
func (d *cloudDriver) Forget(ctx context.Context, j *cloudJob) error {
	rec := j.Record
	if isOCID(j.ID, runKind) {
		return d.deleteRun(ctx, *rec.seen)
	}
	if rec.Job == "" {
		if err := d.findJob(ctx, rec); err != nil || rec.Job == "" {
			return err
		}
	}
	runs, err := d.runsOfJob(ctx, rec.Compartment, rec.Job)
	if ignore.Errors(err, job.ErrNotFound) != nil {
		return err
	}
	if j.Foreign {
		return d.deleteDefinition(ctx, j.ID, runs)
	}
	own := slices.DeleteFunc(slices.Clone(runs), func(r run) bool {
		id, _, _ := job.SplitTrialID(d.stintID(r))
		return id != j.ID
	})
	foreignDefinition := rec.NoAgent && deref(rec.Spec.OCI).Job != ""
	shared := foreignDefinition || len(own) < len(runs)
	listed := map[string]bool{}
	for _, r := range own {
		listed[*r.Id] = true
	}
	for _, id := range rec.Runs {
		if listed[id] {
			continue
		}
		// A run that was just created may not be in the list yet.
		if r, err := d.getRun(ctx, id); err == nil {
			own = append(own, r)
		} else if !errors.Is(err, job.ErrNotFound) {
			return err
		}
	}
	if err := parallel.Each(ctx, own, d.deleteRun); err != nil || shared {
		return err
	}
	return d.deleteJob(ctx, rec.Job)
}

// deleteDefinition deletes a Data Science job with all its runs, and what stint kept for them.
func (d *cloudDriver) deleteDefinition(ctx context.Context, id string, runs []run) error {
	if err := parallel.Each(ctx, runs, d.deleteRun); err != nil {
		return err
	}
	for _, r := range runs {
		parent, _, _ := job.SplitTrialID(d.stintID(r))
		if own, err := d.FindOwn(ctx, parent); err == nil && own.Record.Job == id {
			if err := d.Delete(ctx, parent); err != nil {
				return err
			}
		}
	}
	return d.deleteJob(ctx, id)
}

// findJob sets rec.Job if CreateJob succeeded but its reply was lost.
func (d *cloudDriver) findJob(ctx context.Context, rec *record) error {
	request := datascience.ListJobsRequest{CompartmentId: &rec.Compartment, DisplayName: &rec.Spec.Name, Limit: new(pageSize)}
	for more := true; more; more = deref(request.Page) != "" {
		page, err := callScience(ctx, d, "ListJobs", science.ListJobs, request)
		if err != nil {
			// A user who may not list jobs here cannot have made one.
			return ignore.Errors(err, job.ErrNotFound, job.ErrForbidden)
		}
		for _, item := range page.Items {
			tags := item.FreeformTags
			if tags[idTag] == rec.Spec.ID && tags[storageTag] == d.storageTagValue() && item.LifecycleState != datascience.JobLifecycleStateDeleted {
				rec.Job = deref(item.Id)
				return nil
			}
		}
		request.Page = page.OpcNextPage
	}
	return nil
}

func (d *cloudDriver) deleteRun(ctx context.Context, r run) error {
	if r.LifecycleState == deleted {
		return nil
	}
	if !r.ended() && r.LifecycleState != canceling {
		if err := d.cancelRun(ctx, *r.Id); err != nil {
			return err
		}
	}
	return retryOnConflict(ctx, func() error {
		_, err := callScience(ctx, d, "DeleteJobRun", science.DeleteJobRun, datascience.DeleteJobRunRequest{JobRunId: r.Id})
		return ignore.Errors(err, job.ErrNotFound)
	})
}

func (d *cloudDriver) deleteJob(ctx context.Context, id string) error {
	return retryOnConflict(ctx, func() error {
		if _, err := d.getJob(ctx, id); err != nil {
			return ignore.Errors(err, job.ErrNotFound)
		}
		_, err := callScience(ctx, d, "DeleteJob", science.DeleteJob, datascience.DeleteJobRequest{JobId: &id, DeleteRelatedJobRuns: new(true)})
		return ignore.Errors(err, job.ErrNotFound)
	})
}

// Prune also removes submits that died before they made a run. Lists are built from runs, so they never show these.
func (d *cloudDriver) Prune(ctx context.Context, options driver.PruneOptions) (deleted, spared []string, err error) {
	if d.bucket == nil || options.DryRun {
		return nil, nil, nil
	}
	ids, err := d.bucket.Children(ctx, jobdir.JobsDir)
	if err != nil {
		return nil, nil, err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return strings.Contains(id, ".") })
	err = parallel.Each(ctx, ids, func(ctx context.Context, id string) error {
		if err := d.removeIfDead(ctx, id); concernsAllJobs(ctx, err) {
			return err
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	return d.Jobs.Prune(ctx, options)
}

// PruneCache implements [driver.CachePruner]. A target with no storage has no cache.
func (d *cloudDriver) PruneCache(ctx context.Context, options driver.CachePruneOptions) (int, error) {
	if d.bucket == nil {
		return 0, nil
	}
	return d.Jobs.PruneCache(ctx, options)
}

func (d *cloudDriver) removeIfDead(ctx context.Context, id string) error {
	j, err := d.FindOwn(ctx, id)
	if err != nil || len(j.Record.Runs) > 0 || !lifecycle.SubmitDied(j.Record.CreatedAt, j.Record.SweepSize()) {
		return err
	}
	runs, err := d.runsOf(ctx, j.Record, lifecycle.RunIDs(&j.Record.Spec))
	if err != nil || runs[0].Id != nil {
		return err
	}
	return d.Delete(ctx, id)
}
