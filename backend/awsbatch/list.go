package awsbatch

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/storage"
	"github.com/stintml/stint/job"
)

// List takes stint's jobs from the storage, whatever their queue and however old, and the others from the queue.
func (d *batchDriver) List(ctx context.Context, filter job.Filter) ([]job.Status, error) {
	if filter.TrialsOf != "" {
		s, err := d.find(ctx, filter.TrialsOf)
		if err != nil || !s.isSweep() {
			return nil, err
		}
		return s.trialStatuses(ctx)
	}
	a, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	manifests, err := a.store.List(ctx, manifestsDir)
	if err != nil {
		return nil, err
	}
	own, err := a.listOwn(ctx, manifests, filter)
	if err != nil {
		return nil, err
	}
	foreign, err := a.listForeign(ctx, cmp.Or(filter.Queue, d.target.Queue), manifests, filter)
	return append(own, foreign...), err
}

func manifestID(entry storage.Entry) string {
	return strings.TrimSuffix(path.Base(entry.Name), ".json")
}

// listOwn reads manifests newest first, and only as many as the limit needs.
func (a *account) listOwn(ctx context.Context, manifests []storage.Entry, filter job.Filter) ([]job.Status, error) {
	const clockSkew = 15 * time.Minute
	manifests = slices.DeleteFunc(slices.Clone(manifests), func(e storage.Entry) bool {
		return !strings.HasPrefix(manifestID(e), filter.IDPrefix) || e.ModTime.Add(clockSkew).Before(filter.Since)
	})
	slices.SortFunc(manifests, func(a, b storage.Entry) int { return b.ModTime.Compare(a.ModTime) })
	var found []job.Status
	for len(manifests) > 0 && (filter.Limit == 0 || len(found) < filter.Limit) {
		// Objects are dated to the second, so all of one second have to be read to find the newest.
		n := min(len(manifests), max(filter.Limit-len(found), parallel.Limit))
		for n < len(manifests) && (filter.Limit == 0 || manifests[n].ModTime.Equal(manifests[n-1].ModTime)) {
			n++
		}
		statuses, err := parallel.Map(ctx, manifests[:n], func(ctx context.Context, entry storage.Entry) (*job.Status, error) {
			return a.listed(ctx, entry, filter)
		})
		if err != nil {
			return nil, err
		}
		for _, status := range statuses {
			if status != nil && filter.Matches(status) {
				found = append(found, *status)
			}
		}
		manifests = manifests[n:]
	}
	return found, nil
}

// listed returns nil for a job that the filter rules out, or that has just been removed.
func (a *account) listed(ctx context.Context, entry storage.Entry, filter job.Filter) (*job.Status, error) {
	id := manifestID(entry)
	status := &job.Status{ID: id, Kind: "job", CreatedAt: entry.ModTime}
	m, err := a.manifest(ctx, id)
	if err == nil {
		status = m.status(id)
		filter.States = nil
		if !filter.Matches(status) {
			return nil, nil
		}
		var full *job.Status
		if full, err = (&subject{account: a, manifest: m, id: id}).get(ctx); err == nil {
			return full, nil
		}
	}
	switch {
	case errors.Is(err, job.ErrNotFound):
		return nil, nil
	case errors.Is(err, errDamaged) || errors.Is(err, job.ErrUnsupported):
		status.State = job.Unknown
		status.Message = err.Error()
		return status, nil
	}
	return nil, err
}

func (a *account) listForeign(ctx context.Context, queue string, manifests []storage.Entry, filter job.Filter) ([]job.Status, error) {
	// A listing has no tags.
	if queue == "" || len(filter.Labels) > 0 {
		return nil, nil
	}
	own := map[string]bool{}
	for _, entry := range manifests {
		own[manifestID(entry)] = true
	}
	var found []job.Status
	since := strconv.FormatInt(max(filter.Since.UnixMilli()-1, 0), 10)
	for j, err := range a.serviceJobs(ctx, queue, "AFTER_CREATED_AT", since) {
		if errors.Is(err, job.ErrInvalid) && filter.Queue != "" {
			break // no such queue holds no jobs
		} else if err != nil {
			return nil, err
		}
		// Batch cannot delete a job, so one of stint's that has no manifest and is over was removed.
		if id := idInName(j.Name); own[id] || id != "" && (j.over() || j.Terminated) {
			continue
		}
		j.Queue = queue
		status, err := a.foreignSubject(j).statusOf(ctx, j)
		if err != nil {
			return nil, err
		}
		status.Replicas, status.Attempts = nil, nil
		if filter.Matches(status) {
			found = append(found, *status)
			if len(found) == filter.Limit {
				break
			}
		}
	}
	return found, nil
}
