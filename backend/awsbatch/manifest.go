package awsbatch

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/naming"
	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

const (
	manifestsDir = "batch"
	nameMarker   = "_stint_"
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

func (m *manifest) trials() int { return cloud.Trials(&m.Spec) }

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
	m, err := readJSON[manifest](ctx, a.store, manifestFile(parent))
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && (m.Spec.ID != parent || isTrial && trial >= m.trials()):
		return nil, notFound
	case err != nil:
		return nil, err
	}
	return m, nil
}

// errDamaged is the kind of error that a file gives if it is not what stint wrote.
var errDamaged = errors.New("damaged")

func readJSON[T any](ctx context.Context, store *s3.Store, name string) (*T, error) {
	data, err := storage.ReadFile(ctx, store, name)
	if err != nil {
		return nil, err
	}
	value, err := jobdir.Decode[T](store.URI(name), data)
	if err != nil && !errors.Is(err, job.ErrUnsupported) {
		err = job.Errorf(errDamaged, "%w", err)
	}
	return value, err
}
