package stint

import (
	"context"
	"iter"
	"reflect"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

// followPatience is how long a backend may stay unreachable while a job is being followed.
const followPatience = 10 * time.Minute

// Wait returns the job's status once it has ended. That it failed is not an error.
func (j *Job) Wait(ctx context.Context) (*job.Status, error) {
	var last *job.Status
	for status, err := range j.Watch(ctx) {
		if err != nil {
			return nil, err
		}
		last = status
	}
	return last, nil
}

// Watch yields the job's status at once and after each change. It ends with a
// final status or an error, and tries again if the backend is briefly unreachable.
func (j *Job) Watch(ctx context.Context) iter.Seq2[*job.Status, error] {
	statuses := j.poll
	if watcher, ok := j.driver.(driver.Watcher); ok {
		statuses = func(ctx context.Context) iter.Seq2[*job.Status, error] { return watcher.Watch(ctx, j.ID()) }
	}
	return func(yield func(*job.Status, error) bool) {
		outage := j.outage(followPatience)
		var last *job.Status
		err := outage.Retry(ctx, func() error {
			for status, err := range statuses(ctx) {
				if err != nil {
					return err
				}
				outage.Reset()
				complete(status, j.at.target)
				if reflect.DeepEqual(status, last) {
					continue
				}
				j.reportConfirmation(last, status)
				last = status
				if !yield(status, nil) || status.State.Final() {
					return nil
				}
			}
			return job.Errorf(job.ErrUnavailable, "the watch on %s ended early", j.ID())
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// reportConfirmation tells the user when the backend stops confirming the job's state, and when it does so again.
func (j *Job) reportConfirmation(before, now *job.Status) {
	wasConfirmed := before == nil || before.Unconfirmed == nil
	switch {
	case now.State.Final():
	case now.Unconfirmed != nil && wasConfirmed:
		j.notifyf("the state of %s is not confirmed: %s; following its own records", j.ID(), now.Unconfirmed.Message)
	case now.Unconfirmed == nil && !wasConfirmed:
		j.notifyf("the state of %s is confirmed again: %s", j.ID(), now.State)
	}
}

// poll stands in for a driver that cannot watch. It slows down while the state stays the same.
func (j *Job) poll(ctx context.Context) iter.Seq2[*job.Status, error] {
	return func(yield func(*job.Status, error) bool) {
		pauses := backoff.Pauses{First: 250 * time.Millisecond, Longest: 10 * time.Second, Factor: 1.25}
		var state job.State
		for {
			status, err := j.Status(ctx)
			if !yield(status, err) || err != nil {
				return
			}
			if status.State != state {
				state = status.State
				pauses.Reset()
			}
			if err := pauses.Wait(ctx); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

func (j *Job) outage(patience time.Duration) *backoff.Outage {
	return &backoff.Outage{Patience: patience, OnLasting: func(err error) { j.notifyf("%v; trying again", err) }}
}
