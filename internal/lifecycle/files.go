package lifecycle

import (
	"context"
	"io"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// tree returns the reader of a job's files.
func (js *Jobs[R]) tree(ctx context.Context, id string) (jobdir.Reader, error) {
	j, err := js.findAgain(ctx, id)
	if err != nil {
		return jobdir.Reader{}, err
	}
	if j.Foreign {
		return jobdir.Reader{}, job.Errorf(job.ErrUnsupported, "stint did not start %s, so it has no files or measurements of it", id)
	}
	return jobdir.Reader{Store: j.Store}, nil
}

// ListFiles implements [driver.FileKeeper].
func (js *Jobs[R]) ListFiles(ctx context.Context, id string, set driver.FileSet) ([]job.File, error) {
	tree, err := js.tree(ctx, id)
	if err != nil {
		return nil, err
	}
	return tree.ListFiles(ctx, id, set)
}

// OpenFile implements [driver.FileKeeper]. It does not look for the job, since a pull opens many files.
func (js *Jobs[R]) OpenFile(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	store, err := js.OpenStore(ctx)
	if err != nil {
		return nil, err
	}
	return jobdir.Reader{Store: store}.OpenFile(ctx, id, file, offset)
}

// OpenCopy is OpenFile for a pull, which reads all of the file and checks it.
func (js *Jobs[R]) OpenCopy(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error) {
	store, err := js.OpenStore(ctx)
	if err != nil {
		return nil, err
	}
	return jobdir.Reader{Store: storage.ForCopy(store, file.Size)}.OpenFile(ctx, id, file, offset)
}

// ParallelCopies returns how many small files a pull should ask for at once.
func (js *Jobs[R]) ParallelCopies(ctx context.Context, _ string, _ []job.File) (int, error) {
	store, err := js.OpenStore(ctx)
	return storage.Parallel(store), err
}

// ParallelLists returns how many trials' files may be listed at once. Only a pipe takes many, since a cloud's list may also ask its scheduler.
func (js *Jobs[R]) ParallelLists(ctx context.Context) int {
	const inPipe = 256
	if store, err := js.OpenStore(ctx); err == nil && storage.Parallel(store) == storage.ParallelInPipe {
		return inPipe
	}
	return parallel.Limit
}

// MarkPulled implements [driver.FileKeeper].
func (js *Jobs[R]) MarkPulled(ctx context.Context, id string, parts []job.Part) error {
	j, err := js.Find(ctx, id)
	if err != nil || j.Foreign {
		return err
	}
	defer js.endedTrials.Delete(id)
	tree := jobdir.Reader{Store: j.Store}
	if len(parts) == 0 {
		return tree.MarkPulled(ctx, id, nil)
	}
	return parallel.Each(ctx, parts, func(ctx context.Context, part job.Part) error { return tree.MarkPulled(ctx, id, []job.Part{part}) })
}

// PulledParts implements [driver.FileKeeper].
func (js *Jobs[R]) PulledParts(ctx context.Context, id string) ([]job.Part, error) {
	tree, err := js.tree(ctx, id)
	if err != nil {
		return nil, err
	}
	return tree.PulledParts(ctx, id)
}

// Environment implements [driver.EnvironmentReader]. It does not look for the job, since the caller has just done so.
func (js *Jobs[R]) Environment(ctx context.Context, id string, attempt int, replica string) (*job.Environment, error) {
	store, err := js.OpenStore(ctx)
	if err != nil {
		return nil, err
	}
	return jobdir.Reader{Store: store}.Environment(ctx, id, attempt, replica)
}

// Telemetry implements [driver.Inspector].
func (js *Jobs[R]) Telemetry(ctx context.Context, id string) ([]job.Telemetry, error) {
	tree, err := js.tree(ctx, id)
	if err != nil {
		return nil, err
	}
	return tree.Telemetry(ctx, id)
}
