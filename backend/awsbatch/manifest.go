package awsbatch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/cloud"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/internal/naming"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

const (
	formatVersion = 1
	manifestsDir  = "batch"
	nameMarker    = "_stint_"

	// settleTime is how long Batch may not know of a job that it has accepted.
	settleTime = 10 * time.Second
	// submitTime is how long a submit may take before it is given up for dead.
	submitTime = 6 * time.Hour
)

// manifest describes a job or sweep. It never changes.
type manifest struct {
	Version   int       `json:"version"`
	CreatedAt time.Time `json:"createdAt"`
	// Nonce tells this job from an earlier one of the same ID, which Batch may still list.
	Nonce string   `json:"nonce"`
	Spec  job.Spec `json:"spec"`
	Code  job.Code `json:"code,omitzero"`
	// Native means that the user wrote the request, and no agent runs.
	Native bool `json:"native,omitempty"`
}

func manifestFile(id string) string { return path.Join(manifestsDir, id+".json") }

// trials returns the number of trials, or 0 if this is no sweep.
func (m *manifest) trials() int {
	if m.Spec.Sweep == nil {
		return 0
	}
	return m.Spec.Sweep.Len()
}

// ids returns those that each have a Batch job: the job's own, or its trials'.
func (m *manifest) ids() []string {
	if m.trials() == 0 {
		return []string{m.Spec.ID}
	}
	ids := make([]string, m.trials())
	for i := range ids {
		ids[i] = job.TrialID(m.Spec.ID, i)
	}
	return ids
}

// batchName returns the name in Batch of the job or of one of its trials. Those of trials start with the sweep's.
func (m *manifest) batchName(id string) string {
	name := naming.Slug(m.Spec.Name, 40) + nameMarker + m.Spec.ID + "_" + m.Nonce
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

// manifest returns that of a job, a sweep or a trial's sweep.
func (a *account) manifest(ctx context.Context, id string) (*manifest, error) {
	notFound := job.Errorf(job.ErrNotFound, "no job %q in %s", id, a.store.URI(""))
	if !job.ValidID(id) {
		return nil, notFound
	}
	parent, trial, isTrial := job.SplitTrialID(id)
	var m manifest
	switch err := a.readJSON(ctx, manifestFile(parent), &m); {
	case errors.Is(err, fs.ErrNotExist), err == nil && (m.Spec.ID != parent || isTrial && trial >= m.trials()):
		return nil, notFound
	case err != nil:
		return nil, err
	}
	return &m, nil
}

var errDamaged = errors.New("is damaged")

func (a *account) readJSON(ctx context.Context, name string, into any) error {
	data, err := storage.ReadFile(ctx, a.store, name)
	if err != nil {
		return err
	}
	var header struct{ Version int }
	if json.Unmarshal(data, &header) == nil && header.Version > formatVersion {
		return job.Errorf(job.ErrUnsupported, "%s has version %d and this stint reads up to %d: upgrade stint", a.store.URI(name), header.Version, formatVersion)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s %w: %w", a.store.URI(name), errDamaged, err)
	}
	return nil
}

// note is what Batch said of a job when it was submitted, or when it was seen to be over.
type note struct {
	Version int `json:"version"`
	serviceJob
}

func noteFile(id string) string { return path.Join(jobdir.Job(id), "batch.json") }

func (a *account) keepNote(ctx context.Context, id string, j *serviceJob) error {
	data, err := json.Marshal(note{formatVersion, *j})
	if err != nil {
		return err
	}
	return a.store.Put(ctx, noteFile(id), bytes.NewReader(data))
}

// observe returns the Batch job of a job or trial.
func (a *account) observe(ctx context.Context, m *manifest, id string) (*serviceJob, error) {
	var known note
	if err := a.readJSON(ctx, noteFile(id), &known); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errDamaged) {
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
