package stint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/ignore"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// PruneOptions configures [Client.Prune].
type PruneOptions struct {
	// OlderThan selects the jobs that ended at least this long ago.
	OlderThan time.Duration
	// Force also deletes jobs that hold work that was never pulled. See [Job.Unpulled].
	Force bool
	// Foreign also deletes jobs that stint did not submit.
	Foreign bool
	// DryRun only reports.
	DryRun bool
}

// Pruned is what [Client.Prune] did.
type Pruned struct {
	Deleted []string `json:"deleted"`
	// Spared are the jobs that were kept because they hold work that was never pulled.
	Spared []string `json:"spared"`
	// Environments is the number of cached environments that were removed because no job uses them.
	Environments int `json:"environments"`
}

// Prune deletes ended jobs, the files of jobs that the backend deleted, and the
// shared parts and environments that no job uses any more. It goes on after a failure, and returns
// what it did along with any error.
func (c *Client) Prune(ctx context.Context, options PruneOptions) (Pruned, error) {
	pruned := Pruned{Deleted: []string{}, Spared: []string{}}
	ended := slices.DeleteFunc(job.States(), func(s job.State) bool { return !s.Final() })
	jobs, err := c.jobsAt(ctx, c.place(), job.Filter{States: ended})
	if err != nil {
		return pruned, err
	}
	jobs = slices.DeleteFunc(jobs, func(j *Job) bool {
		finished := *cmp.Or(j.seen.FinishedAt, &j.seen.CreatedAt)
		tooRecent := options.OlderThan > 0 && time.Since(finished) < options.OlderThan
		notOurs := j.seen.Foreign && !options.Foreign
		return tooRecent || notOurs
	})
	needed, err := c.resumedFrom(ctx, jobs)
	if err != nil {
		return pruned, err
	}
	var errs []error
	for _, j := range jobs {
		if ctx.Err() != nil {
			return pruned, context.Cause(ctx)
		}
		if unconfirmed := j.seen.Unconfirmed; unconfirmed != nil {
			c.notifyf("kept %s, whose end is not confirmed: %s; %s", j.ID(), unconfirmed.Message, unconfirmed.Fix)
			continue
		}
		if resumer, ok := needed[j.ID()]; ok {
			c.notifyf("kept %s, which %s resumes from", j.ID(), resumer)
			continue
		}
		spared, err := j.prune(ctx, options)
		switch {
		case err != nil && !errors.Is(err, job.ErrNotFound):
			errs = append(errs, fmt.Errorf("%s: %w", j.ID(), err))
		case spared:
			pruned.Spared = append(pruned.Spared, j.ID())
		default:
			pruned.Deleted = append(pruned.Deleted, j.ID())
		}
	}
	d, err := c.driver(c.place())
	if err != nil {
		return pruned, errors.Join(append(errs, err)...)
	}
	if pruner, ok := d.(driver.Pruner); ok {
		deleted, spared, err := pruner.Prune(ctx, driver.PruneOptions{OlderThan: options.OlderThan, Force: options.Force, DryRun: options.DryRun})
		pruned.Deleted = append(pruned.Deleted, deleted...)
		pruned.Spared = append(pruned.Spared, spared...)
		errs = append(errs, err)
	}
	if pruner, ok := d.(driver.CachePruner); ok {
		// They are read only now, since deleting jobs can take long and others may have been submitted meanwhile.
		unfinished, err := c.unfinished(ctx)
		if err == nil {
			pruned.Environments, err = pruner.PruneCache(ctx, driver.CachePruneOptions{DryRun: options.DryRun, Deleted: pruned.Deleted, Unfinished: unfinished})
		}
		errs = append(errs, err)
	}
	return pruned, errors.Join(errs...)
}

// prune deletes an ended job, unless it holds work that the user does not have.
func (j *Job) prune(ctx context.Context, options PruneOptions) (spared bool, err error) {
	if !options.Force {
		if work, err := j.Unpulled(ctx); err != nil || len(work) > 0 {
			return len(work) > 0, err
		}
	}
	if options.DryRun {
		return false, nil
	}
	return false, j.remove(ctx)
}

// unfinished returns the whole status of each of stint's jobs that has not ended.
func (c *Client) unfinished(ctx context.Context) ([]*job.Status, error) {
	live, err := c.jobsAt(ctx, c.place(), job.Filter{States: slices.DeleteFunc(job.States(), job.State.Final)})
	if err != nil {
		return nil, err
	}
	live = slices.DeleteFunc(live, func(j *Job) bool { return j.seen.Foreign })
	statuses, err := parallel.Map(ctx, live, func(ctx context.Context, j *Job) (*job.Status, error) {
		status, err := j.driver.Get(ctx, j.ID())
		return status, ignore.Errors(err, job.ErrNotFound)
	})
	return slices.DeleteFunc(statuses, func(status *job.Status) bool { return status == nil || status.Spec == nil }), err
}

// resumedFrom finds the unfinished jobs that resume from another. It maps each source's ID to the ID of such a job.
func (c *Client) resumedFrom(ctx context.Context, ended []*Job) (map[string]string, error) {
	if len(ended) == 0 {
		return nil, nil
	}
	unfinished, err := c.unfinished(ctx)
	resumers := map[string]string{}
	for _, status := range unfinished {
		source, _, _ := job.SplitTrialID(status.Spec.Resume)
		resumers[source] = status.ID
	}
	return resumers, err
}
