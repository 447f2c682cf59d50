package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/notify"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// finishJob runs in rank 0 before the job's last record. It sends the notification and erases the secrets.
func (a *agent) finishJob(ctx context.Context, record *jobdir.Record) {
	site := &a.plan.Site
	notifies := site.Notifies && a.plan.Spec.Notify != nil
	erases := site.ErasePrivate && site.PrivateFile != ""
	idle := !notifies && !erases
	if record.Verdict.Again || idle {
		return
	}
	status := a.status(record)
	if a.plan.Spec.Sweep != nil {
		sweep, err := a.endTrial(ctx, status)
		switch {
		case err != nil:
			// This trial cannot tell whether it is the last. It announces its own end, and the others may still need the secrets.
			erases = false
			if !errors.Is(err, errNoSharedStore) {
				record.Warn(describe("the sweep could not be told of this trial's end", err))
			}
		case sweep == nil:
			return
		default:
			status = sweep
		}
	}
	if notifies {
		record.Warn(notify.Send(ctx, a.plan.Spec.Notify, a.private, envvars.List(a.jobEnv()), status))
	}
	if erases {
		record.Warn(describe("the job's secrets could not be erased, and stay until it is removed", a.erasePrivate(ctx)))
	}
}

var errNoSharedStore = errors.New("the trials share no storage that shows each what the others have written")

// endTrial returns the status of the whole sweep to the one trial that is to announce it, and nil to the others.
func (a *agent) endTrial(ctx context.Context, trial *job.Status) (*job.Status, error) {
	shared, ok := a.mirror.(notify.Creator)
	if !ok {
		return nil, errNoSharedStore
	}
	spec := &a.plan.Spec
	trials, err := jobdir.EndTrial(ctx, a.mirror, spec.ID, a.id.Trial, spec.Sweep.Len(), trial)
	if trials == nil {
		return nil, err
	}
	sweep := a.withPlan(job.Status{ID: spec.ID})
	claimed, err := notify.ClaimSweep(ctx, shared, a.jobID, sweep, trials)
	if !claimed {
		return nil, err
	}
	return sweep, nil
}

// withPlan adds to a job's or sweep's status the fields that come from the plan.
func (a *agent) withPlan(s job.Status) *job.Status {
	spec := &a.plan.Spec
	s.Name = spec.Name
	s.Target = a.plan.Target
	s.Kind = "job"
	s.Queue = spec.Queue
	s.Share = spec.Share
	s.Labels = spec.Labels
	s.Code = &a.plan.Code
	s.Priority = *cmp.Or(spec.Priority, new(0))
	return &s
}

// status is as much of the job's status as rank 0 knows, given its last record.
func (a *agent) status(record *jobdir.Record) *job.Status {
	last := record.Verdict.Attempt
	return a.withPlan(job.Status{
		ID: a.jobID, State: last.State, Reason: last.Reason, Message: last.Message, ExitCode: last.ExitCode,
		StartedAt: cmp.Or(a.history[0].StartedAt, last.StartedAt), FinishedAt: last.FinishedAt,
		Attempt: last.Number, Attempts: a.history, Replicas: []job.Replica{record.Replica}, Params: a.params,
		Warnings: record.Warnings, Model: record.Model, Metrics: record.Metrics, MetricRanges: record.MetricRanges,
	})
}
