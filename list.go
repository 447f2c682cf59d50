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

// List returns the target's jobs that pass the filter, newest first.
func (c *Client) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	return c.listAt(ctx, c.place(), filter)
}

func (s *shared) listAt(ctx context.Context, at place, filter job.Filter) ([]job.Status, error) {
	d, err := s.driver(at)
	if err != nil {
		return nil, err
	}
	// A target without namespaces has, in effect, just the one.
	filter.AllNamespaces = filter.AllNamespaces && d.Capabilities().Has(driver.Namespaces)
	all, err := d.List(ctx, filter)
	if err != nil {
		return nil, err
	}
	list := make([]job.Status, 0, len(all))
	for i := range all {
		if status := &all[i]; filter.Matches(status) {
			list = append(list, *complete(status, at.target))
		}
	}
	if filter.TrialsOf == "" {
		slices.SortStableFunc(list, func(a, b job.Status) int { return b.CreatedAt.Compare(a.CreatedAt) })
	}
	if filter.Limit > 0 && len(list) > filter.Limit {
		list = list[:filter.Limit]
	}
	return list, nil
}

func (s *shared) jobsAt(ctx context.Context, at place, filter job.Filter) ([]*Job, error) {
	list, err := s.listAt(ctx, at, filter)
	if err != nil {
		return nil, err
	}
	d, err := s.driver(at)
	if err != nil {
		return nil, err
	}
	jobs := make([]*Job, len(list))
	for i := range list {
		jobs[i] = s.newJob(at, d, &list[i])
	}
	return jobs, nil
}

// complete fills in what a driver may leave out, so that JSON output has one shape.
func complete(status *job.Status, target string) *job.Status {
	status.Target = target
	if status.Kind == "" {
		status.Kind = "job"
	}
	if status.Labels == nil {
		status.Labels = map[string]string{}
	}
	if status.Replicas == nil {
		status.Replicas = []job.Replica{}
	}
	return status
}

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

// Prune deletes ended jobs, and the shared parts that no job uses any more. It
// goes on after a failure, and returns what it did along with any error.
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
	if d, err := c.driver(c.place()); err == nil && !options.DryRun {
		errs = append(errs, d.Collect(ctx))
	}
	return pruned, errors.Join(errs...)
}

// Queues reports on the target's queues.
func (c *Client) Queues(ctx context.Context) ([]job.Queue, error) {
	return ask(ctx, c, driver.Driver.Queues)
}

// Nodes reports on the target's machines and who holds their GPUs.
func (c *Client) Nodes(ctx context.Context) ([]job.Node, error) {
	return ask(ctx, c, driver.Driver.Nodes)
}

// Doctor tests the target's set-up without running a job.
func (c *Client) Doctor(ctx context.Context) ([]job.Check, error) {
	return ask(ctx, c, driver.Driver.Doctor)
}

func ask[T any](ctx context.Context, c *Client, question func(driver.Driver, context.Context) ([]T, error)) ([]T, error) {
	d, err := c.driver(c.place())
	if err != nil {
		return nil, err
	}
	answer, err := question(d, ctx)
	if answer == nil {
		answer = []T{}
	}
	return answer, err
}
