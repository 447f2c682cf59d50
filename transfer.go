package stint

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/internal/fetch"
	"github.com/stintml/stint/job"
)

// fetch makes dir hold files, which [Job.Files] listed with these options after status was read.
// It is also called with no files, since the job may have deleted what an earlier pull brought.
// It sets pulled.Conflicts, and corrects the counts for the files that a running job changed meanwhile.
func (j *Job) fetch(ctx context.Context, dir string, status *job.Status, files []job.File, options PullOptions, pulled *Pulled) (err error) {
	if len(files) == 0 {
		return nil
	}
	folder := &fetch.Folder{Force: options.Force, Growing: !status.State.Final()}
	total := pulled.Bytes
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	if folder.Root, err = os.OpenRoot(dir); err != nil {
		return err
	}
	defer folder.Root.Close()
	var done atomic.Int64
	report := j.progress("pulling")
	defer report(total, total)
	folder.OnBytes = func(n int64) { report(done.Add(n), total) }

	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTransfers)
	for _, file := range files {
		group.Go(func() error {
			outcome, err := folder.Get(ctx, file, func(ctx context.Context, offset int64) (io.ReadCloser, error) {
				return j.Open(ctx, file, offset)
			})
			switch {
			case err != nil:
				return fmt.Errorf("pulling %s: %w", file.Path, err)
			case outcome == fetch.Unsafe:
				j.notifyf("left out %q: it leads outside the results", file.Path)
			case outcome == fetch.Differs:
				mu.Lock()
				defer mu.Unlock()
				pulled.Conflicts = append(pulled.Conflicts, file.Path)
			}
			return nil
		})
	}
	err = group.Wait()
	slices.Sort(pulled.Conflicts)
	return err
}
