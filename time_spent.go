package stint

import (
	"context"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/client/timespent"
	"github.com/stintml/stint/job"
)

// addTimeSpent fills in [job.Status.TimeSpent]. A sweep's takes the attempts of all its trials.
func (j *Job) addTimeSpent(ctx context.Context, status *job.Status) {
	if status.Sweep == nil {
		status.TimeSpent = timespent.Of(status, time.Now())
		return
	}
	trials, err := j.trialsWithAttempts(ctx, status.Spec)
	if err != nil {
		status.Warnings = append(status.Warnings, "where the time went is not known, because the trials could not be read: "+err.Error())
		return
	}
	status.TimeSpent = timespent.OfSweep(trials, time.Now())
}

func (j *Job) trialsWithAttempts(ctx context.Context, spec *job.Spec) ([]job.Status, error) {
	listed, err := j.driver.List(ctx, job.Filter{TrialsOf: j.ID()})
	if err != nil {
		return nil, err
	}
	return parallel.Map(ctx, listed, func(ctx context.Context, trial job.Status) (job.Status, error) {
		// A list may leave out the attempts, or what only a running agent's log tells.
		recorded := 0
		for _, attempt := range trial.Attempts {
			if attempt.Timing.PlacedAt != nil {
				recorded++
			}
		}
		if recorded < trial.Attempt {
			full, err := j.driver.Get(ctx, trial.ID)
			if err != nil {
				return trial, err
			}
			trial = *full
		}
		trial.Spec = spec
		return trial, nil
	})
}
