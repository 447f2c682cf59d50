package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/stintml/stint/backend/local/internal/jobdb"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// recordEndedAgents frees the resources of a job's agents that have gone. With the last of them it ends the attempt.
func (s *scheduler) recordEndedAgents(ctx context.Context, tx *jobdb.Tx, q *jobdb.Queue, j *jobdb.JobRecord) {
	changed := false
	for i := range j.Current.Allocations {
		a := &j.Current.Allocations[i]
		agent := s.agents[assignmentOf(j, *a)]
		if a.Ended || agent == nil || !agent.gone {
			continue
		}
		changed = true
		a.Ended = true
		a.Failure = agent.failure
		if !a.Joined.IsZero() && a.Devices != 0 {
			added := &policy.Job{Share: j.PolicyJob().Share, Need: jobdb.NeedOf(a.ReplicaDemand)}
			tx.Charge(q.State, policy.Running{Job: added, Since: a.Joined})
		}
		// Stop the other replicas. If they never met this one, they would wait for it until the start-up deadline.
		if a.Failure != "" && j.Stop == nil && a.Joined.IsZero() {
			j.Stop = &jobdb.StopRequest{Reason: job.ReasonLost, Message: a.Failure, At: tx.Now}
		}
	}
	if !changed {
		return
	}
	if !slices.ContainsFunc(j.Current.Allocations, func(a jobdb.Allocation) bool { return !a.Ended }) {
		tx.Charge(q.State, policy.Running{Job: j.PolicyJob(), Since: j.Current.Since})
		r := withPlan(tx, q, j)
		s.endAttempt(ctx, r, tx.Now)
		retryOrEnd(tx, q, r)
	}
	tx.Put(j)
}

// evidence gathers what is known about an attempt whose agents have all gone.
func (s *scheduler) evidence(ctx context.Context, j *jobdb.JobRecord) lifecycle.Evidence {
	records, err := jobdir.Reader{Store: s.tree}.Records(ctx, j.ID, j.Attempt)
	// The scheduler never sees the command's exit code, so it reports a failure of unknown cause, which the records overrule.
	e := lifecycle.Evidence{Report: lifecycle.Report{State: job.Failed}, Records: records, Stop: j.Stop.ForAttempt(j.Attempt)}
	if err != nil {
		log.Printf("job %s: %v", j.ID, err)
		e.Report.Reason = job.ReasonLost
		e.Report.Message = "the record of how it ended cannot be read: " + err.Error()
	}
	if j.Stop == nil {
		return e
	}
	written, _ := jobdir.ReadStop(ctx, s.tree, j.ID, j.Attempt)
	e.StopUnwritten = written == nil
	lost := slices.IndexFunc(j.Current.Allocations, func(a jobdb.Allocation) bool { return a.Failure == j.Stop.Message })
	if j.Stop.Reason == job.ReasonLost && lost >= 0 {
		e.Report.LostReplica = j.Current.Allocations[lost].Name
	}
	return e
}

// endAttempt copies all that the replica records say into the job's record, so that reading an ended job needs no file.
func (s *scheduler) endAttempt(ctx context.Context, r activeJob, now time.Time) {
	evidence := s.evidence(ctx, r.JobRecord)
	decided := job.Status{ID: r.ID, Spec: &r.plan.Spec, Metrics: r.Metrics, MetricRanges: r.MetricRanges}
	attempt := r.DecideAttempt(&decided, evidence)
	attempt.StartedAt = cmp.Or(attempt.StartedAt, new(r.Current.Since))
	attempt.FinishedAt = cmp.Or(attempt.FinishedAt, &now)
	r.Current = nil
	r.Attempts = append(r.Attempts, attempt)
	r.Replicas = attempt.Replicas
	r.StartedAt = r.Attempts[0].StartedAt
	r.Warnings = decided.Warnings
	r.Model = decided.Model
	r.Metrics = decided.Metrics
	r.MetricRanges = decided.MetricRanges
	if !r.LeftFiles {
		err := lifecycle.CheckUncounted(ctx, jobdir.Reader{Store: s.tree}, &decided, evidence.Records)
		r.LeftFiles = decided.Unpulled || err != nil
	}
	s.diskMayBeFull = s.diskMayBeFull || attempt.State == job.Failed
}

// retryOrEnd queues a job for another attempt, or ends it with its last one.
func retryOrEnd(tx *jobdb.Tx, q *jobdb.Queue, r activeJob) {
	attempt := r.Attempts[len(r.Attempts)-1]
	ending := fmt.Sprintf("attempt %d %s", attempt.Number, attempt.State)
	if attempt.State == job.Failed {
		ending += ": " + cmp.Or(attempt.Message, string(attempt.Reason))
	}
	r.AddEvent(tx.Now, "Ended", ending)

	decision := retry.Decide(&r.plan.Spec, r.Attempts)
	if decision.Again && attempt.Reason == job.ReasonNodeFault {
		faulty := r.AvoidFaultyGPUs(q.Machine.Named)
		if q.Lacks(r.PolicyJob()) == policy.GPUs {
			decision = retry.Decision{Why: "the job cannot run without GPU " + strings.Join(q.Machine.Names(faulty), ",")}
			attempt.Message += "; " + decision.Why
		}
	}
	switch {
	case decision.Again && r.Stop.EndsJob():
		tx.EndWaiting(r.JobRecord, lifecycle.Report{State: job.Cancelled})
	case decision.Again:
		r.State = job.Queued
		r.Reason = attempt.Reason
		r.Message = ending + "; " + decision.Why
		r.NotBefore = attempt.FinishedAt.Add(decision.After)
		r.Stop = nil
		r.AddEvent(tx.Now, "Requeued", decision.Why)
	default:
		r.End(attempt)
		if decision.Why != "" {
			r.AddEvent(tx.Now, "NotRetried", decision.Why)
		}
	}
}
