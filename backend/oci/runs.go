package oci

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/job"
)

const (
	pageSize = 100
	// visibleAfter is how long after a submit OCI may not yet know of the run.
	visibleAfter = 2 * time.Minute
)

const (
	accepted       = datascience.JobRunLifecycleStateAccepted
	succeeded      = datascience.JobRunLifecycleStateSucceeded
	failed         = datascience.JobRunLifecycleStateFailed
	canceling      = datascience.JobRunLifecycleStateCanceling
	canceled       = datascience.JobRunLifecycleStateCanceled
	deleted        = datascience.JobRunLifecycleStateDeleted
	needsAttention = datascience.JobRunLifecycleStateNeedsAttention
)

// run is a job run, from a list or in full. The zero value stands for one that was never created.
type run struct {
	datascience.JobRunSummary
	// log is nil for a run that came from a list.
	log *datascience.JobRunLogDetails
}

func fromRun(r datascience.JobRun) run {
	return run{log: r.LogDetails, JobRunSummary: datascience.JobRunSummary{
		Id: r.Id, JobId: r.JobId, CompartmentId: r.CompartmentId, DisplayName: r.DisplayName, FreeformTags: r.FreeformTags,
		LifecycleState: r.LifecycleState, LifecycleDetails: r.LifecycleDetails,
		TimeAccepted: r.TimeAccepted, TimeStarted: r.TimeStarted, TimeFinished: r.TimeFinished,
	}}
}

func (r run) ended() bool {
	state := r.LifecycleState
	return state == succeeded || state == failed || state == canceled || state == deleted
}

func (r run) timedOut() bool {
	details := strings.ToLower(deref(r.LifecycleDetails))
	return strings.Contains(details, "runtime") && strings.Contains(details, "exceed")
}

func timeOf(t *common.SDKTime) *time.Time {
	if t == nil || t.IsZero() {
		return nil
	}
	return new(t.UTC())
}

func (d *cloudDriver) getRun(ctx context.Context, id string) (run, error) {
	got, err := callScience(ctx, d, "GetJobRun", science.GetJobRun, datascience.GetJobRunRequest{JobRunId: &id})
	return fromRun(got.JobRun), err
}

func (d *cloudDriver) getJob(ctx context.Context, id string) (datascience.Job, error) {
	got, err := callScience(ctx, d, "GetJob", science.GetJob, datascience.GetJobRequest{JobId: &id})
	if state := got.LifecycleState; state == datascience.JobLifecycleStateDeleted || state == datascience.JobLifecycleStateDeleting {
		err = job.Errorf(job.ErrNotFound, "job %s was deleted", id)
	}
	return got.Job, err
}

// listRuns yields runs newest first, and fetches a page only when it is reached.
func (d *cloudDriver) listRuns(ctx context.Context, request datascience.ListJobRunsRequest) iter.Seq2[run, error] {
	request.Limit = new(pageSize)
	request.SortBy = datascience.ListJobRunsSortByTimecreated
	request.SortOrder = datascience.ListJobRunsSortOrderDesc
	return func(yield func(run, error) bool) {
		for more := true; more; more = deref(request.Page) != "" {
			page, err := callScience(ctx, d, "ListJobRuns", science.ListJobRuns, request)
			if err != nil {
				yield(run{}, err)
				return
			}
			for _, item := range page.Items {
				if item.Id != nil && !yield(run{JobRunSummary: item}, nil) {
					return
				}
			}
			request.Page = page.OpcNextPage
		}
	}
}

// runsOfJob returns a Data Science job's runs that have not been deleted.
func (d *cloudDriver) runsOfJob(ctx context.Context, compartment, jobID string) (runs []run, err error) {
	for r, err := range d.listRuns(ctx, datascience.ListJobRunsRequest{CompartmentId: &compartment, JobId: &jobID}) {
		if err != nil {
			return nil, err
		}
		if r.LifecycleState != deleted {
			runs = append(runs, r)
		}
	}
	return runs, nil
}

// runsOf returns a run for each of ids, which are a job's own or those of some of its trials.
func (d *cloudDriver) runsOf(ctx context.Context, rec *record, ids []string) ([]run, error) {
	if rec.seen != nil {
		return []run{*rec.seen}, nil
	}
	if ocid := rec.runOCID(ids[0]); len(ids) == 1 && ocid != "" {
		r, err := d.getRun(ctx, ocid)
		if errors.Is(err, job.ErrNotFound) {
			return []run{rec.unlistedRun(ids[0])}, nil
		}
		return []run{r}, err
	}
	// Matching by tag also finds the runs of a submit that was cut short.
	byID := map[string]run{}
	if rec.Job != "" {
		listed, err := d.runsOfJob(ctx, rec.Compartment, rec.Job)
		if err != nil {
			return nil, err
		}
		for _, r := range slices.Backward(listed) {
			byID[d.stintID(r)] = r
		}
	}
	runs := make([]run, len(ids))
	for i, id := range ids {
		runs[i] = byID[id]
		if runs[i].Id == nil {
			runs[i] = rec.unlistedRun(id)
		}
	}
	return runs, nil
}

// runOCID returns the OCID of the run of a job or trial, or "" if the submit did not record one.
func (r record) runOCID(id string) string {
	if _, trial, _ := job.SplitTrialID(id); trial < len(r.Runs) {
		return r.Runs[trial]
	}
	return ""
}

// unlistedRun stands for a run that OCI does not show: not yet, or no longer.
func (r record) unlistedRun(id string) run {
	ocid := r.runOCID(id)
	switch {
	case ocid == "":
		return run{}
	case time.Since(r.CreatedAt) < visibleAfter:
		return run{JobRunSummary: datascience.JobRunSummary{Id: &ocid, LifecycleState: accepted}}
	}
	return missingRun("OCI has no record of the run")
}

func missingRun(why string) run {
	return run{JobRunSummary: datascience.JobRunSummary{LifecycleState: deleted, LifecycleDetails: &why}}
}

// stintID returns the ID of a run that was submitted with this target's storage, or "".
func (d *cloudDriver) stintID(r run) string {
	if d.bucket == nil || r.FreeformTags[storageTag] != d.storageTagValue() {
		return ""
	}
	return r.FreeformTags[idTag]
}
