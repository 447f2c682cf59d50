package awsbatch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"time"

	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

const (
	// settleTime is how long Batch may not know of a job that it has accepted.
	settleTime = 10 * time.Second
	// submitTime is how long a submit may take before it is given up for dead.
	submitTime = 6 * time.Hour
)

// note is what Batch said of a job when it was submitted, or when it was seen to be over.
type note struct {
	Version int `json:"version"`
	serviceJob
}

func noteFile(id string) string { return path.Join(jobdir.Job(id), "batch.json") }

func (a *account) keepNote(ctx context.Context, id string, j *serviceJob) error {
	data, err := json.Marshal(note{jobdir.Version, *j})
	if err != nil {
		return err
	}
	return a.store.Put(ctx, noteFile(id), bytes.NewReader(data))
}

// observe returns the Batch job of a job or trial.
func (a *account) observe(ctx context.Context, m *manifest, id string) (*serviceJob, error) {
	known, err := readJSON[note](ctx, a.store, noteFile(id))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errDamaged) {
		known = &note{}
	} else if err != nil {
		return nil, err
	}
	if known.over() {
		return &known.serviceJob, nil
	}
	j, err := a.ask(ctx, m, id, &known.serviceJob)
	if err != nil || !j.over() {
		return j, err
	}
	// Someone who may only read can do neither, and still sees the job.
	if m.trials() == 0 && !m.Native {
		err = cloud.Erase(ctx, a.store, id)
	}
	if err == nil && j.Status != statusForgotten && j.Status != statusAbandoned {
		err = a.keepNote(ctx, id, j)
	}
	if errors.Is(err, job.ErrForbidden) {
		err = nil
	}
	return j, err
}

func (a *account) ask(ctx context.Context, m *manifest, id string, known *serviceJob) (*serviceJob, error) {
	if known.ID != "" {
		if j, err := a.describe(ctx, known.ID); !errors.Is(err, job.ErrInvalid) {
			return j, err
		}
	}
	// Batch has no error that means "no such job", so the listing decides.
	listed, err := a.findByName(ctx, m.Spec.Queue, m.batchName(id))
	switch {
	case err != nil && !errors.Is(err, job.ErrInvalid):
		return nil, err
	case listed != nil:
		if j, err := a.describe(ctx, listed.ID); !errors.Is(err, job.ErrInvalid) {
			return j, err
		}
		return listed, nil
	case known.ID != "":
		if time.Since(known.CreatedAt) > settleTime {
			known.Status = statusForgotten
		}
		return known, nil
	}
	stop, err := jobdir.ReadStop(ctx, a.store, id, 0)
	if stop != nil || time.Since(m.CreatedAt) > submitTime {
		return &serviceJob{Status: statusAbandoned}, err
	}
	return &serviceJob{Status: statusSubmitting}, err
}
