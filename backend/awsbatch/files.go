package awsbatch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage/s3"
	"github.com/stintml/stint/job"
)

// checkpointURI returns where SageMaker keeps the checkpoint folder of a job or trial.
func checkpointURI(store *s3.Store, spec *job.Spec, id string) string {
	if optionsOf(spec).Checkpoints == "" {
		return store.URI(jobdir.Checkpoints(id)) + "/"
	}
	if _, _, isTrial := job.SplitTrialID(id); isTrial {
		return strings.TrimRight(spec.AWS.Checkpoints, "/") + "/" + id + "/"
	}
	return spec.AWS.Checkpoints
}

// optionsOf returns a spec's aws section, which may be empty.
func optionsOf(spec *job.Spec) *job.AWS { return cmp.Or(spec.AWS, &job.AWS{}) }

// modelURI returns where SageMaker makes a folder for each training job's artifacts.
func modelURI(store *s3.Store, spec *job.Spec, id string) string {
	return cmp.Or(optionsOf(spec).ModelOutput, store.URI(path.Join(jobdir.Job(id), "sagemaker")))
}

// ListFiles lists the files that the agents saved and those that SageMaker saved.
func (d *batchDriver) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	j, err := d.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	a := d.connection
	if set.Checkpoints {
		return a.filesAt(ctx, checkpointURI(a.store, &j.Record.Spec, id))
	}
	files, err := jobdir.Reader{Store: a.store}.ListFiles(ctx, id, set)
	if err != nil || set.Attempt > 0 {
		return files, err
	}
	found, err := a.serviceJobOf(ctx, j, id)
	if err != nil {
		return nil, err
	}
	artifacts, err := a.artifacts(ctx, j.Record, id, found)
	for _, file := range artifacts {
		if slices.ContainsFunc(files, func(f job.File) bool { return f.Path == file.Path }) {
			file.Path = path.Join(".sagemaker", file.Path)
		}
		files = append(files, file)
	}
	return files, err
}

// artifacts lists what SageMaker made of /opt/ml/model and /opt/ml/output/data.
func (a *account) artifacts(ctx context.Context, r *record, id string, j *serviceJob) ([]job.File, error) {
	if len(j.Runs) == 0 {
		return nil, nil
	}
	return a.filesAt(ctx, strings.TrimRight(modelURI(a.store, &r.Spec, id), "/")+"/"+j.Runs[len(j.Runs)-1].Name+"/output")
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
	return s3.New(uri, s3.Options{Endpoint: a.endpoint, Config: &a.config})
}

func (d *batchDriver) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	a, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(file.Key, "s3://") {
		return d.Jobs.OpenFile(ctx, id, file, offset)
	}
	bucket, name, _ := strings.Cut(strings.TrimPrefix(file.Key, "s3://"), "/")
	store, err := a.storeAt("s3://" + bucket)
	if err != nil {
		return nil, err
	}
	shared, _ := a.buckets.LoadOrStore(bucket, store)
	content, err := shared.(*s3.Store).Open(ctx, name, offset)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, job.Errorf(job.ErrNotFound, "job %s no longer has %q: %w", id, file.Path, err)
	}
	return content, err
}

// OpenCopy is OpenFile, since not all of a job's files are in the target's storage.
func (d *batchDriver) OpenCopy(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	return d.OpenFile(ctx, id, file, offset)
}

// PulledParts counts checkpoints in the user's own place as pulled, since removing the job leaves them alone.
func (d *batchDriver) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	j, err := d.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	parts, err := jobdir.Reader{Store: j.Store}.PulledParts(ctx, id)
	if optionsOf(&j.Record.Spec).Checkpoints != "" {
		parts = append(parts, job.PartCheckpoints)
	}
	return parts, err
}

// copyCheckpoints fills the checkpoint folder of a new job, or of each of its trials, from the job that it resumes.
func (d *batchDriver) copyCheckpoints(ctx context.Context, spec *job.Spec) error {
	a := d.connection
	files, err := d.ListFiles(ctx, spec.Resume, driver.FileSet{Checkpoints: true})
	if err != nil {
		return err
	}
	for _, id := range lifecycle.RunIDs(spec) {
		dest, err := a.storeAt(checkpointURI(a.store, spec, id))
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

// clearOutputs removes the places outside the target's storage that a job writes to.
func clearOutputs(spec *job.Spec) {
	options := optionsOf(spec)
	options.Checkpoints = ""
	options.ModelOutput = ""
}
