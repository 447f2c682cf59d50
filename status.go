package stint

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/backoff"
	"github.com/stintml/stint/job"
)

// Status returns the job's present status, in full.
func (j *Job) Status(ctx context.Context) (*job.Status, error) {
	status, err := j.BriefStatus(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := j.addDetails(ctx, status); err != nil {
		status.Warnings = append(status.Warnings, "where the time went is not known, because the trials could not be read: "+err.Error())
	}
	return status, nil
}

// BriefStatus is [Job.Status] without the Environment and TimeSpent, which take further requests. It suits a caller that asks often.
func (j *Job) BriefStatus(ctx context.Context) (*job.Status, error) {
	status, err := j.driver.Get(ctx, j.ID())
	if err != nil {
		return nil, err
	}
	j.elaborate(status)
	return status, nil
}

// elaborate adds to a driver's status what the Client knows.
func (j *Job) elaborate(status *job.Status) {
	if address := j.config.Targets[j.at.target].Grafana; address != "" {
		status.Links = append(status.Links, job.Link{Name: "Grafana", URL: grafanaLink(address, status)})
	}
	if !j.driver.Capabilities().Has(driver.SameMachine) && mayNotHaveNotified(status) {
		status.Warnings = append(status.Warnings, "the notification may not have been sent: it comes from inside the job, which did not start or did not reach its own end")
	}
	if len(status.Events) == 0 {
		status.Events = eventsOf(status)
	}
	complete(status, j.at.target)
}

// mayNotHaveNotified reports whether a remote job that was to notify ended where no agent could see it.
func mayNotHaveNotified(status *job.Status) bool {
	if status.Spec == nil || status.Spec.Notify == nil || !status.State.Final() {
		return false
	}
	if sweep := status.Sweep; sweep != nil && sweep.Counts[job.Cancelled]+sweep.Counts[job.Skipped]+sweep.Counts[job.Unknown] > 0 {
		return true
	}
	return status.StartedAt == nil || status.State == job.Unknown || status.Reason == job.ReasonLost
}

// grafanaLink narrows a dashboard to the job's time, and fills in {{job_id}} and {{namespace}}.
func grafanaLink(address string, status *job.Status) string {
	address = strings.NewReplacer("{{job_id}}", url.QueryEscape(status.ID), "{{namespace}}", url.QueryEscape(status.Namespace)).Replace(address)
	link, err := url.Parse(address)
	if err != nil || status.StartedAt == nil {
		return address
	}
	query := link.Query()
	query.Set("from", strconv.FormatInt(status.StartedAt.UnixMilli(), 10))
	query.Set("to", "now")
	if status.FinishedAt != nil {
		query.Set("to", strconv.FormatInt(status.FinishedAt.UnixMilli(), 10))
	}
	link.RawQuery = query.Encode()
	return link.String()
}

// complete fills in what a driver may leave out, so that JSON output has one shape.
func complete(status *job.Status, target string) *job.Status {
	status.Target = target
	status.Kind = cmp.Or(status.Kind, "job")
	if status.Labels == nil {
		status.Labels = map[string]string{}
	}
	if status.Code != nil && len(status.Code.MissingVariables) > 0 {
		if warning := missingVariablesWarning(status.Code.MissingVariables); !slices.Contains(status.Warnings, warning) {
			status.Warnings = append(status.Warnings, warning)
		}
	}
	if status.Replicas == nil {
		status.Replicas = []job.Replica{}
	}
	return status
}

// eventsOf derives events from the attempts, for a backend that keeps none.
func eventsOf(status *job.Status) []job.Event {
	events := []job.Event{{Time: status.CreatedAt, Reason: "Submitted"}}
	for _, a := range status.Attempts {
		if a.StartedAt != nil {
			events = append(events, job.Event{Time: *a.StartedAt, Reason: "Started", Message: fmt.Sprintf("attempt %d", a.Number)})
		}
		if a.FinishedAt == nil {
			continue
		}
		ending := fmt.Sprintf("attempt %d %s", a.Number, a.State)
		if a.State == job.Failed {
			ending += ": " + cmp.Or(a.Message, string(a.Reason))
		}
		events = append(events, job.Event{Time: *a.FinishedAt, Reason: "Ended", Message: ending})
		if a.Number < status.Attempt || !status.State.Final() {
			events = append(events, job.Event{Time: *a.FinishedAt, Reason: "Requeued"})
		}
	}
	return events
}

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
	if err := checkFilter(filter, at.target, d.Capabilities()); err != nil {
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
			status, err := j.BriefStatus(ctx)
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
