package oci

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

func (d *cloudDriver) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	if filter.TrialsOf != "" {
		return d.Trials(ctx, filter.TrialsOf)
	}
	compartments, err := d.compartments(ctx)
	if err != nil {
		return nil, err
	}
	var all []job.Status
	for _, compartment := range compartments {
		found, err := lifecycle.Newest(ctx, filter, d.jobsIn(ctx, compartment, filter))
		// A colleague may have used a compartment that the caller cannot see.
		if err != nil && (compartment == d.settings.Compartment || !errors.Is(err, job.ErrNotFound)) {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// compartments returns the target's compartment, and any others that its jobs ran in.
func (d *cloudDriver) compartments(ctx context.Context) (all []string, err error) {
	if d.bucket == nil && d.settings.Compartment == "" {
		return nil, job.Errorf(job.ErrInvalid, "target %q needs these settings in config.yaml: compartment, storage", d.target.Name)
	} else if d.bucket != nil {
		all, err = d.bucket.Children(ctx, compartmentsDir)
	}
	if own := d.settings.Compartment; own != "" && !slices.Contains(all, own) {
		all = append(all, own)
	}
	return all, err
}

// jobsIn yields the jobs and sweeps that have a run in a compartment, newest first.
func (d *cloudDriver) jobsIn(ctx context.Context, compartment string, filter job.Filter) iter.Seq2[lifecycle.Candidate, error] {
	onlyLive := len(filter.States) > 0 && !slices.ContainsFunc(filter.States, job.State.Final)
	return func(yield func(lifecycle.Candidate, error) bool) {
		seen := map[string]bool{}
		for r, err := range d.listRuns(ctx, datascience.ListJobRunsRequest{CompartmentId: &compartment, DisplayName: optional(filter.Name)}) {
			if err != nil {
				yield(lifecycle.Candidate{}, err)
				return
			}
			createdAt := deref(timeOf(r.TimeAccepted))
			if createdAt.Before(filter.Since) {
				return
			}
			id, _, isTrial := job.SplitTrialID(d.stintID(r))
			id = cmp.Or(id, *r.Id)
			ruledOut := onlyLive && r.ended() && !isTrial
			if seen[id] || ruledOut || r.LifecycleState == deleted || !strings.HasPrefix(id, filter.IDPrefix) {
				continue
			}
			seen[id] = true
			read := func(ctx context.Context) (*job.Status, error) { return d.statusOfRun(ctx, id, r) }
			if !yield(lifecycle.Candidate{CreatedAt: createdAt, Read: read}, nil) {
				return
			}
		}
	}
}

// statusOfRun returns the status of the job or sweep that a run belongs to.
// If that cannot be read from the bucket, the run is shown as OCI alone describes it.
func (d *cloudDriver) statusOfRun(ctx context.Context, id string, r run) (status *job.Status, err error) {
	j, ownErr := d.FindOwn(ctx, id)
	if ownErr == nil {
		if !j.IsSweep() {
			j.Record.seen = &r
		}
		status, ownErr = d.StatusOf(ctx, j)
	}
	if ownErr == nil || concernsAllJobs(ctx, ownErr) {
		return status, ownErr
	}
	status, err = d.StatusOf(ctx, foreignJob(*r.Id, r))
	if err == nil && !errors.Is(ownErr, job.ErrNotFound) {
		status.Warnings = append(status.Warnings, ownErr.Error())
	}
	return status, err
}

// concernsAllJobs reports whether an error is about the connection or the caller's rights, and not about one job.
func concernsAllJobs(ctx context.Context, err error) bool {
	return err != nil && (ctx.Err() != nil || errors.Is(err, job.ErrUnavailable) || errors.Is(err, job.ErrForbidden) || errors.Is(err, job.ErrInvalid))
}
