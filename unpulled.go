package stint

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Unpulled returns the work that the job holds and the user does not have: its results, those of
// earlier attempts, and its checkpoints, over all the trials of a sweep. All that a job has made
// so far counts until it has ended and been pulled. If there is none, deleting the job loses only its logs.
func (j *Job) Unpulled(ctx context.Context) ([]job.Work, error) {
	status, err := j.driver.Get(ctx, j.ID())
	if err != nil {
		return nil, err
	}
	return j.unpulled(ctx, status, job.Parts())
}

// unpulled is Unpulled for some of the parts.
func (j *Job) unpulled(ctx context.Context, status *job.Status, parts []job.Part) ([]job.Work, error) {
	keepsNone := status.Spec != nil && status.Spec.NoResults
	neverRan := status.Sweep == nil && latestAttempt(status) == 0
	if status.Foreign || keepsNone || neverRan {
		return nil, nil
	}
	parts, err := j.notYetPulled(ctx, status, parts)
	if err != nil || len(parts) == 0 {
		return nil, err
	}
	if status.Sweep != nil {
		return j.unpulledOfTrials(ctx, parts)
	}
	var results, checkpoints []job.File
	listing, ctx := errgroup.WithContext(ctx)
	if slices.Contains(parts, job.PartResults) || slices.Contains(parts, job.PartAttempts) {
		listing.Go(func() (err error) {
			results, err = j.heldFiles(ctx, driver.FileSet{})
			return err
		})
	}
	if slices.Contains(parts, job.PartCheckpoints) {
		listing.Go(func() (err error) {
			checkpoints, err = j.heldFiles(ctx, driver.FileSet{Checkpoints: true})
			return err
		})
	}
	if err := listing.Wait(); err != nil {
		return nil, err
	}
	var work []job.Work
	for _, file := range results {
		work = addWork(work, job.Work{Part: jobdir.PartOf(file), Files: 1, Bytes: file.Size})
	}
	for _, file := range checkpoints {
		work = addWork(work, job.Work{Part: job.PartCheckpoints, Files: 1, Bytes: file.Size})
	}
	return slices.DeleteFunc(work, func(w job.Work) bool { return !slices.Contains(parts, w.Part) }), nil
}

// notYetPulled leaves out the parts that were pulled after the job had ended.
func (j *Job) notYetPulled(ctx context.Context, status *job.Status, parts []job.Part) ([]job.Part, error) {
	if !status.State.Final() {
		return parts, nil
	}
	if keeper, ok := j.driver.(driver.FileKeeper); ok {
		pulled, err := keeper.PulledParts(ctx, j.ID())
		if !errors.Is(err, job.ErrUnsupported) {
			return slices.DeleteFunc(slices.Clone(parts), func(part job.Part) bool { return slices.Contains(pulled, part) }), err
		}
	}
	if status.Unpulled {
		return parts, nil
	}
	return nil, nil
}

// heldFiles lists a set of the job's files. A target that keeps no files, or has lost them, holds none.
func (j *Job) heldFiles(ctx context.Context, set driver.FileSet) ([]job.File, error) {
	files, err := j.listFiles(ctx, set)
	return files, ignore.Errors(err, job.ErrUnsupported, job.ErrNotFound)
}

func (j *Job) unpulledOfTrials(ctx context.Context, parts []job.Part) ([]job.Work, error) {
	trials, err := j.Trials(ctx)
	if err != nil {
		return nil, err
	}
	each, err := parallel.MapWith(ctx, j.parallelLists(ctx), trials, func(ctx context.Context, trial *Job) ([]job.Work, error) {
		return trial.unpulled(ctx, &trial.seen, parts)
	})
	var work []job.Work
	for _, w := range slices.Concat(each...) {
		work = addWork(work, w)
	}
	return work, err
}

// addWork keeps the parts in the order of [job.Parts].
func addWork(work []job.Work, more job.Work) []job.Work {
	i, found := slices.BinarySearchFunc(work, more.Part, func(w job.Work, part job.Part) int {
		return slices.Index(job.Parts(), w.Part) - slices.Index(job.Parts(), part)
	})
	if !found {
		return slices.Insert(work, i, more)
	}
	work[i].Files += more.Files
	work[i].Bytes += more.Bytes
	return work
}

func otherParts(parts []job.Part) []job.Part {
	return slices.DeleteFunc(job.Parts(), func(part job.Part) bool { return slices.Contains(parts, part) })
}

// markPulled records that the user has these parts of an ended job, which consist of files. It returns the work that is left.
// nothingElse means that the other parts are known to hold none.
func (j *Job) markPulled(ctx context.Context, status *job.Status, parts []job.Part, files []job.File, nothingElse bool) ([]job.Work, error) {
	keeper, ok := j.driver.(driver.FileKeeper)
	if !ok {
		return nil, nil
	}
	mark := func(ctx context.Context, parts []job.Part) error { return keeper.MarkPulled(ctx, j.ID(), parts) }
	// The last mark lets an ephemeral job go, so there it must follow the others.
	if nothingElse && len(files) > 0 && !status.Ephemeral {
		return nil, parallel.Each(ctx, [][]job.Part{parts, nil}, mark)
	}
	if len(files) > 0 {
		if err := mark(ctx, parts); err != nil {
			return nil, err
		}
	}
	if !nothingElse {
		// This follows the mark, so that of two pulls of different parts one sees that both are done.
		if left, err := j.unpulled(ctx, status, otherParts(parts)); err != nil || len(left) > 0 {
			return left, err
		}
	}
	if len(files) == 0 && !status.Unpulled {
		return nil, nil
	}
	return nil, mark(ctx, nil)
}
