package stint

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/driver"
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

// trialFolder is where a trial's files are among its sweep's.
func trialFolder(trial int) string { return "trial-" + strconv.Itoa(trial) }

func (o PullOptions) check() error {
	for _, glob := range o.Only {
		if !doublestar.ValidatePattern(glob) {
			return job.Errorf(job.ErrInvalid, "%q is not a glob", glob)
		}
	}
	switch {
	case o.Attempt < 0:
		return job.Errorf(job.ErrInvalid, "attempts are numbered from 1")
	case o.Attempt > 0 && (o.Checkpoints || o.All):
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
	lists := make([][]job.File, len(trials))
	gone := make([]error, len(trials))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTransfers)
	for i, trial := range trials {
		if latestAttempt(&trial.seen) < max(options.Attempt, 1) {
			continue
		}
		group.Go(func() (err error) {
			lists[i], err = trial.Files(ctx, options)
			for k := range lists[i] {
				lists[i][k].Path = trialFolder(i) + "/" + lists[i][k].Path
			}
			if j.seen.Ephemeral && errors.Is(err, job.ErrNotFound) {
				gone[i] = err
				err = nil // the other trials may still have theirs
			}
			return err
		})
	}
	err = group.Wait()
	files := slices.Concat(lists...)
	if err == nil && len(files) == 0 {
		err = cmp.Or(gone...)
	}
	return files, err
}

// Open reads one of [Job.Files], from offset.
func (j *Job) Open(ctx context.Context, file job.File, offset int64) (io.ReadCloser, error) {
	id := j.ID()
	if j.seen.Sweep != nil {
		folder, rest, _ := strings.Cut(file.Path, "/")
		trial, err := strconv.Atoi(strings.TrimPrefix(folder, "trial-"))
		if err != nil {
			return nil, job.Errorf(job.ErrNotFound, "%s has no file %s", id, file.Path)
		}
		id = job.TrialID(id, trial)
		file.Path = rest
	}
	keeper, ok := j.driver.(driver.FileKeeper)
	if !ok {
		return nil, unsupported("return files")
	}
	return keeper.OpenFile(ctx, id, file, offset)
}

const parallelTransfers = 8

// Pull fetches the job's results into dir, which it creates if there are any.
// It rides out a cut connection, and goes on from where an earlier pull stopped.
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
	if err != nil && len(pulled.Conflicts) == 0 || pulled.TooLarge {
		return pulled, err
	}
	if options.MaxBytes > 0 {
		options.MaxBytes = max(options.MaxBytes-pulled.Bytes, 1)
	}
	options.Checkpoints = true
	folder := CheckpointsFolder(results)
	more, _, moreErr := j.pull(ctx, filepath.Join(dir, folder), options)
	if _, lost := heldFiles(nil, moreErr); lost == nil && more.Files == 0 {
		return pulled, err // the target keeps no checkpoints
	}
	pulled.Files += more.Files
	pulled.Bytes += more.Bytes
	pulled.TooLarge = more.TooLarge
	pulled.Left = more.Left
	for _, name := range more.Conflicts {
		pulled.Conflicts = append(pulled.Conflicts, path.Join(folder, name))
	}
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
	err = j.persist(ctx, func() (err error) {
		// Asked first, so that only a list made after the end counts as all of the results.
		if status, err = j.driver.Get(ctx, j.ID()); err != nil {
			return err
		}
		if latest := latestAttempt(status); status.Sweep == nil && options.Attempt > latest {
			return job.Errorf(job.ErrNotFound, "%s has no attempt %d: it has had %d", j.ID(), options.Attempt, latest)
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
	err = j.persist(ctx, func() (err error) {
		pulled.Left, err = j.notePulled(ctx, status, parts, files)
		return err
	})
	return pulled, files, err
}
