package oci

import (
	"context"
	"errors"
	"slices"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

func (d *cloudDriver) Cancel(ctx context.Context, id, reason string) error {
	runs, err := d.runsNamedBy(ctx, id)
	runs = slices.DeleteFunc(runs, run.ended)
	if err != nil || len(runs) == 0 {
		return err
	}
	if job.ValidID(id) {
		// The agent reads this when the service signals it, and so knows a cancel from a preemption.
		if err := jobdir.WriteStop(ctx, d.bucket, id, jobdir.Stop{Reason: job.ReasonCancelled, Message: reason}); err != nil {
			return err
		}
	}
	return d.cancelRuns(ctx, runs)
}

// runsNamedBy takes a stint ID, or the OCID of a run or a job.
func (d *cloudDriver) runsNamedBy(ctx context.Context, id string) ([]run, error) {
	switch {
	case isOCID(id, runKind):
		r, err := d.getRun(ctx, id)
		return []run{r}, err
	case isOCID(id, jobKind):
		definition, err := d.getJob(ctx, id)
		if err != nil {
			return nil, err
		}
		return d.runsOfJob(ctx, deref(definition.CompartmentId), id)
	}
	m, err := d.readManifest(ctx, id)
	if err != nil {
		return nil, err
	}
	if _, trial, isTrial := job.SplitTrialID(id); isTrial || m.Spec.Sweep == nil {
		r, err := d.runOf(ctx, m, trial)
		return []run{r}, err
	}
	return d.runsOf(ctx, m)
}

func (d *cloudDriver) cancelRuns(ctx context.Context, runs []run) error {
	api, err := d.connect()
	if err != nil {
		return err
	}
	return parallel.Each(ctx, runs, func(ctx context.Context, r run) error {
		return whenSettled(ctx, func() error {
			if r.Id == nil || r.ended() || r.LifecycleState == canceling {
				return nil
			}
			_, err := call(ctx, api, "CancelJobRun", api.science.CancelJobRun, datascience.CancelJobRunRequest{JobRunId: r.Id})
			if errors.Is(err, job.ErrState) {
				// It may have ended meanwhile.
				if now, getErr := d.getRun(ctx, *r.Id); getErr == nil {
					r = now
				}
			}
			return err
		})
	})
}
