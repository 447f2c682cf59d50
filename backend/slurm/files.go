package slurm

import (
	"context"
	"io"
	"iter"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// withReader answers a question about the files of a job, which must exist.
func withReader[T any](ctx context.Context, c *cluster, id string, do func(jobdir.Reader) (T, error)) (T, error) {
	return fetch(ctx, c, func(at *login) (none T, err error) {
		top, _, _ := job.SplitTrialID(id)
		exists := false
		if job.ValidID(id) {
			if exists, err = storage.Exists(ctx, at, slurmjob.File(top, slurmjob.EntryFile)); err != nil {
				return none, err
			}
		}
		if !exists {
			return none, c.notFound(id)
		}
		return do(jobdir.Reader{Store: at, AwaitEnd: jobdir.AwaitEndBy(c.Watch)})
	})
}

func (c *cluster) notFound(id string) error {
	return job.Errorf(job.ErrNotFound, "there is no job %q on %s", id, c.target.Name)
}

// ReadLog implements [driver.Driver]. After a cut the Client asks again from where it was.
func (c *cluster) ReadLog(ctx context.Context, id string, req driver.LogRequest) iter.Seq2[driver.LogChunk, error] {
	return func(yield func(driver.LogChunk, error) bool) {
		reader, err := withReader(ctx, c, id, func(r jobdir.Reader) (jobdir.Reader, error) { return r, nil })
		if err != nil {
			yield(driver.LogChunk{}, err)
			return
		}
		reader.ReadLog(ctx, id, req)(yield)
	}
}

// ListFiles implements [driver.Driver].
func (c *cluster) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	return withReader(ctx, c, id, func(r jobdir.Reader) ([]job.File, error) { return r.ListFiles(ctx, id, set) })
}

// OpenFile implements [driver.Driver].
func (c *cluster) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	return fetch(ctx, c, func(at *login) (io.ReadCloser, error) {
		return jobdir.Reader{Store: at}.OpenFile(ctx, id, file, offset)
	})
}

// Telemetry implements [driver.Driver].
func (c *cluster) Telemetry(ctx context.Context, id string) ([]job.Telemetry, error) {
	return withReader(ctx, c, id, func(r jobdir.Reader) ([]job.Telemetry, error) { return r.Telemetry(ctx, id) })
}

// PulledParts implements [driver.Driver].
func (c *cluster) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	return withReader(ctx, c, id, func(r jobdir.Reader) ([]job.Part, error) { return r.PulledParts(ctx, id) })
}

// MarkPulled implements [driver.Driver].
func (c *cluster) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	_, err := withReader(ctx, c, id, func(r jobdir.Reader) (struct{}, error) { return struct{}{}, r.MarkPulled(ctx, id, parts) })
	return err
}
