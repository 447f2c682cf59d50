package oci

import (
	"context"
	"path"
	"slices"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// compartmentsDir has an empty file for each compartment, other than a target's own, that a job ran in.
const compartmentsDir = "compartments"

// record maps a stint ID to OCI's job and runs, since OCI cannot search by tag.
type record struct {
	lifecycle.BaseRecord
	// Token is the random prefix of the requests' retry tokens.
	Token string `json:"token"`
	// Secrets holds the names of the job's secrets, and not their values.
	Secrets []string `json:"secrets,omitempty"`
	GPUs    int      `json:"gpus,omitempty"`
	// NoAgent marks a run of a job that stint did not make, or of an image's own entrypoint.
	NoAgent     bool   `json:"noAgent,omitempty"`
	Compartment string `json:"compartment"`
	// Job and Runs are OCIDs, empty until the submit has got that far.
	Job  string   `json:"job,omitempty"`
	Runs []string `json:"runs,omitempty"`

	// seen is the run of a job or trial, if it has just been read.
	seen *run
}

type cloudJob = lifecycle.Job[record]

func recordFile(id string) string { return path.Join(jobdir.Job(id), "oci.json") }

func (r record) Status(id string) job.Status {
	status := r.BaseRecord.Status(id)
	status.GPUs = r.GPUs
	if r.SweepSize() > 0 && id == r.Spec.ID {
		status.BackendID = r.Job
	}
	if isOCID(id, jobKind, runKind) {
		status.Spec = nil
		status.Code = nil
	}
	if isOCID(id, jobKind) {
		status.Kind = "definition"
	}
	return status
}

func (r record) MayHaveSecrets() bool { return len(r.Secrets) > 0 }

// findByOCID finds a run or a Data Science job, whoever made it.
func (d *cloudDriver) findByOCID(ctx context.Context, id string) (*cloudJob, error) {
	if isOCID(id, jobKind) {
		return d.findDefinition(ctx, id)
	}
	if !isOCID(id, runKind) {
		return nil, nil
	}
	r, err := d.getRun(ctx, id)
	if err != nil {
		return nil, err
	}
	if r.LifecycleState == deleted {
		return nil, job.Errorf(job.ErrNotFound, "run %s was deleted", id)
	}
	if own, err := d.FindOwn(ctx, d.stintID(r)); err == nil {
		return own, nil
	}
	return foreignJob(id, r), nil
}

// findDefinition shows a Data Science job as its newest run that has not ended, or else as its newest.
func (d *cloudDriver) findDefinition(ctx context.Context, id string) (*cloudJob, error) {
	definition, err := d.getJob(ctx, id)
	if err != nil {
		return nil, err
	}
	runs, err := d.runsOfJob(ctx, deref(definition.CompartmentId), id)
	if err != nil {
		return nil, err
	}
	shown := missingRun("the job has no runs")
	if len(runs) > 0 {
		shown = runs[max(slices.IndexFunc(runs, func(r run) bool { return !r.ended() }), 0)]
	}
	j := foreignJob(id, shown)
	j.Record.Spec.Name = deref(definition.DisplayName)
	j.Record.CreatedAt = deref(timeOf(definition.TimeCreated))
	j.Record.Compartment = deref(definition.CompartmentId)
	j.Record.Job = id
	return j, nil
}

func foreignJob(id string, seen run) *cloudJob {
	r := &record{NoAgent: true, seen: &seen}
	r.CreatedAt = deref(timeOf(seen.TimeAccepted))
	r.Spec = job.Spec{ID: id, Name: deref(seen.DisplayName), Labels: seen.FreeformTags}
	return &cloudJob{ID: id, Record: r, Foreign: true}
}
