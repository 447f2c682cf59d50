package stint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// PruneOptions configures [Client.Prune].
type PruneOptions struct {
	// OlderThan selects the jobs that ended at least this long ago.
	OlderThan time.Duration
	// Force also deletes jobs whose results were never pulled.
	Force bool
	// Foreign also deletes jobs that stint did not submit.
	Foreign bool
	// DryRun only reports.
	DryRun bool
}

// Pruned is what [Client.Prune] did.
type Pruned struct {
	Deleted []string `json:"deleted"`
	// Spared are the jobs that were kept because their results were never pulled.
	Spared []string `json:"spared"`
}

// Prune deletes ended jobs, the files of jobs that the backend deleted, and the
// shared parts that no job uses any more. It goes on after a failure, and returns
// what it did along with any error.
func (c *Client) Prune(ctx context.Context, options PruneOptions) (Pruned, error) {
	pruned := Pruned{Deleted: []string{}, Spared: []string{}}
	ended := slices.DeleteFunc(job.States(), func(s job.State) bool { return !s.Final() })
	jobs, err := c.jobsAt(ctx, c.place(), job.Filter{States: ended})
	if err != nil {
		return pruned, err
	}
	var errs []error
	for _, j := range jobs {
		finished := j.seen.CreatedAt
		if j.seen.FinishedAt != nil {
			finished = *j.seen.FinishedAt
		}
		switch {
		case ctx.Err() != nil:
			return pruned, context.Cause(ctx)
		case time.Since(finished) < options.OlderThan && options.OlderThan > 0, j.seen.Foreign && !options.Foreign:
		case j.seen.Unconfirmed != nil:
			c.notifyf("kept %s, whose end is not confirmed: %s; %s", j.ID(), j.seen.Unconfirmed.Message, j.seen.Unconfirmed.Fix)
		case j.seen.Unpulled && !options.Force:
			pruned.Spared = append(pruned.Spared, j.ID())
		case options.DryRun:
			pruned.Deleted = append(pruned.Deleted, j.ID())
		default:
			if err := j.remove(ctx); err != nil && !errors.Is(err, job.ErrNotFound) {
				errs = append(errs, fmt.Errorf("%s: %w", j.ID(), err))
				continue
			}
			pruned.Deleted = append(pruned.Deleted, j.ID())
		}
	}
	d, err := c.driver(c.place())
	if err != nil {
		return pruned, errors.Join(append(errs, err)...)
	}
	deleted, spared, err := d.PruneForgotten(ctx, driver.PruneOptions{OlderThan: options.OlderThan, Force: options.Force, DryRun: options.DryRun})
	pruned.Deleted, pruned.Spared = append(pruned.Deleted, deleted...), append(pruned.Spared, spared...)
	if errs = append(errs, err); !options.DryRun {
		errs = append(errs, d.Collect(ctx))
	}
	return pruned, errors.Join(errs...)
}
