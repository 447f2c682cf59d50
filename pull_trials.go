package stint

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// trialFolder returns where a trial's files are among its sweep's.
func (j *Job) trialFolder() string {
	_, number, _ := job.SplitTrialID(j.ID())
	return "trial-" + strconv.Itoa(number)
}

// splitTrial returns the ID of the job or trial that a path among j's files belongs to, and the path within that.
// The ID is empty if the path is in no trial's folder.
func (j *Job) splitTrial(name string) (id, rest string) {
	if j.seen.Sweep == nil {
		return j.ID(), name
	}
	folder, rest, _ := strings.Cut(name, "/")
	number, isTrialFolder := strings.CutPrefix(folder, "trial-")
	id = j.ID() + "." + number
	if _, _, isTrial := job.SplitTrialID(id); !isTrial || !isTrialFolder {
		return "", name
	}
	return id, rest
}

// startedTrials keeps the trials that have started, and have reached the attempt if one is given.
func startedTrials(trials []*Job, attempt int) []*Job {
	return slices.DeleteFunc(trials, func(trial *Job) bool { return latestAttempt(&trial.seen) < max(attempt, 1) })
}

// pullTrials pulls the trials of an ephemeral sweep one by one, each into its own folder.
// A trial that has ended gives up its nodes once it is pulled, and the rest of the sweep may be waiting for them.
func (j *Job) pullTrials(ctx context.Context, dir string, options PullOptions) (Pulled, error) {
	var trials []*Job
	err := j.keepTrying(ctx, func() (err error) {
		trials, err = j.Trials(ctx)
		return err
	})
	if err != nil {
		return Pulled{}, err
	}
	var total Pulled
	var errs []error
	limit := options.MaxBytes
	for _, trial := range startedTrials(trials, options.Attempt) {
		if trial.seen.State.Final() && !trial.seen.Unpulled {
			continue
		}
		if limit > 0 {
			options.MaxBytes = max(limit-total.Bytes, 1)
		}
		pulled, err := trial.Pull(ctx, filepath.Join(dir, trial.trialFolder()), options)
		total.add(trial.trialFolder(), pulled)
		if ctx.Err() != nil {
			return total, err
		}
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil || total.Files > 0 {
		return total, err
	}
	// Nothing was pulled. If that is because the trials' files are gone, listing them gives the error.
	options.All = false
	_, err = j.Files(ctx, options)
	return total, err
}

// add counts in what was pulled into a subfolder.
func (p *Pulled) add(folder string, more Pulled) {
	p.Files += more.Files
	p.Bytes += more.Bytes
	p.TooLarge = p.TooLarge || more.TooLarge
	for _, name := range more.Conflicts {
		p.Conflicts = append(p.Conflicts, path.Join(folder, name))
	}
	for _, name := range more.Gone {
		p.Gone = append(p.Gone, path.Join(folder, name))
	}
	for _, work := range more.Left {
		p.Left = addWork(p.Left, work)
	}
}

func (j *Job) sweepFiles(ctx context.Context, options PullOptions) ([]job.File, error) {
	trials, err := j.Trials(ctx)
	if err != nil {
		return nil, err
	}
	trials = startedTrials(trials, options.Attempt)
	var gone atomic.Pointer[error]
	lists, err := parallel.MapWith(ctx, j.parallelLists(ctx), trials, func(ctx context.Context, trial *Job) ([]job.File, error) {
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
