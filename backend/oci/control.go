package oci

import (
	"context"
	"errors"
	"slices"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

// Stop implements [lifecycle.Scheduler].
func (d *cloudDriver) Stop(ctx context.Context, j *cloudJob, live []lifecycle.Report, _ string) error {
	if !isOCID(j.ID, jobKind) {
		return parallel.Each(ctx, live, func(ctx context.Context, report lifecycle.Report) error { return d.cancelRun(ctx, report.BackendID) })
	}
	// A Data Science job is shown as one of its runs, and stands for all of them.
	runs, err := d.runsOfJob(ctx, j.Record.Compartment, j.ID)
	if err != nil {
		return err
	}
	return parallel.Each(ctx, slices.DeleteFunc(runs, run.ended), func(ctx context.Context, r run) error { return d.cancelRun(ctx, *r.Id) })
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
