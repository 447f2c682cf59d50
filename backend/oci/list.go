package oci

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

func (d *cloudDriver) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	if filter.TrialsOf != "" {
		m, err := d.readManifest(ctx, filter.TrialsOf)
		if err != nil || m.Spec.Sweep == nil {
			return nil, err
		}
		runs, err := d.runsOf(ctx, m)
		if err != nil {
			return nil, err
		}
		return d.trials(ctx, m, runs)
	}
	compartments, err := d.compartments(ctx)
	if err != nil {
		return nil, err
	}
	var all []job.Status
	for _, compartment := range compartments {
		found, err := d.listIn(ctx, compartment, filter)
		// A colleague may have used a compartment that the caller cannot see.
		if err != nil && (compartment == d.settings.Compartment || !errors.Is(err, job.ErrNotFound)) {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// compartments returns the target's, and those that job files named.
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

// listIn reads runs in batches, and stops when it has enough.
func (d *cloudDriver) listIn(ctx context.Context, compartment string, filter job.Filter) (found []job.Status, err error) {
	var batch []run
	flush := func() error {
		statuses, err := parallel.Map(ctx, batch, d.listed)
		for _, s := range statuses {
			if s != nil && filter.Matches(s) {
				found = append(found, *s)
			}
		}
		batch = nil
		return err
	}
	seen := map[string]bool{}
	for r, err := range d.listRuns(ctx, datascience.ListJobRunsRequest{CompartmentId: &compartment, DisplayName: optional(filter.Name)}) {
		if err != nil {
			return nil, err
		} else if deref(timeOf(r.TimeAccepted)).Before(filter.Since) {
			break
		}
		id, _, _ := job.SplitTrialID(d.stintID(r))
		if id == "" {
			id = *r.Id
		}
		if seen[id] || r.LifecycleState == deleted || !strings.HasPrefix(id, filter.IDPrefix) || r.ended() && onlyActive(filter) && id == d.stintID(r) {
			continue
		}
		seen[id], batch = true, append(batch, r)
		if len(batch) < pageSize && len(batch)+len(found) != filter.Limit {
			continue
		}
		if err := flush(); err != nil || filter.Limit > 0 && len(found) >= filter.Limit {
			return found, err
		}
	}
	err = flush()
	return found, err
}

func onlyActive(filter job.Filter) bool {
	return len(filter.States) > 0 && !slices.ContainsFunc(filter.States, job.State.Final)
}

// listed shows a run whose job cannot be read from the bucket as the service alone does.
func (d *cloudDriver) listed(ctx context.Context, r run) (s *job.Status, err error) {
	id := d.stintID(r)
	m, err := d.readManifest(ctx, id)
	if err == nil && m.Spec.Sweep != nil {
		s, err = d.sweepStatus(ctx, m)
	} else if err == nil {
		s, err = d.status(ctx, m, id, r)
	}
	if err == nil || passing(ctx, err) {
		return s, err
	}
	s = d.outline(nil, *r.Id, r)
	if !errors.Is(err, job.ErrNotFound) {
		s.Warnings = append(s.Warnings, err.Error())
	}
	return s, nil
}
