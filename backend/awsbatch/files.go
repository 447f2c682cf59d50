package awsbatch

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// checkpointURI returns where SageMaker keeps the checkpoint folder of a job or trial.
func checkpointURI(store *s3.Store, spec *job.Spec, id string) string {
	if spec.AWS == nil || spec.AWS.Checkpoints == "" {
		return store.URI(jobdir.Checkpoints(id)) + "/"
	}
	if _, _, isTrial := job.SplitTrialID(id); isTrial {
		return strings.TrimRight(spec.AWS.Checkpoints, "/") + "/" + id + "/"
	}
	return spec.AWS.Checkpoints
}

// modelURI returns where SageMaker makes a folder for each training job's artifacts.
func modelURI(store *s3.Store, spec *job.Spec, id string) string {
	if spec.AWS == nil || spec.AWS.ModelOutput == "" {
		return store.URI(path.Join(jobdir.Job(id), "sagemaker"))
	}
	return spec.AWS.ModelOutput
}

func (d *batchDriver) Results(ctx context.Context, id string) ([]job.File, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	j, err := s.serviceJob(ctx)
	if err != nil {
		return nil, err
	}
	files, err := s.tree.Results(ctx, id)
	if err != nil {
		return nil, err
	}
	artifacts, err := s.artifacts(ctx, j)
	for _, file := range artifacts {
		if slices.ContainsFunc(files, func(f job.File) bool { return f.Path == file.Path }) {
			file.Path = path.Join(".sagemaker", file.Path)
		}
		files = append(files, file)
	}
	return files, err
}

// artifacts lists what SageMaker made of /opt/ml/model and /opt/ml/output/data.
func (s *subject) artifacts(ctx context.Context, j *serviceJob) ([]job.File, error) {
	if len(j.Runs) == 0 {
		return nil, nil
	}
	return s.filesAt(ctx, strings.TrimRight(modelURI(s.store, &s.Spec, s.id), "/")+"/"+j.Runs[len(j.Runs)-1].Name+"/output")
}

// hasUnpulledArtifacts looks only in the job's own folder, since removing the job touches no other.
func (s *subject) hasUnpulledArtifacts(ctx context.Context, j *serviceJob) (bool, error) {
	if s.Spec.AWS != nil && s.Spec.AWS.ModelOutput != "" {
		return false, nil
	}
	if files, err := s.artifacts(ctx, j); err != nil || len(files) == 0 {
		return false, err
	}
	pulled, err := s.tree.Pulled(ctx, s.id)
	return !pulled, err
}

func (d *batchDriver) Checkpoints(ctx context.Context, id string) ([]job.File, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.filesAt(ctx, checkpointURI(s.store, &s.Spec, id))
}

// filesAt lists a folder in any bucket. Each file's Key is its URI.
func (a *account) filesAt(ctx context.Context, uri string) ([]job.File, error) {
	store, err := a.storeAt(uri)
	if err != nil {
		return nil, err
	}
	entries, err := store.List(ctx, "")
	files := make([]job.File, len(entries))
	for i, e := range entries {
		files[i] = job.File{Path: e.Name, Size: e.Size, Mode: e.Mode, ModTime: e.ModTime, Key: store.URI(e.Name)}
	}
	return files, err
}

func (a *account) storeAt(uri string) (*s3.Store, error) {
	return s3.New(uri, s3.Options{Endpoint: a.endpoint, Region: a.config.Region, Credentials: a.config.Credentials})
}

func (d *batchDriver) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	a, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(file.Key, "s3://") {
		return a.tree.OpenFile(ctx, id, file, offset)
	}
	object, err := a.storeAt(file.Key)
	if err != nil {
		return nil, err
	}
	content, err := object.Open(ctx, ".", offset)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, job.Errorf(job.ErrNotFound, "job %s no longer has %q: %w", id, file.Path, err)
	}
	return content, err
}

func (d *batchDriver) AttemptResults(ctx context.Context, id string, attempt int) ([]job.File, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.tree.AttemptResults(ctx, id, attempt)
}

func (d *batchDriver) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	parts, err := s.tree.PulledParts(ctx, id)
	if s.Spec.AWS != nil && s.Spec.AWS.Checkpoints != "" {
		parts = append(parts, job.PartCheckpoints) // they lie in the user's own place, which removing the job leaves alone
	}
	return parts, err
}

func (d *batchDriver) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	s, err := d.find(ctx, id)
	if err != nil || s.foreign != nil {
		return err
	}
	defer s.endedTrials.Delete(s.batchName(id))
	return s.tree.MarkPulled(ctx, id, parts)
}

func (d *batchDriver) Telemetry(ctx context.Context, id string) ([]job.Telemetry, error) {
	s, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.tree.Telemetry(ctx, id)
}

// copyCheckpoints fills the checkpoint folder of a new job, or of each of its trials, from the job that it resumes.
func (d *batchDriver) copyCheckpoints(ctx context.Context, a *account, m *manifest) error {
	files, err := d.Checkpoints(ctx, m.Spec.Resume)
	if err != nil {
		return err
	}
	for _, id := range cloud.RunIDs(&m.Spec) {
		dest, err := a.storeAt(checkpointURI(a.store, &m.Spec, id))
		if err != nil {
			return err
		}
		err = parallel.Each(ctx, files, func(ctx context.Context, file job.File) error {
			if file.Key == dest.URI(file.Path) {
				return nil
			}
			return dest.Copy(ctx, file.Path, file.Key, file.Size)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
