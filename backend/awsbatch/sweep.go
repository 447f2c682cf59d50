package awsbatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stintml/stint/internal/base/parallel"
	"github.com/stintml/stint/internal/lifecycle/cloud"
	"github.com/stintml/stint/job"
)

// endedTrial spares a sweep that is being watched from reading every ended trial at each look.
type endedTrial struct {
	status job.Status
	readAt time.Time
}

// endedTrialLife bounds how long a pull by another process goes unnoticed.
const endedTrialLife = time.Minute

func (s *subject) sweepStatus(ctx context.Context) (*job.Status, error) {
	trials, err := s.trialStatuses(ctx)
	if err != nil {
		return nil, err
	}
	status := s.status(s.id)
	status.Summarize(trials)
	status.Share = trials[0].Share
	if waiting := slices.IndexFunc(trials, func(t job.Status) bool { return t.State == job.Queued && t.BackendID != "" }); waiting >= 0 {
		// A listing has no priority.
		if j, err := s.describe(ctx, trials[waiting].BackendID); err == nil && j.Priority != nil {
			status.Priority = int(*j.Priority)
		}
	}
	if !status.State.Final() {
		return status, nil
	}
	if err := cloud.Erase(ctx, s.store, s.id); !errors.Is(err, job.ErrForbidden) {
		return status, err
	}
	return status, nil
}

func (s *subject) trialStatuses(ctx context.Context) ([]job.Status, error) {
	listed, err := s.listTrials(ctx)
	if err != nil {
		return nil, err
	}
	return parallel.Map(ctx, cloud.RunIDs(&s.Spec), func(ctx context.Context, id string) (job.Status, error) {
		return s.trialStatus(ctx, id, listed[s.batchName(id)])
	})
}

// trialStatus takes the trial's Batch job if a listing had it.
func (s *subject) trialStatus(ctx context.Context, id string, j *serviceJob) (_ job.Status, err error) {
	name := s.batchName(id)
	if value, ok := s.endedTrials.Load(name); ok && time.Since(value.(endedTrial).readAt) < endedTrialLife {
		return value.(endedTrial).status, nil
	}
	trial := &subject{account: s.account, manifest: s.manifest, id: id}
	if j == nil || j.over() {
		if j, err = trial.serviceJob(ctx); err != nil {
			return job.Status{}, err
		}
	}
	status, err := trial.statusOf(ctx, j)
	if err != nil {
		return job.Status{}, err
	}
	if status.State.Final() {
		s.endedTrials.Store(name, endedTrial{*status, time.Now()})
	}
	return *status, nil
}

// listTrials asks for a hundred trials at a time, and maps them by name.
func (s *subject) listTrials(ctx context.Context) (map[string]*serviceJob, error) {
	listed := map[string]*serviceJob{}
	for j, err := range s.serviceJobs(ctx, s.Spec.Queue, "JOB_NAME", s.batchName(s.Spec.ID)+"_*") {
		if errors.Is(err, job.ErrInvalid) {
			break // the queue is gone
		} else if err != nil {
			return nil, err
		}
		listed[j.Name] = j
	}
	return listed, nil
}
