package lifecycle

import (
	"cmp"
	"slices"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Evidence is all that is known about one job or trial.
type Evidence struct {
	Report Report
	// Records are what the agents wrote, in any order.
	Records []jobdir.Record
	// Inferred means that rank 0 gave the last attempt no verdict, so the records only suggest its outcome.
	Inferred bool
	// Stop is why stint stopped the job, or nil if it did not.
	Stop *jobdir.Stop
	// StopUnwritten means that the agents could not read Stop, for example because the disk was full.
	StopUnwritten bool
}

// Decide fills in a job's state, outcome and attempts. It is the only place where the scheduler's
// account and the agents' are joined. status holds what was fixed at submit. Its Spec may be nil.
//
// The scheduler says whether a job has ended, and the agents say how. The scheduler's outcome
// counts only where the agents could not know it: they never started, were killed, or were
// signalled with no reason given, or the job ended while it waited for another attempt.
func Decide(status *job.Status, e Evidence) {
	over := e.Report.State.Final()
	e.Report.describe(status)
	if e.Report.NoAgent {
		decideWithoutAgent(status, e)
		return
	}
	jobdir.Apply(status, e.Records, over || e.Report.Aborted)
	if over {
		decideEnded(status, e)
		return
	}
	if e.Report.Aborted {
		endAbortedAttempt(status, &e.Report)
	}
	decideLive(status, &e.Report)
}

// endAbortedAttempt leaves a job queued after the attempt that its scheduler ended.
func endAbortedAttempt(status *job.Status, report *Report) {
	if report.Attempt > status.Attempt {
		addUnrecordedAttempt(status, report)
	}
	if report.AbortReason != "" && isInterruption(status.Reason) {
		message := cmp.Or(report.AbortMessage, "the job was killed before it had finished stopping")
		endLastAttempt(status, job.Attempt{State: job.Failed, Reason: report.AbortReason, Message: message})
	}
	status.State = job.Queued
	status.StartedAt = cmp.Or(status.StartedAt, report.StartedAt)
}

// isInterruption reports whether a recorded reason leaves the cause open.
// An agent takes any SIGTERM that nobody explained for a preemption.
func isInterruption(reason job.Reason) bool {
	return reason == job.ReasonLost || reason == job.ReasonPreempted
}

// decideLive corrects what the records say about a job that the scheduler still has.
func decideLive(status *job.Status, report *Report) {
	agentsEnded := status.State.Final()
	if agentsEnded && report.Finishing == "" {
		return
	}
	status.ExitCode = nil
	status.FinishedAt = nil
	status.Unpulled = false
	noRecords := len(status.Attempts) == 0
	switch {
	case report.State == job.Queued:
		// Unless the scheduler says why the job waits, the last attempt's reason is the best answer.
		status.State = job.Queued
		if agentsEnded || report.Reason != "" || report.Message != "" {
			setState(status, job.Queued, report.Reason, report.Message)
		}
	case report.State == job.Held:
		setState(status, job.Held, report.Reason, report.Message)
	case noRecords, report.State == job.Starting && status.State != job.Running:
		setState(status, job.Starting, report.Reason, report.Message)
		status.StartedAt = cmp.Or(status.StartedAt, report.StartedAt)
	case agentsEnded:
		setState(status, job.Running, "", report.Finishing)
	case report.Reason != "":
		// The job holds its nodes and something is amiss. For example, it is suspended.
		setState(status, status.State, report.Reason, report.Message)
	}
}

// decideEnded corrects what the records say about a job that the scheduler is done with.
func decideEnded(status *job.Status, e Evidence) {
	report := &e.Report
	outcome := outcomeOf(e)
	if len(e.Records) == 0 {
		outcome = withoutRecords(status, report, outcome)
	}
	verdict := latestVerdict(e.Records, status.Attempt)
	if report.Attempt > status.Attempt && outcome.State != job.Unknown {
		addUnrecordedAttempt(status, report)
		verdict = nil
	}
	interrupted := isInterruption(status.Reason)
	wantedAnother := verdict != nil && verdict.Again
	// An agent would have read the Stop, so its own verdict is about something earlier.
	endedWaiting := verdict != nil && (e.Stop != nil || report.Requeued)

	switch {
	case len(status.Attempts) == 0:
		endJob(status, outcome)
	case report.Overrules && e.Stop == nil:
		overrule(status, outcome)
	case status.State == job.Succeeded:
		if report.State == job.Failed && report.Message != "" {
			status.Warnings = append(status.Warnings, "the command succeeded, but "+report.Scheduler+" reports: "+report.Message)
		}
	case stopEndedAttempt(e, status.Attempt, verdict):
		endStoppedAttempt(status, outcome, report.LostReplica)
	case e.Inferred && e.Stop != nil:
		// Whatever became of the agents, the Stop caused it.
		endLastAttempt(status, outcome)
		endJob(status, outcome)
	case !interrupted && !wantedAnother:
		// The agents saw how the job ended.
	case !explains(outcome, status.Reason, report):
		if interrupted && report.Message != "" {
			status.Message += "; " + report.Scheduler + " says: " + report.Message
		}
	case interrupted && !endedWaiting:
		endLastAttempt(status, outcome)
	default:
		if outcome.Reason == status.Reason {
			outcome.ExitCode = cmp.Or(outcome.ExitCode, status.ExitCode)
		}
		endJob(status, outcome)
	}
	status.StartedAt = cmp.Or(status.StartedAt, report.StartedAt)
	status.FinishedAt = cmp.Or(status.FinishedAt, report.FinishedAt)
}

// outcomeOf returns how a job ended as seen from outside it. stint's reason for stopping it comes first.
func outcomeOf(e Evidence) job.Attempt {
	report := &e.Report
	if e.Stop == nil {
		return job.Attempt{State: report.State, Reason: report.Reason, Message: report.Message, ExitCode: report.ExitCode, FinishedAt: report.FinishedAt}
	}
	outcome := job.Attempt{State: job.Failed, Reason: e.Stop.Reason, Message: e.Stop.Message, FinishedAt: report.FinishedAt}
	if outcome.FinishedAt == nil && !e.Stop.Time.IsZero() {
		outcome.FinishedAt = new(e.Stop.Time)
	}
	switch e.Stop.Reason {
	case job.ReasonCancelled:
		outcome.State = job.Cancelled
	case job.ReasonDependencyFailed:
		outcome.State = job.Skipped
	}
	return outcome
}

// stopEndedAttempt reports whether a Stop that names an attempt says more about its end than the agents do.
func stopEndedAttempt(e Evidence, attempt int, verdict *jobdir.Verdict) bool {
	switch {
	case e.Stop == nil || e.Stop.Attempt != attempt:
		return false
	case verdict == nil:
		return true // whatever the other replicas recorded followed from the stop
	case verdict.Reason == job.ReasonPreempted:
		return e.StopUnwritten
	}
	// The agents know only that a replica went silent, and the Stop says how it died.
	return verdict.Reason == job.ReasonLost && e.Stop.Reason == job.ReasonLost
}

// endStoppedAttempt is [endLastAttempt] for an attempt in which no replica is to blame, unless one was lost.
func endStoppedAttempt(status *job.Status, outcome job.Attempt, lostReplica string) {
	last := &status.Attempts[len(status.Attempts)-1]
	last.FirstFailure = lostReplica
	if outcome.Reason == job.ReasonLost {
		last.ExitCode = nil
	}
	endLastAttempt(status, outcome)
}

// withoutRecords returns the outcome of a job whose agents should have recorded something and did not.
func withoutRecords(status *job.Status, report *Report, outcome job.Attempt) job.Attempt {
	switch {
	case outcome.State == job.Succeeded && report.UnreliableSuccess:
		outcome.State = job.Unknown
		outcome.Message = report.Scheduler + " reports success, but the job left no record of how it ended"
		outcome.ExitCode = nil
	case outcome.State == job.Succeeded && report.RecordsExpire:
		status.Attempt = 1
	case outcome.State == job.Succeeded:
		status.Warnings = append(status.Warnings, "the job's records, log and results are missing: check that jobs may write to the target's storage")
	case outcome.State == job.Failed && outcome.Reason == "":
		outcome.Reason = job.ReasonSetupFailed
		outcome.Message = cmp.Or(outcome.Message, "the job failed before stint's agent started")
		outcome.ExitCode = nil
	}
	return outcome
}

// overrule replaces the agents' outcome where the scheduler's contradicts it. A failure that they saw keeps their reason.
func overrule(status *job.Status, outcome job.Attempt) {
	recordsAreWrong := status.Reason == job.ReasonLost
	switch outcome.State {
	case job.Succeeded:
		recordsAreWrong = recordsAreWrong || status.Reason == job.ReasonPreempted
	case job.Failed:
		recordsAreWrong = recordsAreWrong || status.State == job.Succeeded
	}
	if recordsAreWrong {
		last := &status.Attempts[len(status.Attempts)-1]
		last.ExitCode = nil
		last.FirstFailure = ""
		endLastAttempt(status, outcome)
	}
}

// explains reports whether an outcome from outside says more than the agents' own reason does.
func explains(outcome job.Attempt, recorded job.Reason, report *Report) bool {
	switch outcome.State {
	case job.Succeeded:
		return recorded == job.ReasonLost && !report.UnreliableSuccess
	case job.Failed:
		return outcome.Reason != ""
	}
	return true
}

// latestVerdict returns rank 0's verdict on an attempt, or nil.
func latestVerdict(records []jobdir.Record, attempt int) *jobdir.Verdict {
	return jobdir.VerdictOf(slices.DeleteFunc(slices.Clone(records), func(r jobdir.Record) bool { return r.Attempt != attempt }))
}

// addUnrecordedAttempt adds the scheduler's latest attempt as a lost one. It may have a log all the same.
func addUnrecordedAttempt(status *job.Status, report *Report) {
	attempt := jobdir.Fold(status.Spec, report.Attempt, nil, true)
	attempt.StartedAt = report.StartedAt
	status.Attempts = append(status.Attempts, attempt)
	status.Attempt = attempt.Number
	status.Replicas = attempt.Replicas
	endJob(status, attempt)
	status.FinishedAt = nil
}

// decideWithoutAgent takes the scheduler's account as it is.
func decideWithoutAgent(status *job.Status, e Evidence) {
	report := &e.Report
	status.StartedAt = report.StartedAt
	status.Attempts = slices.Clone(report.Attempts)
	if len(status.Attempts) == 0 && report.Attempt > 0 {
		// One replica stands for all the job's nodes.
		only := job.Replica{Name: job.RoleMain + "-0", Role: job.RoleMain, State: job.Running}
		status.Attempts = []job.Attempt{{Number: 1, State: job.Running, StartedAt: report.StartedAt, Replicas: []job.Replica{only}}}
	}
	last := &job.Attempt{}
	if n := len(status.Attempts); n > 0 {
		last = &status.Attempts[n-1]
		status.Attempt = last.Number
		status.Replicas = last.Replicas
	}
	if !report.State.Final() {
		setState(status, report.State, report.Reason, report.Message)
		return
	}
	if report.State == job.Succeeded {
		e.Stop = nil // it came too late
	}
	outcome := outcomeOf(e)
	if outcome.State == job.Failed {
		outcome.Reason = cmp.Or(outcome.Reason, job.ReasonError)
	}
	if last.Number > 0 && !last.State.Final() {
		endLastAttempt(status, outcome)
	} else {
		endJob(status, outcome)
	}
}

// endJob gives the job an outcome, and leaves its attempts as they are.
func endJob(status *job.Status, outcome job.Attempt) {
	setState(status, outcome.State, outcome.Reason, outcome.Message)
	status.ExitCode = outcome.ExitCode
	status.FinishedAt = cmp.Or(outcome.FinishedAt, status.FinishedAt)
}

// endLastAttempt gives an outcome to the job, to its last attempt, and to the replicas that had none of their own.
func endLastAttempt(status *job.Status, outcome job.Attempt) {
	last := &status.Attempts[len(status.Attempts)-1]
	last.State = outcome.State
	last.Reason = outcome.Reason
	last.Message = outcome.Message
	last.ExitCode = cmp.Or(last.ExitCode, outcome.ExitCode)
	last.FinishedAt = cmp.Or(last.FinishedAt, outcome.FinishedAt)
	if outcome.State != job.Failed {
		last.FirstFailure = ""
	}
	if outcome.State == job.Succeeded {
		last.ExitCode = new(0)
	}
	last.Replicas = slices.Clone(last.Replicas)
	for i := range last.Replicas {
		replica := &last.Replicas[i]
		if !replica.State.Final() || isInterruption(replica.Reason) {
			replica.State = outcome.State
			replica.Reason = outcome.Reason
		}
	}
	status.Replicas = last.Replicas
	endJob(status, *last)
}

func setState(status *job.Status, state job.State, reason job.Reason, message string) {
	status.State = state
	status.Reason = reason
	status.Message = message
}
