package awsbatch

import (
	"cmp"
	"context"
	"errors"
	"path"
	"strconv"
	"strings"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/job"
)

const (
	recordsDir = "batch"
	nameMarker = "_stint_"
)

// record describes a job or sweep. It never changes.
type record struct {
	lifecycle.BaseRecord
	// Nonce tells this job from an earlier one of the same ID, which Batch may still list.
	Nonce string `json:"nonce"`
	// Native means that the user wrote the request, and no agent runs.
	Native bool `json:"native,omitempty"`

	// foreign is what Batch has just said about a job that stint did not submit.
	foreign *serviceJob
}

type batchJob = lifecycle.Job[record]

func recordFile(id string) string { return path.Join(recordsDir, id+".json") }

func (r record) Status(id string) job.Status {
	status := r.BaseRecord.Status(id)
	status.Queue = lastElement(status.Queue)
	status.QuotaShare = optionsOf(&r.Spec).QuotaShare
	status.Share = cmp.Or(status.Share, status.QuotaShare)
	if r.Native {
		status.Spec = nil
		status.Code = nil
		status.GPUs = 0
	}
	return status
}

func (r record) MayHaveSecrets() bool { return !r.Native }

// batchName returns the name in Batch of the job or of one of its trials. A trial's name starts with its sweep's.
func (r record) batchName(id string) string {
	name := naming.Slug(r.Spec.Name, 40) + nameMarker + r.Spec.ID + "_" + r.Nonce
	if _, trial, ok := job.SplitTrialID(id); ok {
		name += "_" + strconv.Itoa(trial)
	}
	return name
}

// idInName returns the ID of the job or sweep that a Batch job belongs to, or "".
func idInName(name string) string {
	_, rest, _ := strings.Cut(name, nameMarker)
	id, _, _ := strings.Cut(rest, "_")
	return id
}

// findByBatchID finds a job by Batch's ID, even one that stint did not submit.
func (d *batchDriver) findByBatchID(ctx context.Context, id string) (*batchJob, error) {
	if !batchIDPattern(id) {
		return nil, nil
	}
	a, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	found, err := a.describe(ctx, id)
	if errors.Is(err, job.ErrInvalid) {
		return nil, job.Errorf(job.ErrNotFound, "%w", err)
	} else if err != nil {
		return nil, err
	}
	return a.foreignJob(found), nil
}

func (a *account) foreignJob(found *serviceJob) *batchJob {
	r := &record{Native: true, foreign: found}
	r.CreatedAt = found.CreatedAt
	r.Spec = job.Spec{ID: found.ID, Name: found.Name, Labels: found.Tags, Queue: found.Queue, Share: found.Share, AWS: &job.AWS{QuotaShare: found.QuotaShare}}
	describeTraining(&r.Spec, found.training())
	return &batchJob{ID: found.ID, Record: r, Store: a.store, Foreign: true}
}
