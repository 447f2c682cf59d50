package stint

import (
	"context"
	"slices"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/job"
)

// List returns the target's jobs that pass the filter, newest first.
// If the filter's States left out a job whose scheduler did not answer, the list comes with [job.ErrUnavailable].
func (c *Client) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	list, unconfirmed, err := c.listAt(ctx, c.place(), filter)
	if unconfirmed != nil {
		err = job.Errorf(job.ErrUnavailable, "the list may lack jobs whose state is not confirmed: %s", unconfirmed.Message)
	}
	return list, err
}

// listAt lists the jobs at a place. If the filter's states left out a job whose state is not confirmed, it also returns why.
func (s *shared) listAt(ctx context.Context, at place, filter job.Filter) (list []job.Status, unconfirmed *job.Cause, err error) {
	d, err := s.driver(at)
	if err != nil {
		return nil, nil, err
	}
	// A target without namespaces has, in effect, just the one.
	filter.AllNamespaces = filter.AllNamespaces && d.Capabilities().Has(driver.Namespaces)
	all, err := d.List(ctx, filter)
	if err != nil {
		return nil, nil, err
	}
	anyState := filter
	anyState.States = nil
	list = make([]job.Status, 0, len(all))
	for i := range all {
		status := &all[i]
		if filter.Matches(status) {
			list = append(list, *complete(status, at.target))
		} else if status.Unconfirmed != nil && !status.Unconfirmed.Permanent && anyState.Matches(status) {
			unconfirmed = status.Unconfirmed
		}
	}
	if filter.TrialsOf == "" {
		slices.SortStableFunc(list, func(a, b job.Status) int { return b.CreatedAt.Compare(a.CreatedAt) })
	}
	if filter.Limit > 0 && len(list) > filter.Limit {
		list = list[:filter.Limit]
	}
	return list, unconfirmed, nil
}

func (s *shared) jobsAt(ctx context.Context, at place, filter job.Filter) ([]*Job, error) {
	list, _, err := s.listAt(ctx, at, filter)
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
