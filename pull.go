package stint

import (
	"context"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/job"
)

// PullOptions configures [Job.Pull] and [Job.Files].
type PullOptions struct {
	// Only selects the files that match one of these globs or lie in a folder that does.
	Only []string
	// Checkpoints selects the checkpoint folder in place of the results.
	Checkpoints bool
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
}

// trialFolder is where a trial's files are among its sweep's.
func trialFolder(trial int) string { return "trial-" + strconv.Itoa(trial) }

// Files lists the job's results, also while it runs. A sweep's are under trial-N/.
func (j *Job) Files(ctx context.Context, options PullOptions) ([]job.File, error) {
	for _, glob := range options.Only {
		if !doublestar.ValidatePattern(glob) {
			return nil, job.Errorf(job.ErrInvalid, "%q is not a glob", glob)
		}
	}
	if j.seen.Sweep != nil {
		return j.sweepFiles(ctx, options)
	}
	list := j.driver.Results
	if options.Checkpoints {
		list = j.driver.Checkpoints
	}
	files, err := list(ctx, j.ID())
	return slices.DeleteFunc(files, func(f job.File) bool { return !selected(f.Path, options.Only) }), err
}

func selected(name string, globs []string) bool {
	return len(globs) == 0 || slices.ContainsFunc(globs, func(glob string) bool {
		glob = path.Clean(glob)
		// As in an ignore file, a glob with no slash matches at any depth.
		if !strings.Contains(glob, "/") {
			glob = "**/" + glob
		}
		return doublestar.MatchUnvalidated(glob, name) || doublestar.MatchUnvalidated(glob+"/**", name)
	})
}

func (j *Job) sweepFiles(ctx context.Context, options PullOptions) ([]job.File, error) {
	trials, err := j.Trials(ctx)
	if err != nil {
		return nil, err
	}
	lists := make([][]job.File, len(trials))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTransfers)
	for i, trial := range trials {
		if latestAttempt(&trial.seen) == 0 {
			continue
		}
		group.Go(func() (err error) {
			lists[i], err = trial.Files(ctx, options)
			for k := range lists[i] {
				lists[i][k].Path = trialFolder(i) + "/" + lists[i][k].Path
			}
			return err
		})
	}
	err = group.Wait()
	return slices.Concat(lists...), err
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
		id, file.Path = job.TrialID(id, trial), rest
	}
	return j.driver.OpenFile(ctx, id, file, offset)
}

const parallelTransfers = 8

// Pull fetches the job's results into dir, which it creates if there are any.
// It rides out a cut connection, and goes on from where an earlier pull stopped.
// Files that differ from local ones give [job.ErrExists] once the rest have been fetched.
func (j *Job) Pull(ctx context.Context, dir string, options PullOptions) (Pulled, error) {
	var pulled Pulled
	var status *job.Status
	var files []job.File
	err := j.persist(ctx, func() (err error) {
		// Asked first, so that only a list made after the end counts as all of the results.
		if status, err = j.driver.Get(ctx, j.ID()); err == nil {
			files, err = j.Files(ctx, options)
		}
		return err
	})
	if err != nil {
		return pulled, err
	}
	pulled.Files = len(files)
	for _, file := range files {
		pulled.Bytes += file.Size
	}
	if pulled.TooLarge = options.MaxBytes > 0 && pulled.Bytes > options.MaxBytes; pulled.TooLarge {
		return pulled, nil
	}
	if err := j.fetch(ctx, dir, status, files, options, &pulled); err != nil {
		return pulled, err
	}
	if n := len(pulled.Conflicts); n > 0 {
		return pulled, job.Errorf(job.ErrExists, "kept %d file(s) in %s that differ from the job's (%s): use --force to replace them, or --to for another folder",
			n, dir, strings.Join(pulled.Conflicts[:min(n, 3)], ", "))
	}
	if status.State.Final() && len(options.Only) == 0 && !options.Checkpoints && (len(files) > 0 || status.Unpulled) {
		return pulled, j.persist(ctx, func() error { return j.driver.MarkPulled(ctx, j.ID()) })
	}
	return pulled, nil
}
