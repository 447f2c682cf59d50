package view

import (
	"slices"
	"time"

	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Under HyperPod no agent knows how the job ended: a launcher that is shut down
// because a peer failed exits with 0. The operator gives the outcome, a moment
// before the agents have saved their results, and their records give the cause.

// LastRecordTimeout is how long to wait for an agent's last record once the operator has ended the job.
const LastRecordTimeout = 10 * time.Minute

func (v *Job) operatorDecides() bool { return v.Record != nil && v.Kind.Info().OperatorDecides }

// AgentsAreEnding reports whether such a job has ended, was cancelled or timed out, so that its agents will soon exit.
func (v *Job) AgentsAreEnding() bool {
	if !v.operatorDecides() {
		return false
	}
	timedOut := func(r jobdir.Record) bool { return r.Reason == job.ReasonTimedOut }
	chiefTimedOut := func(pod *Pod) bool {
		return pod.IsChief() && !pod.Terminating() && slices.ContainsFunc(v.recordsOf(pod), timedOut)
	}
	return v.Progress.State.Final() || v.Cancellation() != nil || v.AnyPod(chiefTimedOut)
}

// agentsHaveEnded reports whether they have all written their last records. A list reads no records, and trusts the operator.
func (v *Job) agentsHaveEnded() bool {
	if finished := v.Progress.Finished; finished != nil {
		if v.Logged == nil || time.Since(*finished) > LastRecordTimeout {
			return true
		}
	}
	return v.AgentsAreEnding() && !v.AnyPod(v.stillWorks)
}

func (v *Job) stillWorks(pod *Pod) bool {
	return pod.Running() && !slices.ContainsFunc(v.recordsOf(pod), func(r jobdir.Record) bool { return r.State.Final() })
}

// HasLaunchersLeft reports whether the operator has ended such a job, and an agent is known not to have finished.
func (v *Job) HasLaunchersLeft() bool {
	return v.operatorDecides() && v.Progress.State.Final() && v.Logged != nil && v.AnyPod(v.stillWorks)
}

// dropVerdicts leaves an attempt to be judged by all its records, and not by rank 0's alone.
func (h *History) dropVerdicts() {
	for key, record := range h.records {
		record.Verdict = nil
		h.records[key] = record
	}
}
