package kubernetes

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stintml/stint/internal/jobdir"
	"github.com/stintml/stint/job"
)

// status says what the view tells of the job, without Spec and Events.
func (v *view) status() *job.Status {
	if !v.isSweep() {
		status, _ := v.assess(v.chiefOutcomes()(v.trial))
		return status
	}
	status, trials := v.identity(), v.trials()
	status.Summarize(trials)
	status.Unpulled = slices.ContainsFunc(trials, func(t job.Status) bool { return t.Unpulled })
	if status.State == job.Queued || status.State == job.Starting {
		status.Reason, status.Message = v.waitingFor()
	}
	return status
}

func (v *view) trials() []job.Status {
	members := make([][]*member, v.made.Trials)
	for _, m := range v.members {
		if m.trial >= 0 && m.trial < len(members) {
			members[m.trial] = append(members[m.trial], m)
		}
	}
	outcome, trials := v.chiefOutcomes(), make([]job.Status, len(members))
	for i := range trials {
		trial := *v
		trial.trial, trial.members, trial.ledger = i, members[i], new(ledger)
		status, _ := trial.assess(outcome(i))
		trials[i] = *status
	}
	return trials
}

func (v *view) identity() *job.Status {
	status := &job.Status{
		ID: v.id(), Name: v.Name, Kind: v.kind.info().name, Namespace: v.Namespace, BackendID: v.Name,
		Queue: cmp.Or(v.queue(), v.progress.queue), GPUs: v.progress.gpus, CreatedAt: v.CreationTimestamp.UTC(),
		Labels: v.Labels, Foreign: v.Labels[labelManagedBy] != managedBy,
	}
	status.Priority, _ = strconv.Atoi(v.Annotations[annotationPriority])
	if v.workload != nil && v.workload.Spec.Priority != nil && v.Annotations[annotationPriority] == "" {
		status.Priority = *v.workload.Spec.Priority
	}
	if v.made != nil {
		status.Name, status.Labels, status.GPUs = v.made.Name, v.made.Labels, v.made.GPUs
		status.CreatedAt = time.UnixMicro(v.made.Created).UTC()
	}
	return status
}

// assess returns the status of a job or trial, given how the Job controller says that its rank 0 ended.
func (v *view) assess(chiefOutcome job.State) (*job.Status, *history) {
	status, cancelled := v.identity(), v.cancellation()
	idle := !v.anyPod((*member).running)
	over := v.progress.state.Final() || v.ledger.Final || chiefOutcome != "" || cancelled != nil && idle
	if v.operatorDecides() {
		over = v.ledger.Final || v.woundUp()
	}
	var h *history
	if v.made == nil {
		v.applyPods(status, over)
	} else {
		h = v.history(over)
		status.Spec = v.shape
		jobdir.Apply(status, h.sorted(), over)
		status.Spec = nil
		if over && v.operatorDecides() {
			v.applyOperatorsWord(status)
		}
		v.applyResults(status)
	}

	interrupted := h == nil || h.latest == 0 || h.verdict(h.latest) == nil || h.verdict(h.latest).Again
	switch {
	case over && cancelled != nil && interrupted && status.State != job.Succeeded:
		status.State, status.Reason, status.Message = job.Cancelled, job.ReasonCancelled, cancelled.Reason
		status.ExitCode, status.FinishedAt = nil, &cancelled.Time
		if n := len(status.Attempts) - 1; n >= 0 && (h == nil || h.guessed) {
			status.Attempts[n].State, status.Attempts[n].Reason = status.State, status.Reason
		}
	case over && !status.State.Final():
		v.applyController(status, chiefOutcome)
	case status.State == "" || status.State == job.Queued:
		v.applyWaiting(status)
	}
	if status.State.Final() {
		status.FinishedAt = cmp.Or(status.FinishedAt, v.progress.finished)
	}
	return status, h
}

// applyPods tells of a job with no agent, which has one attempt.
func (v *view) applyPods(status *job.Status, over bool) {
	attempt := job.Attempt{Number: 1, State: job.Running}
	var failed *jobdir.Record
	for _, m := range v.current() {
		record := m.guessRecord(1, true)
		status.Replicas = append(status.Replicas, record.Replica)
		if record.StartedAt != nil && (attempt.StartedAt == nil || record.StartedAt.Before(*attempt.StartedAt)) {
			attempt.StartedAt = record.StartedAt
		}
		if record.State == job.Failed && (failed == nil || record.FinishedAt != nil && failed.FinishedAt != nil && record.FinishedAt.Before(*failed.FinishedAt)) {
			failed = &record
		}
	}
	p := v.progress
	if !v.anyPod((*member).started) && (p.state != job.Running || p.suspended) && !p.state.Final() {
		return
	}
	if p.state.Final() {
		attempt.State, attempt.Reason, attempt.Message, attempt.FinishedAt = p.state, p.reason, p.message, p.finished
	}
	switch {
	case p.state == job.Succeeded:
		attempt.ExitCode = new(0)
	case p.state == job.Failed && failed != nil:
		attempt.ExitCode, attempt.FirstFailure, attempt.Message = failed.ExitCode, failed.Name, cmp.Or(failed.Message, p.message)
		if p.reason != job.ReasonTimedOut {
			attempt.Reason = failed.Reason
		}
	}
	attempt.StartedAt, attempt.Replicas = cmp.Or(attempt.StartedAt, p.started), status.Replicas
	status.Attempt, status.Attempts, status.StartedAt = 1, []job.Attempt{attempt}, attempt.StartedAt
	if over || !p.suspended {
		status.State, status.Reason, status.Message, status.ExitCode = attempt.State, attempt.Reason, attempt.Message, attempt.ExitCode
	}
}

func (v *view) applyResults(status *job.Status) {
	switch {
	case !status.Unpulled:
	case v.mark(annotationPulled) != "":
		status.Unpulled = false
	case v.made.Storage == "" && !v.anyPod((*member).running):
		status.Unpulled = false
		status.Warnings = append(status.Warnings, "the job's files went with its pod, since the target has no storage")
	}
}

// applyController tells of a job that is over and has left no record.
func (v *view) applyController(status *job.Status, chiefOutcome job.State) {
	p := v.progress
	status.State, status.StartedAt = cmp.Or(chiefOutcome, p.state), cmp.Or(status.StartedAt, p.started)
	switch status.State {
	case job.Succeeded:
		status.ExitCode, status.Attempt = new(0), max(status.Attempt, 1)
	case job.Failed:
		status.Reason, status.Message = cmp.Or(p.reason, job.ReasonError), p.message
		if v.batch != nil && p.reason != job.ReasonTimedOut {
			status.Reason, status.Message = job.ReasonLost, "its pod is gone, with the record of how it ended"
		}
		if pods := v.current(); len(pods) > 0 && pods[0].Status.Message != "" {
			status.Message = fmt.Sprintf("pod %s: %s", pods[0].Name, pods[0].Status.Message)
		}
	case job.Cancelled:
		status.Reason, status.Message = job.ReasonCancelled, p.message
	default:
		status.State = job.Unknown
	}
}

// applyWaiting tells of a job that is before its first attempt or between two.
func (v *view) applyWaiting(status *job.Status) {
	// Until its pods have been stopped, a job is not waiting for anything else.
	leaving := v.anyPod(func(m *member) bool { return m.running() && m.DeletionTimestamp != nil })
	placed := func(m *member) bool { return !m.ended() && m.Spec.NodeName != "" && m.DeletionTimestamp == nil }
	switch {
	case v.held():
		status.State, status.Reason, status.Message = job.Held, "", ""
		return
	case !v.progress.suspended && v.anyPod(placed) && (status.Attempt == 0 || !v.anyPod((*member).running)):
		status.State, status.Reason, status.Message = job.Starting, "", ""
	default:
		status.State = job.Queued
	}
	if reason, message := v.waitingFor(); reason != "" && !leaving {
		status.Reason, status.Message = reason, message
	}
}

func (v *view) held() bool {
	if v.queue() == "" {
		return v.progress.suspended
	}
	return v.progress.suspended && v.Labels[labelQueue] == parkingQueue || v.workload != nil && !v.workload.active() ||
		v.workload == nil && v.progress.suspended && v.Annotations[annotationHeld] != ""
}

// waitingFor returns the cause of a wait that needs no further request to tell.
func (v *view) waitingFor() (job.Reason, string) {
	if v.progress.suspended && v.workload != nil {
		if cause := v.workload.cause(); cause != nil {
			return cause.Reason, cause.Message
		}
	}
	for _, m := range v.where((*member).pending) {
		if cause := podCause(m); cause != nil {
			return cause.Reason, cause.Message
		}
	}
	if v.progress.state == job.Queued {
		return v.progress.reason, v.progress.message
	}
	return "", ""
}
