package view

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kinds"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// Status says what the view tells of the job, without Spec and Events.
func (v *Job) Status() *job.Status {
	status, _ := v.StatusAndHistory()
	return status
}

func (v *Job) sweepStatus() *job.Status {
	status := v.identity()
	trials := v.Trials()
	status.Summarize(trials)
	v.applyTrialsFiles(status, trials)
	if status.State == job.Queued || status.State == job.Starting {
		status.Reason, status.Message = v.waitingFor()
	}
	return status
}

func (v *Job) Trials() []job.Status {
	pods := make([][]*Pod, v.Record.Trials)
	for _, pod := range v.Pods {
		if pod.Trial >= 0 && pod.Trial < len(pods) {
			pods[pod.Trial] = append(pods[pod.Trial], pod)
		}
	}
	stored := map[string][]jobdir.Record{}
	for _, record := range v.Stored {
		stored[record.Job] = append(stored[record.Job], record)
	}
	outcome := v.chiefOutcomes()
	trials := make([]job.Status, len(pods))
	for i := range trials {
		trial := *v
		trial.Trial = i
		trial.Pods = pods[i]
		trial.Saved = new(SavedHistory)
		trial.Stored = stored[trial.ID()]
		status, _ := trial.assess(outcome(i))
		trials[i] = *status
	}
	return trials
}

func (v *Job) identity() *job.Status {
	status := &job.Status{
		ID: v.ID(), Name: v.Name, Kind: v.Kind.Info().Name, Namespace: v.Namespace, BackendID: v.Name,
		Queue: cmp.Or(v.Queue(), v.Progress.Queue), GPUs: v.Progress.GPUs, CreatedAt: v.CreationTimestamp.UTC(),
		Labels: v.Labels, Foreign: v.Labels[layout.LabelManagedBy] != layout.ManagedBy,
	}
	status.Priority, _ = strconv.Atoi(v.Annotations[layout.AnnotationPriority])
	if v.Workload != nil && v.Workload.Spec.Priority != nil && v.Annotations[layout.AnnotationPriority] == "" {
		status.Priority = *v.Workload.Spec.Priority
	}
	if v.Deleted() {
		status.BackendID = ""
	}
	if v.Record != nil {
		status.Name = v.Record.Name
		status.Labels = v.Record.Labels
		status.GPUs = v.Record.GPUs
		status.Ephemeral = v.Record.Ephemeral
		status.CreatedAt = time.UnixMicro(v.Record.Created).UTC()
	}
	return status
}

// StatusAndHistory returns the status of a job or trial, and the history behind it if it has agents.
func (v *Job) StatusAndHistory() (*job.Status, *History) {
	if v.IsSweep() {
		return v.sweepStatus(), new(History)
	}
	return v.assess(v.chiefOutcomes()(v.Trial))
}

// assess returns the status of a job or trial, given how the Job controller says that its rank 0 ended.
func (v *Job) assess(chiefOutcome job.State) (*job.Status, *History) {
	status := v.identity()
	cancelled := v.Cancellation()
	idle := !v.AnyPod(func(pod *Pod) bool { return pod.Running() && !v.startedAfterCancel(pod) })
	over := v.Progress.State.Final() || v.Saved.Complete || chiefOutcome != "" || cancelled != nil && idle
	if v.operatorDecides() {
		over = v.Saved.Complete || v.agentsHaveEnded()
	}
	if v.Deleted() {
		// Its pods have their grace period, in which they still save files.
		over = v.Saved.Complete || idle
	}
	var h *History
	if v.Record == nil {
		v.applyPods(status, over)
	} else {
		h = v.History(over)
		status.Spec = v.shape
		jobdir.Apply(status, h.sorted(), over)
		status.Spec = nil
		if over && v.operatorDecides() {
			v.applyOperatorsWord(status)
		}
		if over && v.Deleted() {
			v.applyDeletion(status, h)
		}
		v.applyFiles(status, h)
	}

	interrupted := h == nil || h.Latest == 0 || h.LastVerdict() == nil || h.LastVerdict().Again
	switch {
	case over && cancelled != nil && interrupted && status.State != job.Succeeded:
		status.State = job.Cancelled
		status.Reason = job.ReasonCancelled
		status.Message = cancelled.Reason
		status.ExitCode = nil
		status.FinishedAt = &cancelled.Time
		if n := len(status.Attempts) - 1; n >= 0 && (h == nil || h.Inferred) {
			status.Attempts[n].State = status.State
			status.Attempts[n].Reason = status.Reason
		}
	case over && !status.State.Final():
		v.applyController(status, chiefOutcome)
	case status.State == "" || status.State == job.Queued:
		v.applyWaiting(status)
	}
	if status.State.Final() {
		status.FinishedAt = cmp.Or(status.FinishedAt, v.Progress.Finished)
	}
	return status, h
}

// applyPods tells of a job with no agent, which has one attempt.
func (v *Job) applyPods(status *job.Status, over bool) {
	attempt := job.Attempt{Number: 1, State: job.Running}
	var failed *jobdir.Record
	for _, pod := range v.Current() {
		record := pod.inferRecord(1, true)
		status.Replicas = append(status.Replicas, record.Replica)
		if record.StartedAt != nil && (attempt.StartedAt == nil || record.StartedAt.Before(*attempt.StartedAt)) {
			attempt.StartedAt = record.StartedAt
		}
		if record.State == job.Failed && (failed == nil || record.FinishedAt != nil && failed.FinishedAt != nil && record.FinishedAt.Before(*failed.FinishedAt)) {
			failed = &record
		}
	}
	p := v.Progress
	if !v.AnyPod((*Pod).Started) && (p.State != job.Running || p.Suspended) && !p.State.Final() {
		return
	}
	if p.State.Final() {
		attempt.State = p.State
		attempt.Reason = p.Reason
		attempt.Message = p.Message
		attempt.FinishedAt = p.Finished
	}
	switch {
	case p.State == job.Succeeded:
		attempt.ExitCode = new(0)
	case p.State == job.Failed && failed != nil:
		attempt.ExitCode = failed.ExitCode
		attempt.FirstFailure = failed.Name
		attempt.Message = cmp.Or(failed.Message, p.Message)
		if p.Reason != job.ReasonTimedOut {
			attempt.Reason = failed.Reason
		}
	}
	attempt.StartedAt = cmp.Or(attempt.StartedAt, p.Started)
	attempt.Replicas = status.Replicas
	status.Attempt = 1
	status.Attempts = []job.Attempt{attempt}
	status.StartedAt = attempt.StartedAt
	if over || !p.Suspended {
		status.State = attempt.State
		status.Reason = attempt.Reason
		status.Message = attempt.Message
		status.ExitCode = attempt.ExitCode
	}
}

// applyController tells of a job that is over and has left no record.
func (v *Job) applyController(status *job.Status, chiefOutcome job.State) {
	p := v.Progress
	status.State = cmp.Or(chiefOutcome, p.State)
	status.StartedAt = cmp.Or(status.StartedAt, p.Started)
	switch status.State {
	case job.Succeeded:
		status.ExitCode = new(0)
		status.Attempt = max(status.Attempt, 1)
	case job.Failed:
		status.Reason = cmp.Or(p.Reason, job.ReasonError)
		status.Message = p.Message
		if v.Batch != nil && p.Reason != job.ReasonTimedOut {
			status.Reason = job.ReasonLost
			status.Message = "its pod is gone, with the record of how it ended"
		}
		if pods := v.Current(); len(pods) > 0 && pods[0].Status.Message != "" {
			status.Message = fmt.Sprintf("pod %s: %s", pods[0].Name, pods[0].Status.Message)
		}
	case job.Cancelled:
		status.Reason = job.ReasonCancelled
		status.Message = p.Message
	default:
		status.State = job.Unknown
	}
}

// applyWaiting tells of a job that is before its first attempt or between two.
func (v *Job) applyWaiting(status *job.Status) {
	// Until its pods have been stopped, a job is not waiting for anything else.
	leaving := v.AnyPod(func(pod *Pod) bool { return pod.Running() && pod.DeletionTimestamp != nil })
	placed := func(pod *Pod) bool { return !pod.Ended() && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil }
	switch {
	case v.held():
		status.State = job.Held
		status.Reason = ""
		status.Message = ""
		return
	case !v.Progress.Suspended && v.AnyPod(placed) && (status.Attempt == 0 || !v.AnyPod((*Pod).Running)):
		status.State = job.Starting
		status.Reason = ""
		status.Message = ""
	default:
		status.State = job.Queued
	}
	if reason, message := v.waitingFor(); reason != "" && !leaving {
		status.Reason = reason
		status.Message = message
	}
}

func (v *Job) held() bool {
	if v.Queue() == "" {
		return v.Progress.Suspended
	}
	return v.Progress.Suspended && v.Labels[kueue.LabelQueue] == layout.HoldQueue || v.Workload != nil && !v.Workload.Active() ||
		v.Workload == nil && v.Progress.Suspended && v.Annotations[layout.AnnotationHeld] != ""
}

// waitingFor returns the cause of a wait that needs no further request to tell.
func (v *Job) waitingFor() (job.Reason, string) {
	if v.Progress.Suspended && v.Workload != nil {
		if cause := v.Workload.Cause(); cause != nil {
			return cause.Reason, cause.Message
		}
	}
	for _, pod := range v.Where((*Pod).Pending) {
		if cause := causes.OfPod(pod.Pod); cause != nil {
			return cause.Reason, cause.Message
		}
	}
	if v.Progress.State == job.Queued {
		return v.Progress.Reason, v.Progress.Message
	}
	return "", ""
}

// Unreadable returns the status of an object of which there can be no view.
func Unreadable(o *kinds.Object, err error) job.Status {
	status := (&Job{Object: o, Trial: NoTrial}).identity()
	status.State = job.Unknown
	status.Message = err.Error()
	return *status
}
