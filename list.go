package stint

import (
	"context"
	"slices"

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
