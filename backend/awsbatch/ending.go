package awsbatch

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/batch/types"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// addEnding says how a job that is over ended, where its agents could not or did not know.
func addEnding(status *job.Status, j *serviceJob, stop *jobdir.Stop) {
	ranAgent := len(status.Attempts) > 0 && status.Spec != nil
	// An agent takes any SIGTERM that nobody explained for a preemption.
	outsideCause := !ranAgent || status.Reason == job.ReasonPreempted || status.Reason == job.ReasonLost
	outcome := outcomeOf(j.Reason)
	switch {
	case ranAgent && status.State == job.Succeeded:
		if j.Status == types.ServiceJobStatusFailed {
			status.Warnings = append(status.Warnings, "the command succeeded, but Batch reports: "+j.Reason)
		}
		return
	case j.Status == types.ServiceJobStatusSucceeded && status.Spec == nil && !j.Terminated:
		outcome = job.Attempt{State: job.Succeeded, ExitCode: new(0)}
	case stop != nil && (outsideCause || j.Terminated || status.State == job.Cancelled):
		outcome = job.Attempt{State: job.Cancelled, Reason: job.ReasonCancelled, Message: stop.Message, ExitCode: status.ExitCode}
	case !outsideCause:
		return
	case j.Status == statusAbandoned:
		outcome = job.Attempt{State: job.Unknown, Message: "its submit did not finish, or Batch has since forgotten it"}
	case j.Status == statusForgotten:
		outcome = job.Attempt{State: job.Unknown, Message: "Batch no longer has the job, and it left no record of how it ended"}
	case j.Terminated && outcome.Reason != job.ReasonTimedOut && outcome.Reason != job.ReasonPreempted:
		outcome = job.Attempt{State: job.Cancelled, Reason: job.ReasonCancelled, Message: j.Reason, ExitCode: status.ExitCode}
	case outcome.Reason == job.ReasonTimedOut:
	case ranAgent:
		outcome = job.Attempt{State: job.Failed, Reason: status.Reason, Message: cmp.Or(j.Reason, status.Message)}
	case j.Status == types.ServiceJobStatusSucceeded:
		outcome = job.Attempt{State: job.Unknown, Message: "SageMaker reports success, but the job left no record of how it ended"}
	case status.Spec != nil:
		outcome.Reason = job.ReasonSetupFailed
		outcome.ExitCode = nil
	}
	status.State = outcome.State
	status.Reason = outcome.Reason
	status.Message = outcome.Message
	status.ExitCode = outcome.ExitCode
	status.FinishedAt = cmp.Or(status.FinishedAt, j.StoppedAt, status.StartedAt, &status.CreatedAt)
	if len(status.Attempts) == 0 && len(j.Runs) > 0 && status.State == job.Failed {
		// The container's own words are then this attempt's log.
		status.Attempt = 1
		status.Attempts = []job.Attempt{jobdir.Fold(status.Spec, 1, nil, false)}
	}
	if n := len(status.Attempts); n > 0 {
		last := &status.Attempts[n-1]
		if !last.State.Final() || outsideCause {
			last.State = status.State
			last.Reason = status.Reason
			last.Message = status.Message
			last.ExitCode = status.ExitCode
			last.FinishedAt = status.FinishedAt
		}
		settleReplicas(last)
		status.Replicas = last.Replicas
	}
}

func settleReplicas(attempt *job.Attempt) {
	for i := range attempt.Replicas {
		if r := &attempt.Replicas[i]; !r.State.Final() {
			r.State = attempt.State
		}
	}
}

// outcomeOf reads a failure from Batch's statusReason, which is free text.
func outcomeOf(reason string) job.Attempt {
	outcome := job.Attempt{State: job.Failed, Reason: job.ReasonError, Message: reason}
	// What follows AlgorithmError is the job's own text, which may say anything.
	services, _, _ := strings.Cut(strings.ToLower(reason), "algorithmerror")
	mentions := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(services, word) })
	}
	switch {
	case mentions("maxruntime", "maxwaittime", "exceeded timeout"):
		outcome.Reason = job.ReasonTimedOut
	case mentions("preempt"):
		outcome.Reason = job.ReasonPreempted
	case mentions("more memory"):
		outcome.Reason = job.ReasonOutOfMemory
	}
	const marker = "exit code: "
	if i := strings.LastIndex(reason, marker); i >= 0 {
		if code, err := strconv.Atoi(strings.TrimRight(reason[i+len(marker):], ". \n")); err == nil {
			outcome.ExitCode = &code
		}
	}
	return outcome
}
