package oci

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// compartmentsDir has an empty file for each compartment, other than a target's own, that a job ran in.
const compartmentsDir = "compartments"

// manifest leads from a stint ID to OCI's job and runs, since OCI cannot search by tag.
// Creating it is what claims the ID.
type manifest struct {
	Version int `json:"version"`
	// Token is random, and the stem of the requests' retry tokens.
	Token     string    `json:"token"`
	CreatedAt time.Time `json:"createdAt"`
	// Spec is as the user gave it, whereas the plan's names mounts in place of URIs.
	Spec job.Spec `json:"spec"`
	Code job.Code `json:"code,omitzero"`
	// Secrets holds only their names.
	Secrets []string `json:"secrets,omitempty"`
	GPUs    int      `json:"gpus,omitempty"`
	// NoAgent marks a run of a job that stint did not make.
	NoAgent     bool   `json:"noAgent,omitempty"`
	Compartment string `json:"compartment"`
	// Job and Runs are OCIDs, empty until the submit has got that far.
	Job  string   `json:"job,omitempty"`
	Runs []string `json:"runs,omitempty"`
}

func manifestFile(id string) string { return path.Join(jobdir.Job(id), "oci.json") }

func (m *manifest) encode() []byte {
	data, _ := json.Marshal(m) // plain data
	return data
}

func (d *cloudDriver) writeManifest(ctx context.Context, m *manifest) error {
	return d.bucket.Put(ctx, manifestFile(m.Spec.ID), bytes.NewReader(m.encode()))
}

// readManifest takes the ID of a job, a sweep or a trial.
func (d *cloudDriver) readManifest(ctx context.Context, id string) (*manifest, error) {
	notFound := job.Errorf(job.ErrNotFound, "no job %q on %s", id, d.target.Name)
	if d.bucket == nil || !job.ValidID(id) {
		return nil, notFound
	}
	parent, trial, isTrial := job.SplitTrialID(id)
	data, err := storage.ReadFile(ctx, d.bucket, manifestFile(parent))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notFound
	} else if err != nil {
		return nil, err
	}
	m, err := jobdir.Decode[manifest](d.bucket.URI(manifestFile(parent)), data)
	switch {
	case errors.Is(err, job.ErrUnsupported):
		return nil, err
	case err != nil || m.Spec.ID != parent:
		return nil, fmt.Errorf("%s is damaged, so job %s can be reached only by its run's OCID", d.bucket.URI(manifestFile(parent)), parent)
	case isTrial && trial >= cloud.Trials(&m.Spec):
		return nil, notFound
	}
	return m, nil
}
