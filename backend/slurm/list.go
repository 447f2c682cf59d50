package slurm

import (
	"context"
	"errors"
	"slices"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/protocol/slurmjob"
	"github.com/stintml/stint/job"
)

// List implements [driver.Driver].
func (c *cluster) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	if filter.TrialsOf != "" {
		return c.Trials(ctx, filter.TrialsOf)
	}
	if !isPlain(filter.IDPrefix, "-") {
		return nil, nil
	}
	folders, err := slurmjob.Read(ctx, c.store, entryFile(filter.IDPrefix+"*"))
	if err != nil {
		return nil, err
	}
	// The job record answers this part of the filter, which spares reading the other jobs' files.
	fixed := job.Filter{Name: filter.Name, Labels: filter.Labels, Kind: filter.Kind, Since: filter.Since, Before: filter.Before}
	var jobs []*slurmJob
	var statuses []job.Status
	for id, folder := range folders {
		switch {
		case !job.ValidID(id):
		case folder.Err != nil:
			statuses = append(statuses, unreadable(id, &slurmjob.Entry{}, folder.Err))
		case fixed.Matches(new(folder.Entry.Status(id))):
			jobs = append(jobs, &slurmJob{ID: id, Record: &record{Entry: *folder.Entry}, Store: c.store})
		}
	}
	slices.SortFunc(jobs, func(a, b *slurmJob) int { return b.Record.CreatedAt.Compare(a.Record.CreatedAt) })
	if filter.Limit > 0 && len(filter.States) == 0 && filter.Queue == "" && filter.Share == "" {
		jobs = jobs[:min(len(jobs), filter.Limit)]
	}
	observer := c.newObserver(false)
	for batch := range slices.Chunk(jobs, 5000) {
		if err := observer.observe(ctx, batch...); err != nil {
			return nil, err
		}
	}
	jobs = slices.DeleteFunc(jobs, func(j *slurmJob) bool { return errors.Is(j.Record.err, job.ErrNotFound) })
	// A job that has ended may need a request to erase its secrets.
	read, err := parallel.Map(ctx, jobs, func(ctx context.Context, j *slurmJob) (job.Status, error) {
		if j.Record.err != nil {
			return unreadable(j.ID, &j.Record.Entry, j.Record.err), nil //nolint:nilerr // one such job does not hide the others
		}
		status, err := c.StatusFrom(ctx, j, j.Record.reports())
		if err != nil {
			return job.Status{}, err
		}
		return *status, nil
	})
	if err != nil {
		return nil, err
	}
	return append(statuses, read...), nil
}

func unreadable(id string, entry *slurmjob.Entry, why error) job.Status {
	status := entry.Status(id)
	status.State = job.Unknown
	status.Message = why.Error()
	return status
}
