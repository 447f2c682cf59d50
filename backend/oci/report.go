package oci

import (
	"cmp"
	"context"
	"net/url"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

// reasonNeedsAttention is the reason of a run that OCI has stalled.
const reasonNeedsAttention job.Reason = "NeedsAttention"

// Observe implements [lifecycle.Scheduler].
func (d *cloudDriver) Observe(ctx context.Context, j *cloudJob, ids []string) ([]lifecycle.Report, error) {
	runs, err := d.runsOf(ctx, j.Record, ids)
	reports := make([]lifecycle.Report, len(runs))
	for i, r := range runs {
		reports[i] = d.report(j.Record, r)
	}
	return reports, err
}

// report translates what OCI says about a run.
func (d *cloudDriver) report(rec *record, r run) lifecycle.Report {
	report := lifecycle.Report{
		Scheduler: "OCI", BackendID: deref(r.Id), Message: deref(r.LifecycleDetails), NoAgent: rec.NoAgent, NotLaunched: r.LifecycleState == "",
		StartedAt: timeOf(r.TimeStarted), FinishedAt: timeOf(r.TimeFinished),
		// An agent that could not reach the bucket has left its files with a mount, which may still be sending them.
		Finishing: "OCI is releasing the nodes",
	}
	if r.Id != nil {
		report.Links = append(report.Links, d.link("console", "job-runs", *r.Id))
	}
	if rec.Job != "" {
		report.Links = append(report.Links, d.link("job", "jobs", rec.Job))
	}
	state := r.LifecycleState
	switch {
	case state == succeeded:
		report.State = job.Succeeded
		report.ExitCode = new(0)
		report.Message = ""
	case state == deleted:
		report.State = job.Unknown
		report.Message = cmp.Or(report.Message, "the run was deleted")
	case r.ended() && r.timedOut():
		report.State = job.Failed
		report.Reason = job.ReasonTimedOut
	case state == failed:
		report.State = job.Failed
		report.ExitCode = lifecycle.ExitCodeIn(report.Message)
	case state == canceled:
		report.State = job.Cancelled
		report.Reason = job.ReasonCancelled
	case state == accepted || report.StartedAt == nil:
		report.State = job.Queued
	default:
		report.State = job.Running
	}
	if state == needsAttention {
		report.Reason = reasonNeedsAttention
	}
	started := report.StartedAt != nil && report.State != job.Queued
	if started || report.State == job.Failed || report.State == job.Succeeded {
		report.Attempt = 1
	}
	return report
}

func (d *cloudDriver) link(name, collection, id string) job.Link {
	link := job.Link{Name: name, URL: "https://cloud.oracle.com/data-science/" + collection + "/" + url.PathEscape(id)}
	if api, err := d.connect(); err == nil {
		link.URL += "?region=" + url.QueryEscape(api.region)
	}
	return link
}

// Get gives a sweep a console link to its Data Science job. Each trial's links to its own run.
func (d *cloudDriver) Get(ctx context.Context, id string) (*job.Status, error) {
	status, err := d.Jobs.Get(ctx, id)
	if err == nil && status.Sweep != nil {
		status.Links = []job.Link{d.link("console", "jobs", status.BackendID)}
	}
	return status, err
}

func (d *cloudDriver) Explain(ctx context.Context, id string) ([]job.Cause, error) {
	s, err := d.Get(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case s.Reason == reasonNeedsAttention:
		return []job.Cause{{Reason: s.Reason, Message: cmp.Or(s.Message, "OCI has stalled the run"), Fix: "see the run's page with `stint open`", Permanent: true}}, nil
	case s.State == job.Queued && s.Attempt == 0:
		return []job.Cause{{Reason: job.ReasonQueued, Message: cmp.Or(s.Message, "OCI is preparing the nodes")}}, nil
	case s.State == job.Starting:
		return []job.Cause{{Reason: job.ReasonStarting, Message: cmp.Or(s.Message, "the nodes are fetching their image or conda pack, and the code")}}, nil
	}
	return nil, nil
}
