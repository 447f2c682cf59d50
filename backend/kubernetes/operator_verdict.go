package kubernetes

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/stintml/stint/internal/agent/control"
	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/job"
)

// Under HyperPod no agent knows how the job ended: a launcher that is shut down
// because a peer failed exits with 0. The operator gives the outcome, a moment
// before the agents have saved their results, and their records give the cause.

// stragglerTime is how long after the operator's word an agent's last record is waited for.
const stragglerTime = 10 * time.Minute

func (v *view) operatorDecides() bool { return v.made != nil && v.kind.info().operatorDecides }

// windingUp reports whether the agents are expected to end.
func (v *view) windingUp() bool {
	return v.operatorDecides() && (v.progress.state.Final() || v.cancellation() != nil ||
		v.anyPod(func(m *member) bool { return m.isChief() && m.DeletionTimestamp == nil && v.timedOut(m) }))
}

func (v *view) timedOut(m *member) bool {
	return slices.ContainsFunc(v.recordsOf(m), func(r jobdir.Record) bool { return r.Reason == job.ReasonTimedOut })
}

// woundUp reports whether they have. A list reads no records, and takes the operator's word.
func (v *view) woundUp() bool {
	if finished := v.progress.finished; finished != nil && (v.logged == nil || time.Since(*finished) > stragglerTime) {
		return true
	}
	return v.windingUp() && !v.anyPod(func(m *member) bool {
		return m.running() && !slices.ContainsFunc(v.recordsOf(m), func(r jobdir.Record) bool { return r.State.Final() })
	})
}

// dismissAgents frees the nodes of agents that wait for a peer that their operator will not
// replace. Where that fails, they leave by themselves at the job's start timeout.
func (c *cluster) dismissAgents(ctx context.Context, v *view) {
	_ = c.tellAll(ctx, v, v.agentPods(), func(conn io.ReadWriteCloser) error {
		return control.Stop(ctx, conn, job.ReasonCancelled, "the operator has failed the job")
	})
}

// dropVerdicts leaves an attempt to be judged by all its records, and not by rank 0's alone.
func (h *history) dropVerdicts() {
	for key, record := range h.records {
		record.Verdict = nil
		h.records[key] = record
	}
}

// applyOperatorsWord corrects the outcome of an ended job where its records disagree with the operator.
func (v *view) applyOperatorsWord(status *job.Status) {
	switch p := v.progress; {
	case v.cancellation() != nil || status.Reason == job.ReasonTimedOut:
		return
	case p.state == job.Succeeded && (status.Reason == job.ReasonLost || status.Reason == job.ReasonPreempted):
		status.State, status.Reason, status.Message, status.ExitCode = job.Succeeded, "", "", new(0)
	case p.state == job.Failed && (status.State == job.Succeeded || status.Reason == job.ReasonLost):
		status.State, status.Reason, status.Message, status.ExitCode = job.Failed, p.reason, cmp.Or(p.message, "the operator failed the job"), nil
	default:
		return
	}
	if n := len(status.Attempts); n > 0 {
		last := &status.Attempts[n-1]
		last.State, last.Reason, last.Message, last.ExitCode, last.FirstFailure = status.State, status.Reason, status.Message, status.ExitCode, ""
	}
}
