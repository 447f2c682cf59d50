package lifecycle

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// Candidate is a job that a list may show.
type Candidate struct {
	// CreatedAt may be rounded, as the times of a bucket's objects are.
	CreatedAt time.Time
	// Read returns the job's status, or nil to leave the job out.
	Read func(context.Context) (*job.Status, error)
}

// Newest returns the jobs that pass the filter, out of candidates that come newest first.
// It reads several at a time, and no more than the filter's limit needs.
func Newest(ctx context.Context, filter job.Filter, candidates iter.Seq2[Candidate, error]) ([]job.Status, error) {
	const batchSize = 100
	var found []job.Status
	var batch []Candidate
	readBatch := func() error {
		statuses, err := parallel.Map(ctx, batch, func(ctx context.Context, c Candidate) (*job.Status, error) { return c.Read(ctx) })
		for _, status := range statuses {
			if status != nil && filter.Matches(status) {
				found = append(found, *status)
			}
		}
		batch = nil
		return err
	}
	for candidate, err := range candidates {
		if err != nil {
			return nil, err
		}
		mayBeEnough := filter.Limit > 0 && len(found)+len(batch) >= filter.Limit
		// Candidates of one rounded time are read together, since any of them may be the newest.
		if (mayBeEnough || len(batch) >= batchSize) && !candidate.CreatedAt.Equal(batch[len(batch)-1].CreatedAt) {
			if err := readBatch(); err != nil {
				return nil, err
			}
			if filter.Limit > 0 && len(found) >= filter.Limit {
				return found, nil
			}
		}
		batch = append(batch, candidate)
	}
	err := readBatch()
	return found, err
}

// Listed is Get for a list. It returns nil for a job that the filter rules out or that was just removed,
// and shows one whose files cannot be understood as unknown. createdAt stands in for such a job's own time.
func (js *Jobs[R]) Listed(ctx context.Context, id string, createdAt time.Time, filter job.Filter) (*job.Status, error) {
	fixed := &job.Status{ID: id, Kind: "job", CreatedAt: createdAt}
	var status *job.Status
	j, err := js.FindOwn(ctx, id)
	if err == nil {
		*fixed = (*j.Record).Status(id)
		filter.States = nil
		if !filter.Matches(fixed) {
			return nil, nil
		}
		status, err = js.StatusOf(ctx, j)
	}
	switch {
	case errors.Is(err, job.ErrNotFound):
		return nil, nil
	case errors.Is(err, ErrDamaged), errors.Is(err, job.ErrUnsupported):
		setState(fixed, job.Unknown, "", err.Error())
		return fixed, nil
	}
	return status, err
}
