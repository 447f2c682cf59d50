package slurmjob

import (
	"cmp"
	"slices"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Latest returns the number of the last attempt that was begun, or 0.
func (f *Folder) Latest() int {
	latest := 0
	for attempt := range f.Launches {
		latest = max(latest, attempt)
	}
	for _, record := range f.Records {
		latest = max(latest, record.Attempt)
	}
	return latest
}

// LatestRecords returns the records of the latest attempt.
func (f *Folder) LatestRecords() []jobdir.Record {
	latest := f.Latest()
	return slices.DeleteFunc(slices.Clone(f.Records), func(r jobdir.Record) bool { return r.Attempt != latest })
}

// Verdict returns the latest attempt's, or nil.
func (f *Folder) Verdict() *jobdir.Verdict { return jobdir.VerdictOf(f.LatestRecords()) }

// Decided reports whether the job's own records say that it has ended.
func (f *Folder) Decided() bool {
	verdict := f.Verdict()
	return verdict != nil && !verdict.Again
}

// Conclude gives a verdict, in memory, to a latest attempt that is over and has none, because
// rank 0 was killed or never started. What is known from outside, if anything, is in cause, and
// counts where no replica recorded a failure of its own. It returns rank 0's record, which holds it.
func (f *Folder) Conclude(id string, spec *job.Spec, cause *Ending) *jobdir.Record {
	number := f.Latest()
	launch := cmp.Or(f.Launches[number], &Launch{})
	attempt := jobdir.Fold(spec, number, f.LatestRecords(), true)
	if cause == nil && launch.Stopping != "" {
		cause = &Ending{State: job.Failed, Reason: launch.Stopping, Message: "the job was killed before it had finished stopping"}
	}
	if cause != nil {
		if attempt.Reason == job.ReasonLost || attempt.Reason == job.ReasonPreempted {
			attempt.State = cause.State
			attempt.Reason = cause.Reason
			attempt.Message = cause.Message
		}
		if attempt.FinishedAt == nil && !cause.Time.IsZero() {
			attempt.FinishedAt = &cause.Time
		}
	}
	if attempt.StartedAt == nil && launch.Time != (time.Time{}) {
		attempt.StartedAt = &launch.Time
	}
	attempt.Replicas = nil
	i := slices.IndexFunc(f.Records, func(r jobdir.Record) bool { return r.Attempt == number && r.Rank == 0 })
	if i < 0 {
		i = len(f.Records)
		f.Records = append(f.Records, jobdir.Record{Job: id, Attempt: number, Replica: launch.Chief})
	}
	chief := &f.Records[i]
	if !chief.State.Final() {
		chief.State = attempt.State
		chief.Reason = attempt.Reason
		chief.FinishedAt = attempt.FinishedAt
	}
	chief.Verdict = &jobdir.Verdict{Attempt: attempt}
	return chief
}

// Status returns the part of a job's status that was fixed when it was submitted.
func (e *Entry) Status(id string) job.Status {
	return job.Status{
		ID: id, Name: e.Name, Kind: "job", State: job.Queued, Labels: e.Labels, CreatedAt: e.CreatedAt,
		Queue: e.Queue, Share: e.Share, Priority: e.Priority, GPUs: e.GPUs,
	}
}

// Apply makes e the outcome in status.
func (e *Ending) Apply(status *job.Status) {
	if status.Reason != e.Reason {
		status.ExitCode = nil
	}
	status.State = e.State
	status.Reason = e.Reason
	status.Message = e.Message
	if !e.Time.IsZero() {
		status.FinishedAt = &e.Time
	}
}
