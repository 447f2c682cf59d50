package oci

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/datascience"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// orphanAge is when a submit that has made no run is taken to have died.
const orphanAge = 24 * time.Hour

func (d *cloudDriver) Delete(ctx context.Context, id string) error {
	if job.ValidID(id) {
		m, err := d.readManifest(ctx, id)
		if err != nil {
			return err
		}
		return d.remove(ctx, m)
	}
	runs, err := d.runsNamedBy(ctx, id)
	if err != nil {
		return err
	}
	if err := d.deleteRuns(ctx, runs); err != nil || !isOCID(id, jobKind) {
		return err
	}
	// The job's runs are gone, so what stint kept for them goes too.
	for _, r := range runs {
		if m, err := d.readManifest(ctx, d.stintID(r)); err == nil && m.Job == id {
			if err := d.removeFiles(ctx, m); err != nil {
				return err
			}
		}
	}
	return d.deleteJob(ctx, id)
}

// remove deletes a job's runs, the Data Science job if stint made it and no other
// run uses it, and last its files, so that a removal that fails can be repeated.
func (d *cloudDriver) remove(ctx context.Context, m *manifest) error {
	if m.Job == "" {
		if err := d.findJob(ctx, m); err != nil {
			return err
		}
	}
	if m.Job == "" {
		return d.removeFiles(ctx, m)
	}
	runs, err := d.runsOfJob(ctx, m.Compartment, m.Job)
	if unlessNotFound(err) != nil {
		return err
	}
	var own []run
	shared := m.NoAgent
	for _, r := range runs {
		if id, _, _ := job.SplitTrialID(d.stintID(r)); id == m.Spec.ID {
			own = append(own, r)
		} else if r.LifecycleState != deleted {
			shared = true
		}
	}
	for _, id := range m.Runs {
		if !slices.ContainsFunc(own, func(r run) bool { return *r.Id == id }) {
			// A list may trail a run that was just made.
			if r, err := d.getRun(ctx, id); err == nil {
				own = append(own, r)
			} else if unlessNotFound(err) != nil {
				return err
			}
		}
	}
	if err := d.deleteRuns(ctx, own); err != nil {
		return err
	}
	if !shared {
		if err := d.deleteJob(ctx, m.Job); err != nil {
			return err
		}
	}
	return d.removeFiles(ctx, m)
}

// findJob looks for a job that was created though its reply never came.
func (d *cloudDriver) findJob(ctx context.Context, m *manifest) error {
	api, err := d.connect()
	if err != nil {
		return err
	}
	request := datascience.ListJobsRequest{CompartmentId: &m.Compartment, DisplayName: &m.Spec.Name, Limit: new(pageSize)}
	for more := true; more; more = deref(request.Page) != "" {
		page, err := call(ctx, api, "ListJobs", api.science.ListJobs, request)
		if errors.Is(err, job.ErrNotFound) || errors.Is(err, job.ErrForbidden) {
			return nil // whoever may not list jobs here has not made one
		} else if err != nil {
			return err
		}
		for _, item := range page.Items {
			tags := item.FreeformTags
			if tags[idTag] == m.Spec.ID && tags[storageTag] == d.storageTagValue() && item.LifecycleState != datascience.JobLifecycleStateDeleted {
				m.Job = deref(item.Id)
				return nil
			}
		}
		request.Page = page.OpcNextPage
	}
	return nil
}

func (d *cloudDriver) deleteRuns(ctx context.Context, runs []run) error {
	api, err := d.connect()
	if err != nil {
		return err
	}
	if err := d.cancelRuns(ctx, runs); err != nil {
		return err
	}
	return parallel.Each(ctx, runs, func(ctx context.Context, r run) error {
		if r.LifecycleState == deleted {
			return nil
		}
		return whenSettled(ctx, func() error {
			_, err := call(ctx, api, "DeleteJobRun", api.science.DeleteJobRun, datascience.DeleteJobRunRequest{JobRunId: r.Id})
			return unlessNotFound(err)
		})
	})
}

func (d *cloudDriver) deleteJob(ctx context.Context, id string) error {
	api, err := d.connect()
	if err != nil {
		return err
	}
	return whenSettled(ctx, func() error {
		if _, err := d.getJob(ctx, id); err != nil {
			return unlessNotFound(err)
		}
		_, err := call(ctx, api, "DeleteJob", api.science.DeleteJob, datascience.DeleteJobRequest{JobId: &id, DeleteRelatedJobRuns: new(true)})
		return unlessNotFound(err)
	})
}

func (d *cloudDriver) removeFiles(ctx context.Context, m *manifest) error {
	// The bulk goes before the manifest, without which a removal that was cut short could not be repeated.
	for _, dir := range []string{jobdir.AttemptsDir, jobdir.WorkDir, jobdir.CheckpointsDir, jobdir.CheckpointCopiesDir} {
		if err := d.bucket.Remove(ctx, path.Join(jobdir.Job(m.Spec.ID), dir)); err != nil {
			return err
		}
	}
	return cloud.Remove(ctx, d.bucket, m.Spec.ID, cloud.Trials(&m.Spec))
}

// Collect removes submits that died, the secrets of ended jobs, and unused code.
func (d *cloudDriver) Collect(ctx context.Context) error {
	if d.bucket == nil {
		return nil
	}
	ids, err := d.bucket.Children(ctx, jobdir.JobsDir)
	if err != nil {
		return err
	}
	secrets, err := d.bucket.Children(ctx, cloud.SecretsDir)
	if err != nil {
		return err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return strings.Contains(id, ".") })
	err = parallel.Each(ctx, ids, func(ctx context.Context, id string) error {
		if err := d.collectJob(ctx, id, slices.Contains(secrets, id)); passing(ctx, err) {
			return err
		}
		return nil
	})
	if err != nil {
		return err
	}
	return cloud.Collect(ctx, d.bucket)
}

func (d *cloudDriver) collectJob(ctx context.Context, id string, hasSecrets bool) error {
	m, err := d.readManifest(ctx, id)
	if err != nil {
		return err
	}
	if len(m.Runs) == 0 && time.Since(m.CreatedAt) > orphanAge {
		runs, err := d.runsOf(ctx, m)
		if err != nil {
			return err
		} else if runs[0].Id == nil {
			return d.remove(ctx, m)
		}
	}
	if hasSecrets {
		_, err = d.Get(ctx, id) // which erases them if the job has ended
	}
	return err
}
