package fetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// smallBytes limits the size of the small files that are on their way, since they arrive in memory.
const smallBytes = 16 << 20

// turns limits how many files are worked on at once. Those that wait for the source do not count.
type turns chan struct{}

func (t turns) take()    { t <- struct{}{} }
func (t turns) release() { <-t }

// pause gives up a turn until resume is called.
func (t turns) pause() (resume func()) {
	t.release()
	return t.take
}

// each calls do with the index of each file, for many at a time. Each call holds a turn.
func (f *Folder) each(ctx context.Context, files []job.File, do func(context.Context, int) (Result, error)) ([]Result, error) {
	results := make([]Result, len(files))
	memory := semaphore.NewWeighted(smallBytes)
	group, working := errgroup.WithContext(ctx)
	var taken atomic.Int64
	work := func(i int) error {
		if size := files[i].Size; size > 0 && size <= storage.SmallFile {
			if err := memory.Acquire(working, size); err != nil {
				return err
			}
			defer memory.Release(size)
		}
		f.turns.take()
		defer f.turns.release()
		if err := context.Cause(working); err != nil {
			return err
		}
		result, err := do(working, i)
		results[i], err = f.resultOf(files[i], result, err)
		return err
	}
	for range min(f.Parallel, len(files)) {
		group.Go(func() (err error) {
			for err == nil {
				i := int(taken.Add(1)) - 1
				if i >= len(files) {
					break
				}
				err = work(i)
			}
			return err
		})
	}
	return results, group.Wait()
}

// resultOf turns the failures that concern only one file into its outcome.
func (f *Folder) resultOf(file job.File, result Result, err error) (Result, error) {
	switch {
	case err == nil:
	case errors.Is(err, fs.ErrPermission):
		result = Result{Outcome: Denied, Err: err}
	case errors.Is(err, errGone) && f.source.Running():
		result = Result{Outcome: Vanished}
	case errors.Is(err, errMismatch) && f.source.Running():
		result = Result{Outcome: Changing}
	default:
		return Result{}, fmt.Errorf("pulling %s: %w", file.Path, err)
	}
	result.File = file
	return result, nil
}
