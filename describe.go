package stint

import (
	"context"
	"slices"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/client/timespent"
	"github.com/stintml/stint/job"
)

// Describe returns what `stint get` shows: the job's status in full and, for a sweep, its trials in order, each with
// its attempts, metrics and warnings. The trials leave out the Spec and Code, which are their sweep's.
//
// It starts from what [Client.Find] read and does not ask for that again, so it suits a handle that was just found.
func (j *Job) Describe(ctx context.Context) (status *job.Status, trials []job.Status, err error) {
	if j.seenInFull {
		status = new(j.seen)
		status.Links = slices.Clip(status.Links)
		status.Warnings = slices.Clip(status.Warnings)
		j.elaborate(status)
	} else if status, err = j.BriefStatus(ctx); err != nil {
		return nil, nil, err
	}
	trials, err = j.addDetails(ctx, status)
	if err != nil {
		return nil, nil, err
	}
	return status, trials, nil
}

// addDetails fills in the Environment and TimeSpent. For a sweep that takes its trials, which it returns.
func (j *Job) addDetails(ctx context.Context, status *job.Status) ([]job.Status, error) {
	if status.Sweep == nil {
		j.addEnvironment(ctx, status)
		status.TimeSpent = timespent.Of(status, time.Now())
		return nil, nil
	}
	trials, err := j.trialsInFull(ctx)
	if err != nil {
		return nil, err
	}
	for i := range trials {
		trials[i].Spec = status.Spec
	}
	status.TimeSpent = timespent.OfSweep(trials, time.Now())
	// Printed with each trial, a spec that lists the trials would make the output quadratic.
	for i := range trials {
		trials[i].Spec = nil
		trials[i].Code = nil
	}
	return trials, nil
}

// trialsInFull lists the trials, and asks for those of which the list may have left something out.
func (j *Job) trialsInFull(ctx context.Context) ([]job.Status, error) {
	trials, _, err := j.listAt(ctx, j.at, job.Filter{TrialsOf: j.ID()})
	if err != nil {
		return nil, err
	}
	var partial []*job.Status
	for i := range trials {
		if !listedInFull(&trials[i]) {
			partial = append(partial, &trials[i])
		}
	}
	return trials, parallel.Each(ctx, partial, func(ctx context.Context, trial *job.Status) error {
		full, err := j.driver.Get(ctx, trial.ID)
		if err == nil {
			*trial = *complete(full, j.at.target)
			trial.Events = nil
		}
		return err
	})
}

// listedInFull reports whether a trial from a list has all its attempts and metrics. See [driver.Driver.List].
func listedInFull(trial *job.Status) bool {
	if latestAttempt(trial) == 0 || trial.Spec != nil && len(trial.Attempts) > 0 {
		return true
	}
	recorded := 0
	for _, attempt := range trial.Attempts {
		if attempt.Timing.PlacedAt != nil {
			recorded++
		}
	}
	return recorded >= trial.Attempt && trial.Metrics != nil
}
