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
// final status or an error, and rides out a backend that is briefly unreachable.
func (j *Job) Watch(ctx context.Context) iter.Seq2[*job.Status, error] {
	watcher, ok := j.driver.(driver.Watcher)
	if !ok {
		return j.poll(ctx)
	}
	return func(yield func(*job.Status, error) bool) {
		outage := j.outage(followPatience)
		var last *job.Status
		for {
			failure := job.Errorf(job.ErrUnavailable, "the watch on %s ended early", j.ID())
			for status, err := range watcher.Watch(ctx, j.ID()) {
				if err != nil {
					failure = err
					break
				}
				outage.Over()
				if complete(status, j.at.target); reflect.DeepEqual(status, last) {
					continue
				}
				j.tellOfDoubt(last, status)
				last = status
				if !yield(status, nil) || status.State.Final() {
					return
				}
			}
			if err := outage.Endure(ctx, failure); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// tellOfDoubt says when the state of a job that is followed stops being confirmed, and when it is again.
func (j *Job) tellOfDoubt(before, now *job.Status) {
	doubted := before != nil && before.Unconfirmed != nil
	switch {
	case now.State.Final():
	case now.Unconfirmed != nil && !doubted:
		j.notifyf("the state of %s is not confirmed: %s; following its own records", j.ID(), now.Unconfirmed.Message)
	case now.Unconfirmed == nil && doubted:
		j.notifyf("the state of %s is confirmed again: %s", j.ID(), now.State)
	}
}

// poll stands in for a driver that cannot watch. It slows down while nothing changes.
func (j *Job) poll(ctx context.Context) iter.Seq2[*job.Status, error] {
	const fastest, slowest = 250 * time.Millisecond, 10 * time.Second
	return func(yield func(*job.Status, error) bool) {
		outage := j.outage(followPatience)
		var last *job.Status
		for pause := fastest; ; pause = min(pause*5/4, slowest) {
			status, err := j.Status(ctx)
			if err != nil {
				if err = outage.Endure(ctx, err); err == nil {
					continue
				}
				yield(nil, err)
				return
			}
			outage.Over()
			if last == nil || status.State != last.State {
				pause = fastest
			}
			if !reflect.DeepEqual(status, last) && !yield(status, nil) || status.State.Final() {
				return
			}
			last = status
			if err := backoff.Sleep(ctx, pause); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

func (j *Job) outage(patience time.Duration) *backoff.Outage {
	return &backoff.Outage{Patience: patience, OnLasting: func(err error) { j.notifyf("%v; trying again", err) }}
}
