package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stintml/stint/backend/kubernetes/internal/causes"
	"github.com/stintml/stint/backend/kubernetes/internal/kueue"
	"github.com/stintml/stint/backend/kubernetes/internal/layout"
	"github.com/stintml/stint/internal/lifecycle"
	"github.com/stintml/stint/internal/protocol/jobdir"
	"github.com/stintml/stint/job"
)

// This file translates a job's object, its pods and its Workload into a [lifecycle.Report].

// isOver reports whether the cluster will run nothing more of the job or trial.
func (v *Job) isOver(chiefOutcome job.State) bool {
	idle := !v.AnyPod(func(pod *Pod) bool {
		abandoned := pod.Terminating() && pod.OutOfReach()
		return pod.Running() && !abandoned && !v.startedAfterCancel(pod)
	})
	switch {
	case v.Saved.Complete:
		return true
	case v.Deleted():
		return idle // its pods still save files during their grace period
	case v.operatorDecides():
		return v.agentsHaveEnded()
	case v.Cancellation() != nil && idle, v.OutOfDisk(), v.lostForGood():
		return true
	}
	return v.Progress.State.Final() || chiefOutcome != ""
}

// report describes a job that has agents.
func (v *Job) report(h *History, over bool, chiefOutcome job.State) lifecycle.Report {
	p := v.Progress
	verdict := h.LastVerdict()
	overrules := v.operatorDecides() && v.Cancellation() == nil
	switch {
	case !over && h.Latest > 0 && verdict == nil:
		return v.reportRunning()
	case !over:
		return v.reportWaiting(h.Latest > 0)
	case h.Latest == 0:
		return v.reportWithoutRecords(cmp.Or(chiefOutcome, p.State))
	case overrules && p.State == job.Succeeded:
		return lifecycle.Report{State: job.Succeeded, Overrules: true, FinishedAt: p.Finished}
	case overrules && p.State == job.Failed:
		return lifecycle.Report{State: job.Failed, Overrules: true, FinishedAt: p.Finished, Reason: p.Reason, Message: cmp.Or(p.Message, "the operator failed the job")}
	case v.Deleted() && verdict != nil && verdict.Again && verdict.Reason == job.ReasonPreempted:
		// An agent cannot tell the deletion of its job from a preemption.
		return lifecycle.Report{State: job.Cancelled, Requeued: true, Reason: job.ReasonCancelled, Message: "it was deleted from the cluster before it had ended"}
	}
	// A controller sees only exit codes, which add nothing to the records. A failure with no reason leaves the outcome to them.
	return lifecycle.Report{State: job.Failed, FinishedAt: p.Finished}
}

func (v *Job) reportRunning() lifecycle.Report {
	report := lifecycle.Report{State: job.Running}
	report.Reason, report.Message = v.lostNode()
	return report
}

// reportWithoutRecords describes an ended job of which only the controller's outcome is left.
func (v *Job) reportWithoutRecords(outcome job.State) lifecycle.Report {
	p := v.Progress
	report := lifecycle.Report{State: outcome, StartedAt: p.Started, FinishedAt: p.Finished, RecordsExpire: true}
	switch {
	case v.Cancellation() != nil:
		return lifecycle.Report{State: job.Cancelled}
	case v.Deleted():
		return lifecycle.Report{State: job.Unknown, Message: "it was deleted from the cluster, and left no record in storage"}
	case outcome == job.Succeeded:
		report.ExitCode = new(0)
	case outcome == job.Failed:
		report.Reason = cmp.Or(p.Reason, job.ReasonError)
		report.Message = p.Message
		if v.Batch != nil && p.Reason != job.ReasonTimedOut {
			report.Reason = job.ReasonLost
			report.Message = "its pod is gone, with the record of how it ended"
		}
		if pods := v.Current(); len(pods) > 0 && pods[0].Status.Message != "" {
			report.Message = fmt.Sprintf("pod %s: %s", pods[0].Name, pods[0].Status.Message)
		}
	case outcome == job.Cancelled:
		report.Reason = job.ReasonCancelled
		report.Message = p.Message
	default:
		report.State = job.Unknown
	}
	return report
}

// reportWaiting describes a job that is before its first attempt or between two.
func (v *Job) reportWaiting(hasRun bool) lifecycle.Report {
	if v.held() {
		return lifecycle.Report{State: job.Held}
	}
	report := lifecycle.Report{State: job.Queued}
	placed := v.AnyPod(func(pod *Pod) bool { return !pod.Ended() && pod.Spec.NodeName != "" && !pod.Terminating() })
	waitsToRetry := hasRun && v.AnyPod((*Pod).Running)
	if placed && !waitsToRetry && !v.Progress.Suspended {
		report.State = job.Starting
	}
	// Until its old pods have stopped, a job is not waiting for anything else.
	stopping := v.AnyPod(func(pod *Pod) bool { return pod.Running() && pod.Terminating() && !pod.OutOfReach() })
	if reason, message := v.waitingFor(); reason != "" && !stopping {
		report.Reason = reason
		report.Message = message
	}
	return report
}

func (v *Job) held() bool {
	switch {
	case v.Queue() == "":
		return v.Progress.Suspended
	case v.Progress.Suspended && v.Labels[kueue.LabelQueue] == layout.HoldQueue:
		return true
	case v.Workload != nil:
		return !v.Workload.Active()
	}
	return v.Progress.Suspended && v.Annotations[layout.AnnotationHeld] != ""
}

// waitingFor returns the cause of a wait, as far as it can be known with no further request.
func (v *Job) waitingFor() (job.Reason, string) {
	if reason, message := v.lostNode(); reason != "" {
		return reason, message
	}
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

// reportWithoutAgent describes a job with no agent, which has one attempt. Its replicas are known before that begins.
func (v *Job) reportWithoutAgent(over bool) ([]job.Replica, lifecycle.Report) {
	p := v.Progress
	attempt := v.onlyAttempt()
	report := v.reportRunning()
	runs := p.State == job.Running && !p.Suspended
	started := runs || p.State.Final() || v.AnyPod((*Pod).Started)
	switch {
	case p.State.Final():
		report = lifecycle.Report{State: attempt.State, Reason: attempt.Reason, Message: attempt.Message, ExitCode: attempt.ExitCode, FinishedAt: p.Finished}
	case over:
		report.State = job.Cancelled
	case !started || p.Suspended:
		report = v.reportWaiting(started)
	}
	report.NoAgent = true
	if started {
		report.Attempts = []job.Attempt{attempt}
		report.StartedAt = attempt.StartedAt
	}
	return attempt.Replicas, report
}

func (v *Job) onlyAttempt() job.Attempt {
	p := v.Progress
	attempt := job.Attempt{Number: 1, State: job.Running}
	if p.State.Final() {
		attempt = job.Attempt{Number: 1, State: p.State, Reason: p.Reason, Message: p.Message, FinishedAt: p.Finished}
	}
	before := func(a, b *time.Time) bool { return a != nil && b != nil && a.Before(*b) }
	var firstFailed *jobdir.Record
	for _, pod := range v.Current() {
		record := pod.inferRecord(1, true)
		attempt.Replicas = append(attempt.Replicas, record.Replica)
		if attempt.StartedAt == nil || before(record.StartedAt, attempt.StartedAt) {
			attempt.StartedAt = record.StartedAt
		}
		isFirst := firstFailed == nil || before(record.FinishedAt, firstFailed.FinishedAt)
		if isFirst && record.State == job.Failed {
			firstFailed = &record
		}
	}
	attempt.StartedAt = cmp.Or(attempt.StartedAt, p.Started)
	switch {
	case p.State == job.Succeeded:
		attempt.ExitCode = new(0)
	case p.State == job.Failed && firstFailed != nil:
		attempt.ExitCode = firstFailed.ExitCode
		attempt.FirstFailure = firstFailed.Name
		attempt.Message = cmp.Or(firstFailed.Message, p.Message)
		if p.Reason != job.ReasonTimedOut {
			attempt.Reason = firstFailed.Reason
		}
	}
	return attempt
}

// indexSet is some of a Job's indexes, as its status lists them: "1,3-5".
type indexSet [][2]int

func parseIndexes(text string) (set indexSet) {
	for span := range strings.SplitSeq(text, ",") {
		from, to, ranged := strings.Cut(span, "-")
		if !ranged {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst == nil && errLast == nil {
			set = append(set, [2]int{first, last})
		}
	}
	return set
}

func (s indexSet) has(index int) bool {
	i, _ := slices.BinarySearchFunc(s, index, func(span [2]int, index int) int { return cmp.Compare(span[1], index) })
	return i < len(s) && s[i][0] <= index
}

// chiefOutcomes returns how the Job controller says that rank 0 of a trial has ended, or "" if it has not.
func (v *Job) chiefOutcomes() func(trial int) job.State {
	var completed, failed indexSet
	if v.Batch != nil && v.Record != nil {
		completed = parseIndexes(v.Batch.Status.CompletedIndexes)
		failed = parseIndexes(*cmp.Or(v.Batch.Status.FailedIndexes, new("")))
	}
	return func(trial int) job.State {
		switch {
		case len(completed) > 0 && completed.has(max(trial, 0)*v.Replicas()):
			return job.Succeeded
		case len(failed) > 0 && failed.has(max(trial, 0)*v.Replicas()):
			return job.Failed
		}
		return ""
	}
}
