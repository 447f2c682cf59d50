package oci

import (
	"context"
	"slices"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/job"
)

func (d *cloudDriver) sweepOutline(m *manifest, runs []run) *job.Status {
	trials := make([]job.Status, len(runs))
	for i, r := range runs {
		trials[i] = *d.outline(m, job.TrialID(m.Spec.ID, i), r)
	}
	return d.summarize(m, trials)
}

func (d *cloudDriver) summarize(m *manifest, trials []job.Status) *job.Status {
	s := &job.Status{
		ID: m.Spec.ID, Name: m.Spec.Name, Kind: "job", Labels: m.Spec.Labels, CreatedAt: m.CreatedAt, BackendID: m.Job, GPUs: m.GPUs,
		Spec: &m.Spec, Code: &m.Code, Links: []job.Link{d.link("console", "jobs", m.Job)},
	}
	s.Summarize(trials)
	return s
}

// sweepStatus reads the trials' records only once it must, since that costs several requests for each.
func (d *cloudDriver) sweepStatus(ctx context.Context, m *manifest) (*job.Status, error) {
	runs, err := d.runsOf(ctx, m)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(runs, func(r run) bool { return !r.ended() && r.Id != nil }) {
		return d.sweepOutline(m, runs), nil
	}
	trials, err := d.trials(ctx, m, runs)
	if err != nil {
		return nil, err
	}
	s := d.summarize(m, trials)
	if s.State.Final() && len(m.Secrets) > 0 {
		d.erase(ctx, s)
	}
	return s, nil
}

// trials takes a run for each of a sweep's trials, in order.
func (d *cloudDriver) trials(ctx context.Context, m *manifest, runs []run) ([]job.Status, error) {
	return parallel.Map(ctx, cloud.RunIDs(&m.Spec), func(ctx context.Context, id string) (job.Status, error) {
		_, trial, _ := job.SplitTrialID(id)
		s, err := d.status(ctx, m, id, runs[trial])
		return deref(s), err
	})
}
