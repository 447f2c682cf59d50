package stint

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/client/fetch"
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
	if more.Files == 0 && ignore.Errors(moreErr, job.ErrUnsupported, job.ErrNotFound) == nil {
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
		status, files, err = j.statusAndFiles(ctx, options)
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
	isLast := hasEnded(status) && len(options.Only) == 0 && options.Attempt == 0
	parts := []job.Part{job.PartResults, job.PartAttempts}
	if options.Checkpoints {
		parts = []job.Part{job.PartCheckpoints}
	}
	// What else the job holds is found out while the files are on their way.
	var nothingElse bool
	var looking sync.WaitGroup
	if isLast {
		looking.Go(func() {
			left, err := j.unpulled(ctx, status, otherParts(parts))
			nothingElse = err == nil && len(left) == 0
		})
	}
	err = j.fetch(ctx, dir, status, files, options, &pulled)
	looking.Wait()
	if err != nil {
		return pulled, files, err
	}
	if n := len(pulled.Conflicts); n > 0 {
		return pulled, files, job.Errorf(job.ErrExists, "kept %d file(s) in %s that differ from the job's (%s): use --force to replace them, or --to for another folder",
			n, dir, strings.Join(pulled.Conflicts[:min(n, 3)], ", "))
	}
	if !isLast {
		return pulled, files, nil
	}
	err = j.keepTrying(ctx, func() (err error) {
		pulled.Left, err = j.markPulled(ctx, status, parts, files, nothingElse)
		return err
	})
	return pulled, files, err
}

func hasEnded(status *job.Status) bool { return status.State.Final() && status.Unconfirmed == nil }

// statusAndFiles reads the status first, because only a list made after the end holds all of the results.
// For a job that has been seen to end, it reads both at once.
func (j *Job) statusAndFiles(ctx context.Context, options PullOptions) (status *job.Status, files []job.File, err error) {
	list := sync.OnceValues(func() ([]job.File, error) { return j.Files(ctx, options) })
	var listing sync.WaitGroup
	defer listing.Wait()
	if hasEnded(&j.seen) {
		listing.Go(func() { _, _ = list() })
	}
	if status, err = j.driver.Get(ctx, j.ID()); err != nil {
		return nil, nil, err
	}
	if status.Sweep == nil && options.Attempt > latestAttempt(status) {
		return nil, nil, noSuchAttempt(status, options.Attempt)
	}
	files, err = list()
	// Its ID may since have gone to another job, or the scheduler may have started it again.
	isAsSeen := status.CreatedAt.Equal(j.seen.CreatedAt) && status.Attempt == j.seen.Attempt
	if hasEnded(&j.seen) && !isAsSeen {
		files, err = j.Files(ctx, options)
	}
	return status, files, err
}

// fetch makes dir hold files, which [Job.Files] listed with these options after status was read.
// It is also called with no files, since the job may have deleted what an earlier pull brought.
// It sets pulled.Conflicts, and corrects the counts for the files that a running job changed meanwhile.
func (j *Job) fetch(ctx context.Context, dir string, status *job.Status, files []job.File, options PullOptions, pulled *Pulled) error {
	if len(files) > 0 {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	} else if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil
	}
	width, err := j.parallelCopies(ctx, files)
	if err != nil {
		return err
	}
	progress := &pullProgress{report: j.progress("pulling"), total: pulled.Bytes}
	defer progress.end()
	folder, err := fetch.Open(ctx, dir, fetch.Options{
		RecordsDir: filepath.Join(j.paths.StateDir, "pulled"),
		Force:      options.Force,
		Parallel:   width,
		OnBytes:    progress.add,
		OnWait:     func() { j.notifyf("waiting for another pull into %s to end", dir) },
		OnOutage:   j.outage(fetch.Patience).OnLasting,
	})
	if err != nil {
		return err
	}
	defer folder.Close()
	hasCopies := folder.HasCopies()
	if len(files) == 0 && !hasCopies {
		return nil
	}
	source := &pullSource{job: j, options: options, running: !hasEnded(status)}
	if source.running || hasCopies {
		if err := source.index(ctx, files); err != nil {
			return err
		}
	}
	results, err := folder.Fill(ctx, source, files)
	if err != nil {
		return err
	}
	return j.reportFetched(results, pulled)
}

// reportFetched counts the files, and says what became of each one that did not simply arrive.
func (j *Job) reportFetched(results []fetch.Result, pulled *Pulled) error {
	pulled.Files = 0
	pulled.Bytes = 0
	var denied []fetch.Result
	for _, result := range results {
		name := result.File.Path
		switch result.Outcome {
		case fetch.Vanished:
			continue
		case fetch.Changing:
			j.notifyf("left out %q: the job kept changing it while it was read, so pull again later", name)
			continue
		case fetch.Partial:
			j.notifyf("the job is still writing %q: the copy holds only what it had so far", name)
		case fetch.Unsafe:
			j.notifyf("left out %q: it leads outside the results", name)
			continue
		case fetch.LastCopy:
			j.notifyf("kept the earlier copy of %q: it may be the last of that version", name)
			pulled.Conflicts = append(pulled.Conflicts, name)
		case fetch.Differs:
			pulled.Conflicts = append(pulled.Conflicts, name)
		case fetch.Denied:
			denied = append(denied, result)
		}
		pulled.Files++
		pulled.Bytes += result.File.Size
	}
	if len(denied) == 0 {
		return nil
	}
	return job.Errorf(job.ErrForbidden, "fetched all but %d file(s), such as %s (%w): change the permissions, and pull again",
		len(denied), denied[0].File.Path, denied[0].Err)
}
