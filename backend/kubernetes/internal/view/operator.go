package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Under HyperPod no agent knows how the job ended: a launcher that is shut down
// because a peer failed exits with 0. The operator gives the outcome, a moment
// before the agents have saved their results, and their records give the cause.

// StragglerTime is how long after the operator's word an agent's last record is waited for.
const LastRecordTimeout = 10 * time.Minute

func (v *Job) operatorDecides() bool { return v.Record != nil && v.Kind.Info().OperatorDecides }

// WindingUp reports whether the agents are expected to end.
func (v *Job) AgentsAreEnding() bool {
	return v.operatorDecides() && (v.Progress.State.Final() || v.Cancellation() != nil ||
		v.AnyPod(func(pod *Pod) bool { return pod.IsChief() && pod.DeletionTimestamp == nil && v.timedOut(pod) }))
}

func (v *Job) timedOut(pod *Pod) bool {
	return slices.ContainsFunc(v.recordsOf(pod), func(r jobdir.Record) bool { return r.Reason == job.ReasonTimedOut })
}

// woundUp reports whether they have. A list reads no records, and takes the operator's word.
func (v *Job) agentsHaveEnded() bool {
	if finished := v.Progress.Finished; finished != nil && (v.Logged == nil || time.Since(*finished) > LastRecordTimeout) {
		return true
	}
	return v.AgentsAreEnding() && !v.AnyPod(func(pod *Pod) bool {
		return pod.Running() && !slices.ContainsFunc(v.recordsOf(pod), func(r jobdir.Record) bool { return r.State.Final() })
	})
}

// dropVerdicts leaves an attempt to be judged by all its records, and not by rank 0's alone.
func (h *History) dropVerdicts() {
	for key, record := range h.records {
		record.Verdict = nil
		h.records[key] = record
	}
}

// applyOperatorsWord corrects the outcome of an ended job where its records disagree with the operator.
func (v *Job) applyOperatorsWord(status *job.Status) {
	switch p := v.Progress; {
	case v.Cancellation() != nil || status.Reason == job.ReasonTimedOut:
		return
	case p.State == job.Succeeded && (status.Reason == job.ReasonLost || status.Reason == job.ReasonPreempted):
		status.State = job.Succeeded
		status.Reason = ""
		status.Message = ""
		status.ExitCode = new(0)
	case p.State == job.Failed && (status.State == job.Succeeded || status.Reason == job.ReasonLost):
		status.State = job.Failed
		status.Reason = p.Reason
		status.Message = cmp.Or(p.Message, "the operator failed the job")
		status.ExitCode = nil
	default:
		return
	}
	if n := len(status.Attempts); n > 0 {
		last := &status.Attempts[n-1]
		last.State = status.State
		last.Reason = status.Reason
		last.Message = status.Message
		last.ExitCode = status.ExitCode
		last.FirstFailure = ""
	}
}
