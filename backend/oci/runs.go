package oci

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/job"
)

const (
	pageSize = 100
	// settlingTime is how long after a submit OCI may not yet know of the run.
	settlingTime = 2 * time.Minute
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

// run is a job run, from a list or in full. One with no Id was never created.
type run struct {
	datascience.JobRunSummary
	// log is not in a list.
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

// exitCode reads "exit code N" from the details, which is the only place that has it.
func (r run) exitCode() *int {
	_, after, _ := strings.Cut(strings.ToLower(deref(r.LifecycleDetails)), "exit code")
	after = strings.TrimLeft(after, ": ")
	if code, err := strconv.Atoi(strings.TrimSuffix(after, strings.TrimLeft(after, "0123456789"))); err == nil {
		return &code
	}
	return nil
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
	api, err := d.connect()
	if err != nil {
		return run{}, err
	}
	got, err := call(ctx, api, "GetJobRun", api.science.GetJobRun, datascience.GetJobRunRequest{JobRunId: &id})
	return fromRun(got.JobRun), err
}

func (d *cloudDriver) getJob(ctx context.Context, id string) (datascience.Job, error) {
	api, err := d.connect()
	if err != nil {
		return datascience.Job{}, err
	}
	got, err := call(ctx, api, "GetJob", api.science.GetJob, datascience.GetJobRequest{JobId: &id})
	if state := got.LifecycleState; state == datascience.JobLifecycleStateDeleted || state == datascience.JobLifecycleStateDeleting {
		err = job.Errorf(job.ErrNotFound, "job %s was deleted", id)
	}
	return got.Job, err
}

// listRuns yields runs newest first, and fetches a page only when it is reached.
func (d *cloudDriver) listRuns(ctx context.Context, request datascience.ListJobRunsRequest) iter.Seq2[run, error] {
	return func(yield func(run, error) bool) {
		api, err := d.connect()
		request.Limit = new(pageSize)
		request.SortBy = datascience.ListJobRunsSortByTimecreated
		request.SortOrder = datascience.ListJobRunsSortOrderDesc
		for more := true; more && err == nil; more = deref(request.Page) != "" {
			var page datascience.ListJobRunsResponse
			page, err = call(ctx, api, "ListJobRuns", api.science.ListJobRuns, request)
			for _, item := range page.Items {
				if item.Id != nil && !yield(run{JobRunSummary: item}, nil) {
					return
				}
			}
			request.Page = page.OpcNextPage
		}
		if err != nil {
			yield(run{}, err)
		}
	}
}

func (d *cloudDriver) runsOfJob(ctx context.Context, compartment, jobID string) (runs []run, err error) {
	for r, err := range d.listRuns(ctx, datascience.ListJobRunsRequest{CompartmentId: &compartment, JobId: &jobID}) {
		if err != nil {
			return nil, err
		}
		runs = append(runs, r)
	}
	return runs, nil
}

// runOf returns the i-th of a manifest's runs.
func (d *cloudDriver) runOf(ctx context.Context, m *manifest, i int) (run, error) {
	if i >= len(m.Runs) {
		runs, err := d.runsOf(ctx, m)
		if err != nil {
			return run{}, err
		}
		return runs[i], nil
	}
	r, err := d.getRun(ctx, m.Runs[i])
	if errors.Is(err, job.ErrNotFound) {
		return m.absent(i), nil
	}
	return r, err
}

// runsOf returns a run for each of [cloud.RunIDs]. It goes by their tags, and so also finds those of a submit that was cut short.
func (d *cloudDriver) runsOf(ctx context.Context, m *manifest) ([]run, error) {
	byID := map[string]run{}
	if m.Job != "" {
		listed, err := d.runsOfJob(ctx, m.Compartment, m.Job)
		if err != nil {
			return nil, err
		}
		for _, r := range listed {
			// An ID that was removed and used again has left deleted runs, and the newest comes first.
			if id := d.stintID(r); byID[id].Id == nil {
				byID[id] = r
			}
		}
	}
	var runs []run
	for i, id := range cloud.RunIDs(&m.Spec) {
		r, found := byID[id]
		if !found {
			r = m.absent(i)
		}
		runs = append(runs, r)
	}
	return runs, nil
}

// absent stands for a run that OCI does not show: not yet, or no longer.
func (m *manifest) absent(i int) run {
	r := datascience.JobRunSummary{LifecycleState: deleted, LifecycleDetails: new("OCI has no record of the run")}
	switch age := time.Since(m.CreatedAt); {
	case i < len(m.Runs) && age < settlingTime:
		r.Id = &m.Runs[i]
		r.LifecycleState = accepted
		r.LifecycleDetails = nil
	case i >= len(m.Runs) && age < orphanAge:
		r.LifecycleState = accepted
		r.LifecycleDetails = new("its submit has not finished; if that was interrupted, remove the job")
	}
	return run{JobRunSummary: r}
}

// stintID returns the ID of a run that was submitted with this target's storage, or "".
func (d *cloudDriver) stintID(r run) string {
	if d.bucket == nil || r.FreeformTags[storageTag] != d.storageTagValue() {
		return ""
	}
	return r.FreeformTags[idTag]
}
