package stint

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// PullOptions configures [Job.Pull] and [Job.Files].
type PullOptions struct {
	// Only selects the files that match one of these globs or lie in a folder that does.
	Only []string
	// Checkpoints selects the checkpoint folder in place of the results.
	Checkpoints bool
	// Attempt selects the results as that attempt left them, where the target still has them.
	Attempt int
	// All has [Job.Pull] fetch the results and then the checkpoints, into the subfolder checkpoints.
	All bool
	// Force replaces local files that differ.
	Force bool
	// MaxBytes, when set, fetches nothing if the files add up to more, and sets [Pulled.TooLarge].
	MaxBytes int64
}

// Pulled is what [Job.Pull] did.
type Pulled struct {
	// Files and Bytes count what was selected, whether it was fetched or there already.
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Conflicts are the local files that differ and were left as they are.
	Conflicts []string `json:"conflicts,omitempty"`
	TooLarge  bool     `json:"tooLarge,omitempty"`
	// Gone are the results of the chosen attempt that the job has since changed or deleted.
	Gone []string `json:"gone,omitempty"`
	// Left is what an ended job still holds that was never pulled, after a pull of all its results or checkpoints.
	Left []job.Work `json:"left,omitempty"`
}

func (o PullOptions) check() error {
	for _, glob := range o.Only {
		if !doublestar.ValidatePattern(glob) {
			return job.Errorf(job.ErrInvalid, "%q is not a glob", glob)
		}
	}
	switch {
	case o.Attempt < 0:
		return job.Errorf(job.ErrInvalid, "attempts are numbered from 1")
	case o.Attempt > 0 && o.Checkpoints, o.Attempt > 0 && o.All:
		return job.Errorf(job.ErrInvalid, "all attempts share one checkpoint folder, so --attempt goes only with the results")
	case o.All && o.Checkpoints:
		return job.Errorf(job.ErrInvalid, "--all includes the checkpoints, so leave out --checkpoint")
	}
	return nil
}

// Files lists the job's results, also while it runs. A sweep's are under trial-N/.
func (j *Job) Files(ctx context.Context, options PullOptions) ([]job.File, error) {
	if options.All {
		return nil, job.Errorf(job.ErrInvalid, "the results and the checkpoints are listed one at a time")
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	if j.seen.Sweep != nil {
		return j.sweepFiles(ctx, options)
	}
	files, err := j.listFiles(ctx, driver.FileSet{Checkpoints: options.Checkpoints, Attempt: options.Attempt})
	return slices.DeleteFunc(files, func(f job.File) bool { return !selected(f.Path, options.Only) }), err
}

func (j *Job) listFiles(ctx context.Context, set driver.FileSet) ([]job.File, error) {
	keeper, ok := j.driver.(driver.FileKeeper)
	switch {
	case ok:
		return keeper.ListFiles(ctx, j.ID(), set)
	case set.Checkpoints:
		return nil, unsupported("return checkpoints")
	case set.Attempt > 0:
		return nil, unsupported("return the results of one attempt")
	}
	return nil, unsupported("return results")
}

func selected(name string, globs []string) bool {
	return len(globs) == 0 || slices.ContainsFunc(globs, func(glob string) bool { return jobdir.Match(glob, name) })
}

func (j *Job) sweepFiles(ctx context.Context, options PullOptions) ([]job.File, error) {
	trials, err := j.Trials(ctx)
	if err != nil {
		return nil, err
	}
	trials = startedTrials(trials, options.Attempt)
	var gone atomic.Pointer[error]
	lists, err := parallel.Map(ctx, trials, func(ctx context.Context, trial *Job) ([]job.File, error) {
		files, err := trial.Files(ctx, options)
		for i := range files {
			files[i].Path = trial.trialFolder() + "/" + files[i].Path
		}
		if j.seen.Ephemeral && errors.Is(err, job.ErrNotFound) {
			gone.CompareAndSwap(nil, &err)
			return files, nil // the other trials may still have theirs
		}
		return files, err
	})
	files := slices.Concat(lists...)
	if err == nil && len(files) == 0 && gone.Load() != nil {
		return nil, *gone.Load()
	}
	return files, err
}

// Open reads one of [Job.Files], from offset.
func (j *Job) Open(ctx context.Context, file job.File, offset int64) (io.ReadCloser, error) {
	id, name := j.splitTrial(file.Path)
	if id == "" {
		return nil, job.Errorf(job.ErrNotFound, "%s has no file %s", j.ID(), file.Path)
	}
	file.Path = name
	keeper, ok := j.driver.(driver.FileKeeper)
	if !ok {
		return nil, unsupported("return files")
	}
	return keeper.OpenFile(ctx, id, file, offset)
}

// Pull fetches the job's results into dir, which it creates if there are any.
// It tries again if the connection is cut, and goes on from where an earlier pull stopped.
// Files that differ from local ones give [job.ErrExists] once the rest have been fetched.
func (j *Job) Pull(ctx context.Context, dir string, options PullOptions) (Pulled, error) {
	if err := options.check(); err != nil {
		return Pulled{}, err
	}
	if j.seen.Sweep != nil && j.seen.Ephemeral {
		return j.pullTrials(ctx, dir, options)
	}
	if !options.All {
		pulled, _, err := j.pull(ctx, dir, options)
		return pulled, err
	}
	options.All = false
	pulled, results, err := j.pull(ctx, dir, options)
	failed := err != nil && len(pulled.Conflicts) == 0
	if failed || pulled.TooLarge {
		return pulled, err
	}
	if options.MaxBytes > 0 {
		options.MaxBytes = max(options.MaxBytes-pulled.Bytes, 1)
	}
	options.Checkpoints = true
	folder := CheckpointsFolder(results)
	more, _, moreErr := j.pull(ctx, filepath.Join(dir, folder), options)
	if more.Files == 0 && ignoreNoFiles(moreErr) == nil {
		return pulled, err // the target keeps no checkpoints
	}
	pulled.Left = nil // the second pull knows what is left now
	pulled.add(folder, more)
	return pulled, errors.Join(err, moreErr)
}

// CheckpointsFolder names the subfolder for a job's checkpoints beside these results: "checkpoints",
// or ".checkpoints" if the job has made a folder of that name itself.
func CheckpointsFolder(results []job.File) string {
	const usual = "checkpoints"
	if slices.ContainsFunc(results, func(f job.File) bool { return within(f.Path, usual) }) {
		return "." + usual
	}
	return usual
}

// pull fetches either the results or the checkpoints, and also returns their list.
func (j *Job) pull(ctx context.Context, dir string, options PullOptions) (pulled Pulled, files []job.File, err error) {
	var status *job.Status
	err = j.keepTrying(ctx, func() (err error) {
		// The status is read first, because only a list made after the end holds all of the results.
		if status, err = j.driver.Get(ctx, j.ID()); err != nil {
			return err
		}
		if status.Sweep == nil && options.Attempt > latestAttempt(status) {
			return noSuchAttempt(status, options.Attempt)
		}
		files, err = j.Files(ctx, options)
		return err
	})
	if err != nil {
		return pulled, nil, err
	}
	for _, file := range files {
		if file.Gone {
			pulled.Gone = append(pulled.Gone, file.Path)
		} else {
			pulled.Files++
			pulled.Bytes += file.Size
		}
	}
	files = slices.DeleteFunc(files, func(f job.File) bool { return f.Gone })
	pulled.TooLarge = options.MaxBytes > 0 && pulled.Bytes > options.MaxBytes
	if pulled.TooLarge {
		return pulled, files, nil
	}
	if err := j.fetch(ctx, dir, status, files, options, &pulled); err != nil {
		return pulled, files, err
	}
	if n := len(pulled.Conflicts); n > 0 {
		return pulled, files, job.Errorf(job.ErrExists, "kept %d file(s) in %s that differ from the job's (%s): use --force to replace them, or --to for another folder",
			n, dir, strings.Join(pulled.Conflicts[:min(n, 3)], ", "))
	}
	if !status.State.Final() || status.Unconfirmed != nil || len(options.Only) > 0 || options.Attempt > 0 {
		return pulled, files, nil
	}
	parts := []job.Part{job.PartResults, job.PartAttempts}
	if options.Checkpoints {
		parts = []job.Part{job.PartCheckpoints}
	}
	err = j.keepTrying(ctx, func() (err error) {
		pulled.Left, err = j.markPulled(ctx, status, parts, files)
		return err
	})
	return pulled, files, err
}
