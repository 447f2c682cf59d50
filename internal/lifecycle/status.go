package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/job"
)

// Get implements driver.Driver.
func (js *Jobs[R]) Get(ctx context.Context, id string) (*job.Status, error) {
	j, err := js.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	return js.StatusOf(ctx, j)
}

// Confirmed finds a job that is about to be acted on, and asks the scheduler for its present status.
// It refuses a job whose state is not confirmed.
func (js *Jobs[R]) Confirmed(ctx context.Context, id string) (*Job[R], *job.Status, error) {
	j, err := js.findNow(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	j.Fresh = true
	status, err := js.StatusOf(ctx, j)
	if err != nil {
		return nil, nil, err
	}
	return j, status, refuseUnconfirmed(id, status.Unconfirmed)
}

// refuseUnconfirmed returns the error for a request that needs a confirmed state, or nil if there is no cause.
func refuseUnconfirmed(id string, cause *job.Cause) error {
	switch {
	case cause == nil:
		return nil
	case cause.Permanent:
		return job.Errorf(job.ErrState, "%s: %s; %s", id, cause.Message, cause.Fix)
	}
	return job.Errorf(job.ErrUnavailable, "%s", cause.Message)
}

// StatusOf returns a job's status. If the job has ended, it also erases any secrets that no agent lived to erase.
func (js *Jobs[R]) StatusOf(ctx context.Context, j *Job[R]) (*job.Status, error) {
	statuses, err := js.runStatuses(ctx, j, !j.IsSweep())
	if err != nil {
		return nil, err
	}
	return js.eraseSecretsIfEnded(ctx, j, j.summarize(statuses)), nil
}

// StatusFrom is StatusOf for a job that was observed together with others. It takes a report for each of [Job.RunIDs].
func (js *Jobs[R]) StatusFrom(ctx context.Context, j *Job[R], reports []Report) (*job.Status, error) {
	reports, err := j.complete(ctx, j.RunIDs(), reports)
	if err != nil {
		return nil, err
	}
	statuses, err := parallel.Map(ctx, reports, j.readStatus)
	if err != nil {
		return nil, err
	}
	return js.eraseSecretsIfEnded(ctx, j, j.summarize(statuses)), nil
}

// eraseSecretsIfEnded returns the status, with a warning if the secrets could not be erased.
func (js *Jobs[R]) eraseSecretsIfEnded(ctx context.Context, j *Job[R], status *job.Status) *job.Status {
	ended := status.State.Final() && status.Unconfirmed == nil
	if !ended || j.isTrial() || j.Foreign || !(*j.Record).MayHaveSecrets() {
		return status
	}
	// Someone who may only read can still see the job.
	if err := js.eraseSecrets(ctx, j); err != nil {
		status.Warnings = append(status.Warnings, "the job's secrets may still be in the target's storage: "+err.Error())
	}
	return status
}

// Trials returns the status of each trial of a sweep, and nothing for any other job.
func (js *Jobs[R]) Trials(ctx context.Context, id string) ([]job.Status, error) {
	j, err := js.findAgain(ctx, id)
	if err != nil || !j.IsSweep() {
		return nil, err
	}
	return js.runStatuses(ctx, j, true)
}

// summarize returns a sweep's status given those of its trials, or a job's given its own.
func (j *Job[R]) summarize(runs []job.Status) *job.Status {
	if !j.IsSweep() {
		return &runs[0]
	}
	status := (*j.Record).Status(j.ID)
	status.Summarize(runs)
	// A waiting trial shows a change that was made since the submit. Any that has not ended shows the scheduler's defaults.
	i := slices.IndexFunc(runs, func(s job.Status) bool { return s.State == job.Queued || s.State == job.Held })
	if i < 0 {
		i = slices.IndexFunc(runs, func(s job.Status) bool { return !s.State.Final() })
	}
	if i >= 0 {
		status.Queue = runs[i].Queue
		status.Priority = runs[i].Priority
	}
	status.Share = runs[0].Share
	return &status
}

// endedTrial spares a sweep that is being watched from reading every ended trial at each look.
type endedTrial struct {
	status job.Status
	readAt time.Time
}

// endedTrialLife limits how long a pull by another process goes unnoticed.
const endedTrialLife = time.Minute

// runStatuses returns the status of a job, or of each trial of a sweep. Reading a trial's records
// takes several requests, so unless inFull is set a running trial shows only what the scheduler says.
func (js *Jobs[R]) runStatuses(ctx context.Context, j *Job[R], inFull bool) ([]job.Status, error) {
	createdAt := (*j.Record).Status(j.ID).CreatedAt
	ids := j.RunIDs()
	statuses := make([]job.Status, len(ids))
	var unread []string
	var unreadPlaces []int
	for i, id := range ids {
		value, _ := js.endedTrials.Load(id)
		ended, _ := value.(endedTrial)
		// The ID may have been used again since.
		if j.IsSweep() && time.Since(ended.readAt) < endedTrialLife && ended.status.CreatedAt.Equal(createdAt) {
			statuses[i] = ended.status
		} else {
			unread = append(unread, id)
			unreadPlaces = append(unreadPlaces, i)
		}
	}
	reports, err := js.observe(ctx, j, unread)
	if err != nil {
		return nil, err
	}
	read, err := parallel.Map(ctx, reports, func(ctx context.Context, r Report) (job.Status, error) {
		if !inFull && !r.State.Final() && r.Stored == nil {
			r.NoAgent = true
		}
		return j.readStatus(ctx, r)
	})
	if err != nil {
		return nil, err
	}
	for i, status := range read {
		statuses[unreadPlaces[i]] = status
		if j.IsSweep() && status.State.Final() && reports[i].Stored == nil {
			js.endedTrials.Store(status.ID, endedTrial{status, time.Now()})
		}
	}
	return statuses, nil
}

// AttemptEnd returns when an attempt ended, or nil if it has not. The zero time means that it will never begin.
func (js *Jobs[R]) AttemptEnd(ctx context.Context, j *Job[R], attempt int) (*time.Time, error) {
	status, err := js.StatusOf(ctx, j)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(status.Attempts, func(a job.Attempt) bool { return a.Number == attempt })
	switch {
	case i >= 0 && status.Attempts[i].State.Final():
		return cmp.Or(status.Attempts[i].FinishedAt, status.FinishedAt, new(time.Now())), nil
	case i < 0 && (status.State.Final() || status.Attempt > attempt):
		return new(time.Time), nil
	}
	return nil, nil
}

// AwaitEnd is a [jobdir.Reader.AwaitEnd] for a scheduler that has to be polled.
func (js *Jobs[R]) AwaitEnd(ctx context.Context, id string, attempt int) error {
	return backoff.Poll(ctx, 500*time.Millisecond, 15*time.Second, func() (bool, error) {
		j, err := js.Find(ctx, id)
		if err != nil {
			return false, err
		}
		end, err := js.AttemptEnd(ctx, j, attempt)
		return end != nil, err
	})
}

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
