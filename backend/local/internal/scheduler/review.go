package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/stintml/stint/backend/local/internal/ledger"
	"github.com/stintml/stint/backend/local/internal/policy"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/internal/protocol/retry"
	"github.com/stintml/stint/job"
)

// review records the agents of a job that have gone and, with the last of them, the end of the attempt.
func (s *scheduler) review(ctx context.Context, tx *ledger.Tx, state *policy.State, e *ledger.Entry) error {
	gone := func(a ledger.Agent) bool {
		known := s.agents[assign(e, a)]
		return !a.Ended && known != nil && known.gone
	}
	if !slices.ContainsFunc(e.Run.Agents, gone) {
		return nil
	}
	for i, a := range e.Run.Agents {
		if !gone(a) {
			continue
		}
		a.Ended, a.Failure = true, s.agents[assign(e, a)].failure
		e.Run.Agents[i] = a
		if !a.Joined.IsZero() && a.Devices != 0 {
			added := &policy.Job{Share: e.Job().Share, Need: ledger.NeedOf([]ledger.Replica{a.Replica})}
			if err := tx.Charge(state, policy.Running{Job: added, Since: a.Joined}); err != nil {
				return err
			}
		}
		// Its peers may never have met it, and would wait out the start-up deadline.
		if a.Failure != "" && e.Stop == nil && a.Joined.IsZero() {
			e.Stop = &ledger.Stop{Reason: job.ReasonLost, Message: a.Failure, At: tx.Now}
		}
	}
	if slices.ContainsFunc(e.Run.Agents, func(a ledger.Agent) bool { return !a.Ended }) {
		return tx.Put(e)
	}

	if err := tx.Charge(state, policy.Running{Job: e.Job(), Since: e.Run.Since}); err != nil {
		return err
	}
	r, err := runOf(tx, e)
	if err != nil {
		return err
	}
	records, err := s.reader.Records(ctx, e.ID, e.Attempt)
	if err != nil {
		log.Printf("job %s: %v", e.ID, err)
	}
	attempt := conclude(&r.plan.Spec, e, records, tx.Now, s.stopWasWritten(ctx, e))
	s.doubtsRoom = s.doubtsRoom || attempt.State == job.Failed
	s.keepFindings(ctx, e, records)
	advance(tx, e, &r.plan.Spec, attempt)
	return tx.Put(e)
}

// stopWasWritten reports whether the agents could read why they were stopped, which a full disk prevents.
func (s *scheduler) stopWasWritten(ctx context.Context, e *ledger.Entry) bool {
	if e.Stop == nil {
		return false
	}
	stop, _ := jobdir.ReadStop(ctx, s.tree, e.ID, e.Attempt)
	return stop != nil
}

// conclude says how an attempt ended. The agents' verdict stands; without one, the scheduler knows why they went.
func conclude(spec *job.Spec, e *ledger.Entry, records []jobdir.Record, now time.Time, stopWritten bool) job.Attempt {
	attempt := jobdir.Fold(spec, e.Attempt, records, true)
	if stop := e.Stop; stop != nil {
		decided := jobdir.VerdictOf(records) != nil && (stopWritten || attempt.Reason != job.ReasonPreempted)
		switch {
		case stop.Reason == job.ReasonLost && (!decided || attempt.Reason == job.ReasonLost):
			attempt.State = job.Failed
			attempt.Reason = job.ReasonLost
			attempt.Message = stop.Message
			attempt.ExitCode = nil
			if i := slices.IndexFunc(e.Run.Agents, func(a ledger.Agent) bool { return a.Failure == stop.Message }); i >= 0 {
				attempt.FirstFailure = e.Run.Agents[i].Name
			}
		case !decided && attempt.State != job.Succeeded:
			attempt.State = job.Cancelled
			attempt.Reason = stop.Reason
			attempt.Message = stop.Message
			attempt.FirstFailure = ""
			if stop.Reason == job.ReasonPreempted {
				attempt.State = job.Failed
			}
			for i, replica := range attempt.Replicas {
				if replica.Reason == job.ReasonLost || replica.Reason == job.ReasonPreempted {
					attempt.Replicas[i].State = attempt.State
					attempt.Replicas[i].Reason = attempt.Reason
				}
			}
		}
	}
	attempt.Replicas = e.WithDevices(attempt.Replicas)
	attempt.StartedAt = cmp.Or(attempt.StartedAt, new(e.Run.Since))
	attempt.FinishedAt = cmp.Or(attempt.FinishedAt, &now)
	return attempt
}

// keepFindings copies what the records say beyond the outcome, so that reading an ended job needs no file.
func (s *scheduler) keepFindings(ctx context.Context, e *ledger.Entry, records []jobdir.Record) {
	var found job.Status
	jobdir.Apply(&found, records, true)
	e.Warnings = found.Warnings
	e.Model = found.Model
	jobdir.AddMetrics(&e.Status, records)
	e.LeftFiles = e.LeftFiles || found.Unpulled
	if !e.LeftFiles && slices.ContainsFunc(records, jobdir.Record.MayHideFiles) {
		holds, err := s.reader.HoldsFiles(ctx, e.ID)
		e.LeftFiles = holds || err != nil
	}
}

// advance ends the job with its attempt, or queues it for another.
func advance(tx *ledger.Tx, e *ledger.Entry, spec *job.Spec, attempt job.Attempt) {
	e.Run = nil
	e.Attempts = append(e.Attempts, attempt)
	e.Replicas = attempt.Replicas
	e.StartedAt = e.Attempts[0].StartedAt
	ending := fmt.Sprintf("attempt %d %s", attempt.Number, attempt.State)
	if attempt.State == job.Failed {
		ending += ": " + cmp.Or(attempt.Message, string(attempt.Reason))
	}
	e.Note(tx.Now, "Ended", ending)

	decision := retry.Decide(spec, e.Attempts)
	switch {
	case decision.Again && e.Stop.EndsJob():
		e.EndAsStopped(tx)
	case decision.Again:
		e.State = job.Queued
		e.Reason = attempt.Reason
		e.Message = ending + "; " + decision.Why
		e.NotBefore = attempt.FinishedAt.Add(decision.After)
		e.Note(tx.Now, "Requeued", decision.Why)
	default:
		e.State = attempt.State
		e.Reason = attempt.Reason
		e.Message = attempt.Message
		e.ExitCode = attempt.ExitCode
		e.FinishedAt = attempt.FinishedAt
		if decision.Why != "" {
			e.Note(tx.Now, "NotRetried", decision.Why)
		}
	}
	e.Stop = nil
}
