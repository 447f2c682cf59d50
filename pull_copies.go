package stint

import (
	"context"
	"io"
	"sync"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// copier is a driver whose files may be far away. It lets a pull hide the round trips, leave out holes and check what arrives.
type copier interface {
	// OpenCopy is OpenFile with content that may be [storage.Checked].
	OpenCopy(ctx context.Context, id string, file job.File, offset int64) (io.ReadCloser, error)
	// ParallelCopies returns how many of a job's or a sweep's small files to ask for at once.
	ParallelCopies(ctx context.Context, id string, files []job.File) (int, error)
}

// openCopy is [Job.Open] for a pull.
func (j *Job) openCopy(ctx context.Context, file job.File, offset int64) (io.ReadCloser, error) {
	far, ok := j.driver.(copier)
	id, name := j.splitTrial(file.Path)
	if !ok || id == "" {
		return j.Open(ctx, file, offset)
	}
	file.Path = name
	return far.OpenCopy(ctx, id, file, offset)
}

func (j *Job) parallelCopies(ctx context.Context, files []job.File) (width int, err error) {
	far, ok := j.driver.(copier)
	if !ok || len(files) <= storage.ParallelOnDisk {
		return storage.ParallelOnDisk, nil
	}
	err = j.keepTrying(ctx, func() (err error) {
		width, err = far.ParallelCopies(ctx, j.ID(), files)
		return err
	})
	return width, err
}

// parallelLists returns how many of a sweep's trials to ask about at once.
func (j *Job) parallelLists(ctx context.Context) int {
	if far, ok := j.driver.(interface{ ParallelLists(context.Context) int }); ok {
		return far.ParallelLists(ctx)
	}
	return parallel.Limit
}

// pullProgress counts the bytes that a pull moves. Holes, and files that are there already, are taken off the total.
type pullProgress struct {
	report func(done, total int64)

	mu          sync.Mutex
	done, total int64
}

func (p *pullProgress) add(done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += done
	p.total += total
	// The task is not over until the files have their names.
	p.report(p.done, max(p.total, p.done+1))
}

func (p *pullProgress) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report(p.done, p.done)
}
