package awsbatch

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// List takes stint's jobs from the storage, whatever their queue and however old, and the others from the queue.
func (d *batchDriver) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	if filter.TrialsOf != "" {
		return d.Trials(ctx, filter.TrialsOf)
	}
	a, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	records, err := a.store.List(ctx, recordsDir)
	if err != nil {
		return nil, err
	}
	own, err := lifecycle.Newest(ctx, filter, d.ownJobs(records, filter))
	if err != nil {
		return nil, err
	}
	foreign, err := d.listForeign(ctx, records, filter)
	return append(own, foreign...), err
}

func recordID(entry storage.Entry) string {
	return strings.TrimSuffix(path.Base(entry.Name), ".json")
}

func (d *batchDriver) ownJobs(records []storage.Entry, filter job.Filter) iter.Seq2[lifecycle.Candidate, error] {
	const clockSkew = 15 * time.Minute
	slices.SortFunc(records, func(a, b storage.Entry) int { return b.ModTime.Compare(a.ModTime) })
	return func(yield func(lifecycle.Candidate, error) bool) {
		for _, entry := range records {
			id := recordID(entry)
			// A record is stored after its job's uploads, so its time cannot rule a job out as too new.
			if !strings.HasPrefix(id, filter.IDPrefix) || entry.ModTime.Add(clockSkew).Before(filter.Since) {
				continue
			}
			read := func(ctx context.Context) (*job.Status, error) { return d.Listed(ctx, id, entry.ModTime, filter) }
			if !yield(lifecycle.Candidate{CreatedAt: entry.ModTime, Read: read}, nil) {
				return
			}
		}
	}
}

func (d *batchDriver) listForeign(ctx context.Context, records []storage.Entry, filter job.Filter) ([]job.Status, error) {
	queue := cmp.Or(filter.Queue, d.target.Queue)
	// Batch's listing has no tags, so it cannot be filtered by label.
	if queue == "" || len(filter.Labels) > 0 {
		return nil, nil
	}
	own := map[string]bool{}
	for _, entry := range records {
		own[recordID(entry)] = true
	}
	var statuses []job.Status
	condition, millis := timeCondition(filter)
	for found, err := range d.connection.serviceJobs(ctx, queue, condition, strconv.FormatInt(max(millis, 0), 10)) {
		if errors.Is(err, job.ErrInvalid) && filter.Queue != "" {
			break // the queue does not exist, so it has no jobs
		} else if err != nil {
			return nil, err
		}
		if found.CreatedAt.Before(filter.Since) {
			break // the newest come first
		}
		// Batch cannot delete a job, so one of stint's that has ended and has no record was removed.
		id := idInName(found.Name)
		removed := id != "" && (found.over() || found.Terminated)
		otherShare := cmp.Or(filter.Share, found.Share) != found.Share || cmp.Or(filter.QuotaShare, found.QuotaShare) != found.QuotaShare
		if own[id] || removed || otherShare {
			continue
		}
		found.Queue = queue
		status, err := d.StatusOf(ctx, d.connection.foreignJob(found))
		if err != nil {
			return nil, err
		}
		status.Replicas = nil
		status.Attempts = nil
		if filter.Matches(status) {
			statuses = append(statuses, *status)
			if len(statuses) == filter.Limit {
				break
			}
		}
	}
	return statuses, nil
}

// timeCondition returns the one filter that Batch takes. Its filters by share are not used, because
// its reference leaves open whether they list any jobs but the running ones.
func timeCondition(filter job.Filter) (name string, millis int64) {
	if filter.Before.IsZero() {
		return "AFTER_CREATED_AT", filter.Since.UnixMilli() - 1
	}
	return "BEFORE_CREATED_AT", filter.Before.UnixMilli() + 1
}
